"""Ask the launcher for a sidecar, or find one that it has forked before."""

import ctypes
import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.fleet.directory import OWN_GROUP
from meshsleuth.contracts.launching.messages import Launch, ToLauncher

_PIDFD_OPEN = 434
"""The same on every architecture. Some builds of Python lack `os.pidfd_open`."""
_libc = ctypes.CDLL(None, use_errno=True)


class LauncherAwayError(Exception):
    """It has not started yet, has stopped, or has too many requests waiting."""


class LauncherClient:
    def __init__(self, path: Path, redis_url: str, *, for_pods: bool = False) -> None:
        self._for_pods = for_pods
        self._path = path
        self._redis_url = redis_url

    def send(self, message: ToLauncher, descriptors: Sequence[int] = ()) -> None:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as launcher:
            try:
                launcher.connect(str(self._path))
                socket.send_fds(launcher, [msgspec.msgpack.encode(message)], descriptors)
            except (FileNotFoundError, ConnectionError, BlockingIOError):
                raise LauncherAwayError from None

    def adopt(self, container: str, pid: int) -> socket.socket | None:
        """Connect to the sidecar of this run of the container, if it has one."""
        with ExitStack() as opened, suppress(FileNotFoundError, ConnectionError, BlockingIOError):
            kind = socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK
            sock = opened.enter_context(socket.socket(socket.AF_UNIX, kind))
            sock.connect(str(self._socket_of(container, pid)))
            opened.pop_all()
            return sock
        return None

    def launch(self, container: str, pid: int, service: str, config: str | None) -> socket.socket:
        """Raise ProcessLookupError if the container has ended."""
        with ExitStack() as opened:
            try:
                process = _open_process(pid)
                opened.callback(os.close, process)
                network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
                opened.callback(os.close, network)
                group = _own_group_outside(pid)
            except FileNotFoundError:
                raise ProcessLookupError from None
            except PermissionError:
                raise UserError(
                    "the attacher may not open its network namespace. Try `meshsleuth doctor`"
                ) from None
            self.forget(container)
            listener = opened.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            try:
                listener.bind(str(self._socket_of(container, pid)))
            except FileNotFoundError:
                raise LauncherAwayError from None  # It makes the folder.
            listener.listen()
            sock = self.adopt(container, pid)
            assert sock
            launch = Launch(container, service, self._redis_url, config, group, self._for_pods)
            try:
                self.send(launch, [network, listener.fileno(), process])
            except LauncherAwayError:
                sock.close()
                raise
            return sock

    def forget(self, container: str) -> None:
        for path in self._path.parent.glob(self._socket_of(container, "*").name):
            path.unlink(missing_ok=True)

    def _socket_of(self, container: str, pid: int | str) -> Path:
        return self._path.with_name(f"{container[:16]}-{pid}.sock")


def _open_process(pid: int) -> int:
    if (descriptor := int(_libc.syscall(_PIDFD_OPEN, pid, 0))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _own_group_outside(pid: int) -> int:
    """Under userns-remap, the container's rules see our group by another id than we do."""
    if Path(f"/proc/{pid}/ns/user").samefile("/proc/self/ns/user"):
        return OWN_GROUP
    for line in Path(f"/proc/{pid}/gid_map").read_text().splitlines():
        inside, outside, count = map(int, line.split())
        if inside <= OWN_GROUP < inside + count:
            return outside + OWN_GROUP - inside
    raise UserError(
        f"its user namespace has no group {OWN_GROUP}. Give it 65536 ids in /etc/subgid"
    )
