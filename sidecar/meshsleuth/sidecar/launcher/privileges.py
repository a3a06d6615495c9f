"""Give up the launcher's rights, for good."""

import ctypes
import os
import struct
from pathlib import Path
from typing import Final

from meshsleuth.contracts.fleet.directory import OWN_GROUP
from meshsleuth.sidecar.launcher.libc import LIBC, check, prctl

SIDECAR_USER: Final = OWN_GROUP + 1
"""Not the user of our other containers, which owns the shared volume."""

_PR_SET_KEEPCAPS, _PR_SET_NAME, _PR_CAPBSET_DROP = 8, 15, 24
_PR_SET_NO_NEW_PRIVS = 38
_CAP_NET_ADMIN = 12
_CAPABILITY_VERSION_3 = 0x20080522


def keep_only_net_admin(group: int) -> None:
    last = int(Path("/proc/sys/kernel/cap_last_cap").read_text())
    for capability in set(range(last + 1)) - {_CAP_NET_ADMIN}:
        prctl(_PR_CAPBSET_DROP, capability)
    prctl(_PR_SET_KEEPCAPS, 1)
    os.setgroups([])
    os.setresgid(group, group, group)
    os.setresuid(SIDECAR_USER, SIDECAR_USER, SIDECAR_USER)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    # Effective, permitted and inheritable, for the first 32 capabilities and then for the rest.
    kept = 1 << _CAP_NET_ADMIN
    check(LIBC.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)))
    prctl(_PR_SET_NO_NEW_PRIVS, 1)


def set_process_name(name: str) -> None:
    prctl(_PR_SET_NAME, name.encode())
