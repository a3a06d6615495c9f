import pytest

from meshsleuth.contracts.records import UNRESOLVED, Amendment
from meshsleuth.diagnoser.transactions.assembly import assemble
from tests.diagnoser.records import records_of, tree


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((None, None), ("exception", "KeyError")),
        (("content", "a check failed"), ("exception", "KeyError")),
        (("exception", "status 500"), ("exception", "status 500")),
        (("no_response", "reset"), ("no_response", "reset")),
        (("content", f"{UNRESOLVED} 'db'"), ("exception", f"{UNRESOLVED} 'db'")),
    ],
)
def test_a_call_keeps_its_first_exception_beside_its_reason(before, after):
    (call,) = records_of(tree("web"))
    call.phase, call.reason = before
    accounts = [("KeyError", None), ("OSError", "b.py:2"), ("KeyError", "a.py:1")]
    amendments = [Amendment(call.trace, "exception", e, "web", frame=f) for e, f in accounts]

    entry = assemble(call.root, [call, *amendments]).entry

    assert (entry.phase, entry.reason) == after
    assert (entry.exception, entry.frame) == ("KeyError", "a.py:1")
