"""What one connection's earlier calls say about the parent of its next."""

from dataclasses import dataclass

from meshsleuth.contracts.records import ShownLink
from meshsleuth.sidecar.calls.open_call import OpenCall

_COMMIT_AFTER_RESPONSE_S = 0.25


@dataclass(slots=True)
class Session:
    in_transaction: bool = False
    """Of the call that is being linked. So is the next."""
    polls: bool = False
    is_new: bool = True
    previous: OpenCall | None = None
    """The parent of the last call."""
    previous_link: ShownLink = "inferred"
    opener: OpenCall | None = None
    """The parent of the first call, while all later ones have had it too."""

    def owner_of_transaction(self, call: OpenCall) -> OpenCall | None:
        """A transaction that outlasts its request is one that a driver has left open."""
        previous = self.previous
        if not (self.in_transaction and previous and previous.ended is not None):
            return previous if self.in_transaction else None
        is_soon = call.started - previous.ended < _COMMIT_AFTER_RESPONSE_S
        return previous if is_soon and call.operation in ("COMMIT", "ROLLBACK") else None

    def note(self, parent: OpenCall | None, link: ShownLink) -> None:
        if self.is_new or parent is not self.opener:
            self.opener = parent if self.is_new else None
        self.is_new, self.previous, self.previous_link = False, parent, link
