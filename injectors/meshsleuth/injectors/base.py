"""What an injector is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, get_args

from meshsleuth.common.errors import UserError
from meshsleuth.common.yaml_models import Section
from meshsleuth.contracts.api.client import Client
from meshsleuth.injectors.connectors import Connector
from meshsleuth.platforms.base import Platform
from meshsleuth.platforms.location import Location


@dataclass(frozen=True)
class Stack:
    connector: Connector
    diagnoser: Client | None
    project: str | None = None
    """Its compose project, if the plan or the command line names one."""
    namespace: str | None = None
    context: str | None = None
    """These two say the same of a stack in Kubernetes."""

    @property
    def location(self) -> Location:
        url = self.diagnoser.url if self.diagnoser else None
        return Location(url, self.project, self.namespace, self.context)

    def platform(self) -> Platform:
        return self.location.platform(run=self.connector.run)

    def need_diagnoser(self) -> Client:
        if self.diagnoser is None:
            raise UserError("This needs a diagnoser. Run `meshsleuth attach`, or pass --url.")
        return self.diagnoser


@dataclass
class Injection:
    """One use of a fault. All of it is in the journal before the fault is applied."""

    id: str
    targets: list[str]
    ttl_s: float
    """The fault will be undone before this has passed. If it can expire by itself, it should."""
    notes: dict[str, Any] = field(default_factory=dict)
    on_note: Callable[[dict[str, Any]], None] = field(default=lambda _: None, repr=False)

    def remember(self, **notes: Any) -> None:
        """Journal what `undo` will need, before making the change. It must be JSON."""
        self.notes |= notes
        self.on_note(notes)


@dataclass(frozen=True)
class Effect:
    applied: bool
    proof: str
    """How we know, in a few words."""
    calls_hit: int | None = None
    vanished: tuple[str, ...] = ()


class Injector(ABC):
    Settings: ClassVar[type[Section]] = Section
    Fault: ClassVar[type[Section]]
    """Its keys in a plan. `kind` is a `Literal`, and `service` is what a ranking should find."""
    target_types: ClassVar[tuple[str, ...]]

    def __init__(self, settings: Any, stack: Stack) -> None:
        self.settings = settings
        self.stack = stack

    @classmethod
    def kinds(cls) -> tuple[str, ...]:
        return get_args(cls.Fault.model_fields["kind"].annotation)

    @abstractmethod
    def find_targets(self, fault: Any) -> list[str]:
        """Name what the fault would hit, and change nothing. The runner refuses an empty list."""

    @abstractmethod
    def apply(self, fault: Any, injection: Injection) -> None:
        """Return once the fault is in force."""

    @abstractmethod
    def undo(self, fault: Any, injection: Injection) -> Effect:
        """It may be called in another process, twice, or after `apply` got only halfway."""
