"""Read single files of /proc. A process that has ended gives an OSError."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_PF_FORKNOEXEC = 0x40
_CHUNK_BYTES = 2**16
_MAX_BYTES = 2**24
"""A process decides how long its `maps` and `mountinfo` are."""


class ProcessUsage(NamedTuple):
    pid: int
    started: float
    """With the id, this tells the process from every earlier one."""
    name: str
    cpu_s: float
    ended_children_cpu_s: float
    rss_bytes: int
    threads: int
    open_files: int | None


class Mount(NamedTuple):
    root: str
    """The folder of the file system that is mounted."""
    point: str
    kind: str
    options: list[str]


def read(pid: int, name: str) -> bytes:
    descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    try:
        content = bytearray()
        while len(content) < _MAX_BYTES and (chunk := os.read(descriptor, _CHUNK_BYTES)):
            content += chunk
        return bytes(content)
    finally:
        os.close(descriptor)


def number_in(content: bytes, name: str) -> int:
    """Take it from a line such as `VmSwap:  12 kB` or `usage_usec 12`."""
    if found := re.search(rb"^%b:?\s+(\d+)" % name.encode(), content, re.MULTILINE):
        return int(found[1])
    raise ProcessLookupError(f"no line {name}, as for a process that is ending")


def parent_of(pid: int) -> int:
    return number_in(read(pid, "status"), "PPid")


def user_of(pid: int) -> int:
    return number_in(read(pid, "status"), "Uid")


def start_ticks_of(pid: int) -> int:
    return int(read(pid, "stat").rpartition(b") ")[2].split()[19])


def has_run_exec(pid: int) -> bool:
    flags = read(pid, "stat").rpartition(b") ")[2].split()[6]
    return not int(flags) & _PF_FORKNOEXEC


def usage_of(pid: int) -> ProcessUsage:
    """psutil would take several times as long, and the attacher reads every container."""
    head, _, tail = read(pid, "stat").rpartition(b") ")
    fields = tail.split()  # proc(5) counts these from 3.
    user, system, children_user, children_system = map(int, fields[11:15])
    return ProcessUsage(
        pid,
        started=int(fields[19]),
        name=os.fsdecode(head.partition(b"(")[2]),
        cpu_s=(user + system) / _TICKS_PER_S,
        ended_children_cpu_s=(children_user + children_system) / _TICKS_PER_S,
        rss_bytes=int(read(pid, "statm").split()[1]) * _PAGE_BYTES,
        threads=int(fields[17]),
        open_files=_open_files(pid),
    )


def _open_files(pid: int) -> int | None:
    folder = Path(f"/proc/{pid}/fd")
    with suppress(PermissionError):
        # Since Linux 6.2 the size is the count, which spares listing many thousand sockets.
        return folder.stat().st_size or sum(1 for _ in folder.iterdir())
    return None


def private_bytes(pid: int) -> int:
    status = read(pid, "status")
    return 1024 * sum(number_in(status, name) for name in ("RssAnon", "RssShmem", "VmSwap"))


def written_bytes(pid: int) -> int:
    io = read(pid, "io")
    return max(0, number_in(io, "write_bytes") - number_in(io, "cancelled_write_bytes"))


def mounts_of(pid: int) -> list[Mount]:
    return list(parse_mounts(read(pid, "mountinfo")))


def parse_mounts(mountinfo: bytes) -> Iterable[Mount]:
    for line in mountinfo.split(b"\n")[:-1]:
        place, _, source = line.partition(b" - ")
        root, point = place.split(b" ")[3:5]
        kind, _, options = source.split(b" ", 2)
        listed = [_unescape(option) for option in options.split(b",")]
        yield Mount(_unescape(root), _unescape(point), _unescape(kind), listed)


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), field))
