"""Fork a sidecar for each request. This process has one thread, and never parses traffic."""

import importlib
import logging
import os
import select
import signal
import socket
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.launching.messages import MAX_MESSAGE_BYTES, Launch, ToLauncher
from meshsleuth.sidecar.interception.self_test import limitations
from meshsleuth.sidecar.launcher.child import Descriptors, become_sidecar
from meshsleuth.sidecar.launcher.shared_memory import prepare_for_forks
from meshsleuth.sidecar.policies import read_config

logger = logging.getLogger(__name__)

_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGCHLD}
_USED_BY_SOME = (
    "encodings.idna",
    "meshsleuth.contracts.spans.otlp",
    "meshsleuth.sidecar.metrics.prometheus_scraper",
)
"""A sidecar imports these on first use, and would then have a copy of its own."""


def serve(path: Path) -> None:
    """Run until SIGTERM, and then until every sidecar has let its open requests finish."""
    signals, wake_up = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    for limitation in limitations():
        logger.warning("%s", limitation)
    for module in _USED_BY_SOME:
        importlib.import_module(module)
    prepare_for_forks()
    sidecars: dict[int, str] = {}
    with _bind(path) as requests:
        while True:
            if signals not in select.select([signals, requests.fileno()], [], [])[0]:
                _answer(requests, sidecars)
            elif set(os.read(signals, 2**12)) == {signal.SIGCHLD}:
                _reap(sidecars, os.WNOHANG)
            else:
                break
    for pid in sidecars:
        os.kill(pid, signal.SIGTERM)
    _reap(sidecars, 0)


def _bind(path: Path) -> socket.socket:
    """This comes last in the start, so a socket that answers means a launcher that is ready."""
    # A pod's emptyDir starts open to all, and a sidecar must plant no link for the attacher.
    if (shared := path.parents[1].stat()).st_uid == os.geteuid() and shared.st_mode & 0o002:
        path.parents[1].chmod(0o755)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.unlink(missing_ok=True)
    requests = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    requests.bind(str(path))
    return requests


def _answer(requests: socket.socket, sidecars: dict[int, str]) -> None:
    data, descriptors, _, _ = socket.recv_fds(requests, MAX_MESSAGE_BYTES, len(Descriptors._fields))
    try:
        request: ToLauncher = msgspec.msgpack.decode(data, type=ToLauncher)
        if request.config:
            _preload(request.config)
        if isinstance(request, Launch):
            sidecars[_fork(request, Descriptors(*descriptors))] = request.service
    except OSError as error:
        # The attacher sees its connection close, and asks again.
        logger.warning("Cannot start a sidecar: %s.", error.strerror)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


@lru_cache(maxsize=1)
def _preload(config: str) -> None:
    """Read it once for all sidecars. Each meets a mistake in it again, and reports that."""
    with suppress(UserError):
        read_config(Path(config))
    prepare_for_forks()


def _fork(launch: Launch, descriptors: Descriptors) -> int:
    # A signal to the child must wait until it no longer passes for one to us.
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        if (pid := os.fork()) == 0:
            become_sidecar(launch, descriptors, _SIGNALS)
        return pid
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)


def _reap(sidecars: dict[int, str], options: int) -> None:
    """As the first process, we also inherit whatever a user's check has started."""
    while sidecars and (ended := os.waitpid(-1, options))[0]:
        service = sidecars.pop(ended[0], None)
        if service and (status := os.waitstatus_to_exitcode(ended[1])):
            logger.warning("The sidecar of %s ended with status %d.", service, status)
