"""The list of fault kinds."""

from pkgutil import resolve_name
from typing import Final

from meshsleuth.contracts.faults.base import DeclaredParameter, FaultKind

_CLASSES = (
    "meshsleuth.contracts.faults.delay:Delay",
    "meshsleuth.contracts.faults.abort:Abort",
    "meshsleuth.contracts.faults.reset:ConnectionReset",
    "meshsleuth.contracts.faults.hang:Hang",
    "meshsleuth.contracts.faults.lose_reply:LostReply",
    "meshsleuth.contracts.faults.truncate:Truncate",
    "meshsleuth.contracts.faults.throttle:Throttle",
    "meshsleuth.contracts.faults.replace:Replace",
    "meshsleuth.contracts.faults.exception:JavaException",
)

KINDS: Final[dict[str, type[FaultKind]]] = {kind.name: kind for kind in map(resolve_name, _CLASSES)}


def _all_parameters() -> dict[str, DeclaredParameter]:
    """The API has one flat set of fields, so kinds that share a name share its declaration."""
    found: dict[str, DeclaredParameter] = {}
    for kind in KINDS.values():
        for parameter in kind.parameters():
            first = found.setdefault(parameter.name, parameter)
            if (first.type, first.about) != (parameter.type, parameter.about):
                raise TypeError(f"{kind.name} declares {parameter.name} anew. Choose another name.")
    return found


PARAMETERS: Final = _all_parameters()


def kinds_that_take(parameter: str) -> list[str]:
    return [name for name, kind in KINDS.items() if parameter in kind.__struct_fields__]


def help_for(parameter: DeclaredParameter) -> str:
    return f"For {' or '.join(kinds_that_take(parameter.name))}. {parameter.about.help}"
