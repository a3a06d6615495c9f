"""The diagnoser's clock, on which all windows lie. It may differ from this machine's."""

from collections.abc import Callable

from meshsleuth.contracts.api.client import Client


def lead_s(diagnoser: Client, own_clock: Callable[[], float]) -> float:
    """Return how far it is ahead of a clock of ours. The reply's way back makes that too small."""
    return diagnoser.now().timestamp() - own_clock()
