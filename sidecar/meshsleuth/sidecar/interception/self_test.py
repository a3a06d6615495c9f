"""Find out what this kernel lets a sidecar do, by doing it in our own network namespace."""

from meshsleuth.common.errors import UserError
from meshsleuth.sidecar.interception.kernel.socket_table import LISTENING, tcp_sockets
from meshsleuth.sidecar.interception.redirects import Redirects


def limitations() -> list[str]:
    """Describe what works less well here. Raise UserError if no sidecar could run."""
    try:
        tcp_sockets(LISTENING)
    except OSError as error:
        raise UserError(f"Cannot list the TCP sockets: {error.strerror}.") from None
    redirects = Redirects(inbound_port=1, outbound_port=2)
    redirects.close()
    found = []
    if redirects.inbound_left_alone:
        found.append(f"Inbound traffic is left alone: {redirects.inbound_left_alone}.")
    if not redirects.features.changes_packets:
        found.append(
            "The kernel lets us change no packet, so the first connection to a port that has only "
            "just opened takes a second longer."
        )
    return found
