"""What a forked process does to become a container's sidecar."""

import gc
import logging
import os
import signal
import socket
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.launching.messages import Launch, Status
from meshsleuth.sidecar import process
from meshsleuth.sidecar.control.attacher_link import AttacherLink
from meshsleuth.sidecar.control.home_network import HomeNetwork
from meshsleuth.sidecar.interception.firewalls import open_legacy_table_lists
from meshsleuth.sidecar.launcher.privileges import keep_only_net_admin, set_process_name
from meshsleuth.sidecar.peers.dns_packets import open_dns_socket
from meshsleuth.sidecar.peers.refused_connects import open_icmp_sockets
from meshsleuth.sidecar.settings import Settings

logger = logging.getLogger(__name__)


class Descriptors(NamedTuple):
    network: int
    control: int
    container: int


def become_sidecar(
    launch: Launch, descriptors: Descriptors, blocked: Collection[signal.Signals]
) -> NoReturn:
    """It never returns, since the caller's code is the launcher's."""
    try:
        signal.set_wakeup_fd(-1)
        for number in blocked:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)
        _close_all_but(descriptors)
        os._exit(_run(launch, descriptors))
    finally:
        os._exit(1)


def _run(launch: Launch, descriptors: Descriptors) -> int:
    link = AttacherLink(socket.socket(fileno=descriptors.control), descriptors.container)
    config = Path(launch.config) if launch.config else None
    try:
        access = _enter(descriptors.network, launch)
        gc.enable()
        settings = Settings(
            launch.service,
            launch.redis_url,
            config=config,
            transparent=True,
            container=launch.container,
        )
        process.run(settings, link, access)
    except UserError as error:
        link.report(Status(launch.config, str(error), failed=True))
        return 2
    except Exception as error:
        logger.exception("The sidecar of %s met a bug in meshsleuth.", launch.service)
        link.report(Status(launch.config, f"a bug in meshsleuth: {error!r}", failed=True))
        return 1
    return 0


def _enter(network: int, launch: Launch) -> process.Access:
    home = HomeNetwork() if launch.is_pod else None
    try:
        os.setns(network, os.CLONE_NEWNET)
        os.close(network)
        open_legacy_table_lists()
        access = process.Access(open_dns_socket(), open_icmp_sockets() if home else (), home)
        set_process_name("sidecar")
        keep_only_net_admin(launch.group)
    except OSError as error:
        raise UserError(
            f"Cannot enter the container's network: {error.strerror}. Try `meshsleuth doctor`."
        ) from None
    return access


def _close_all_but(kept: Collection[int]) -> None:
    """The launcher's own socket, above all, must not reach a process that parses traffic."""
    opened = {int(entry.name) for entry in Path("/proc/self/fd").iterdir()}
    for descriptor in opened - {0, 1, 2, *kept}:
        with suppress(OSError):  # The listing's own is closed already.
            os.close(descriptor)
