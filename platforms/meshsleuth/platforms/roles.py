"""How our containers are started, and the rights that they need, on any platform."""

from typing import Final

from meshsleuth.platforms.paths import DATA_FOLDER, LAUNCHER_SOCKET

LAUNCHER_COMMAND: Final = ["python3", "-m", "meshsleuth.sidecar.launcher", LAUNCHER_SOCKET]
LAUNCHER_STOP_TIMEOUT_S: Final = 75
"""A sidecar gives the requests that are under way up to 60 s."""
KERNEL_TEST_COMMAND: Final = ["python3", "-m", "meshsleuth.sidecar.interception"]
INTAKE_COMMAND: Final = ["meshsleuth", "intake", "--listen=0.0.0.0:4318", "--grpc=0.0.0.0:4317"]
REDIS_SCRIPT: Final = (
    'exec "$(command -v valkey-server || command -v redis-server)" '
    f'--dir {DATA_FOLDER} --appendonly yes --save ""'
)

ATTACHER_CAPABILITIES: Final = [
    "SYS_PTRACE",  # A container's network namespace, descriptors and root, under /proc.
    "DAC_OVERRIDE",  # The same, and the sizes of its files, when it runs as another user.
]
LAUNCHER_CAPABILITIES: Final = [
    "SYS_ADMIN",  # To enter a network namespace.
    "NET_ADMIN",  # The one that a sidecar keeps, for its nftables table.
    "NET_RAW",  # To open the sockets on which a sidecar sees failed lookups and refused calls.
    *("SETUID", "SETGID", "SETPCAP"),  # To give up all the others.
    "KILL",  # To stop its sidecars, which run as another user.
    "DAC_OVERRIDE",  # Under userns-remap, the shared volume belongs to another root.
]
