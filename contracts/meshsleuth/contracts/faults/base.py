"""What every kind of fault declares.

Sidecars and every command load this, so it stays free of pydantic. `spec` builds the API's model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from types import NoneType
from typing import Any, ClassVar, Literal, NamedTuple, get_args

import msgspec

from meshsleuth.contracts.faults.actions import Action, Hold, Pace
from meshsleuth.contracts.protocols.base import WireProtocol


@dataclass(frozen=True)
class Parameter:
    """Describes a field of a kind, as in `size: Annotated[int, Parameter(...)]`.

    The field's type is int, float, str, or Any for a JSON value. With no default it is required.
    A name that ends in `_ms` is a duration: users write `--delay 200ms` for `delay_ms`.
    All kinds share one set of flags, so choose a specific name: `after_bytes`, and not `count`.
    """

    label: str
    """In the dashboard's form."""
    help: str
    """A sentence for `--help` and the API. Name the default in it, if there is one."""
    example: str = ""
    """The form's placeholder, in JSON unless the field is text. A required field must have one."""
    minimum: float | None = None
    maximum: float | None = None
    parse: Callable[[str], str] | None = None
    """For text: it returns the spelling to store, or raises ValueError with the fix."""


class DeclaredParameter(NamedTuple):
    name: str
    type: Any
    is_required: bool
    about: Parameter

    @property
    def is_duration(self) -> bool:
        return self.name.endswith("_ms")

    @property
    def short_name(self) -> str:
        """In a flag or a plan, where a duration is written with its unit."""
        return self.name.removesuffix("_ms")


class FaultKind(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A subclass's fields are its parameters, and the first line of its docstring is its help.

    `__post_init__` may raise `FieldError` for parameters that do not go together.
    """

    name: ClassVar[str]
    label: ClassVar[str]
    """In the dashboard's form."""
    shows_in: ClassVar[str] = "error_share"
    """The metric that the dashboard draws for such a fault, from `contracts/metrics/names.py`."""
    in_java_method: ClassVar[Literal["never", "optional", "always"]] = "never"

    def decide(self, rng: Random) -> Action:
        """Return what happens to one call: always the same type of action, with no side effect.

        `rng` follows the fault's seed. Draw from it here, and never in an action's callback, which
        runs in the order of the responses. Give a callback `Random(rng.getrandbits(64))`.
        """
        raise NotImplementedError

    def describe(self) -> str:
        """Say what it does in a few words, such as "delay by 200 ms"."""
        return self.name

    @property
    def lingers_s(self) -> float:
        """How long it can go on acting on a call after it has hit that call."""
        return math.inf if isinstance(self.decide(Random(0)), Hold | Pace) else 0.0

    def unsupported_field(
        self, protocol: type[WireProtocol], operation: str | None = None
    ) -> str | None:
        """Name the field that keeps it from hitting this protocol's calls, if one does."""
        needs = self.decide(Random(0)).needs
        return None if needs is None or needs in protocol.capabilities else "kind"

    @classmethod
    def parameters(cls) -> list[DeclaredParameter]:
        declared = []
        for field in msgspec.structs.fields(cls):
            annotation, about = get_args(field.type)
            value_type = next((t for t in get_args(annotation) if t is not NoneType), annotation)
            declared.append(DeclaredParameter(field.name, value_type, field.required, about))
        return declared
