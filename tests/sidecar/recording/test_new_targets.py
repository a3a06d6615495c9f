"""A GET says whether a cache could have held its answer."""

import pytest

from meshsleuth.contracts.records import NEW_TARGET
from meshsleuth.sidecar.recording.recent_targets import GENERATION_S, MAX_TARGETS
from tests.sidecar.verdicts.test_waiting import Shop


@pytest.mark.parametrize(
    ("others", "pause_s", "target", "is_new"),
    [
        pytest.param(1, 1, "/orders?page=1", False, id="again"),
        pytest.param(1, 1, "/orders?page=2", True, id="another-query"),
        pytest.param(1, GENERATION_S, "/orders?page=1", False, id="a-while-later"),
        pytest.param(1, 2 * GENERATION_S, "/orders?page=1", True, id="much-later"),
        pytest.param(2 * MAX_TARGETS, 0, "/orders?page=1", True, id="crowded-out"),
    ],
)
def test_a_target_is_new_unless_it_was_asked_for_lately(others, pause_s, target, is_new):
    shop = Shop()
    shop.answers(1, 0, "/orders?page=1")
    for number in range(others):
        shop.answers(1, pause_s, f"/orders/{number}")

    shop.answers(1, 0, target)

    assert shop.records[0].flags & NEW_TARGET
    assert bool(shop.records[-1].flags & NEW_TARGET) is is_new
