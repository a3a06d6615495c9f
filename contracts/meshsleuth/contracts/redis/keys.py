"""Every Redis key. Keys that one script touches share a hash tag, as Redis Cluster demands."""

import zlib
from typing import Final

PARTITIONS: Final = 16

_CONTROL = "meshsleuth:{control}"
FORMAT: Final = f"{_CONTROL}:format"
VERSION: Final = f"{_CONTROL}:version"
"""Rises with each change to the rules, the directory or the live sidecars."""
CHANGED: Final = f"{_CONTROL}:changed"
"""A sorted set of the entries that have changed lately, by the version of their last change."""
PAST_VERSIONS: Final = f"{_CONTROL}:past-versions"
"""The versions since which `CHANGED` lacks nothing, each scored by the one that followed it."""
CHANGES: Final = f"{_CONTROL}:changes"
"""The channel that announces a new version."""
CLEARED: Final = f"{_CONTROL}:cleared"
"""The channel that names a cleared fault, while Redis refuses the write that would say so."""
INQUIRIES: Final = f"{_CONTROL}:inquiries"
ALIVE: Final = f"{_CONTROL}:alive"
HEARTBEATS: Final = f"{_CONTROL}:heartbeats"
LAST_SEEN: Final = f"{_CONTROL}:last-seen"
RULES: Final = f"{_CONTROL}:rules"
FAULTS: Final = f"{_CONTROL}:faults"
"""Every fault, ended ones too. Sidecars read only `RULES`."""
DIRECTORY: Final = f"{_CONTROL}:directory"
DIRECTORY_PARTS: Final = f"{_CONTROL}:directory-parts"
"""A hash of the directory's named parts. `DIRECTORY` holds the one that has no name."""
ATTACHER_ALIVE: Final = f"{_CONTROL}:attacher-alive"
RENAMES: Final = f"{_CONTROL}:renames"
"""From `SERVICE OPERATION` to the name that the operation has had since a segment collapsed."""
CONSUMERS: Final = f"{_CONTROL}:workers"
BUILDS: Final = f"{_CONTROL}:builds"
CAMPAIGNS: Final = f"{_CONTROL}:campaigns"
CAMPAIGN_RESULTS: Final = f"{_CONTROL}:campaign-results"
EXPLORATIONS: Final = f"{_CONTROL}:explorations"
EXPLORATION_RESULTS: Final = f"{_CONTROL}:exploration-results"
BASELINE: Final = f"{_CONTROL}:baseline"
BASELINE_CURSOR: Final = f"{_CONTROL}:baseline-cursor"
BASELINE_HISTORY: Final = f"{_CONTROL}:baseline-history"
BASELINE_FORGOTTEN: Final = f"{_CONTROL}:baseline-forgotten"
EVENTS: Final = f"{_CONTROL}:events"
"""A sorted set of deploys, restarts and the like, by their time."""


def logged_exceptions(container: str) -> str:
    """Name the channel on which the attacher tells a sidecar what its service has logged."""
    return f"{_CONTROL}:logged:{container}"


def listings(token: str) -> str:
    """Name the hash in which sidecars answer an inquiry for points."""
    return f"{_CONTROL}:listings:{token}"


def login(kind: str, digest: str) -> str:
    return f"{_CONTROL}:login:{kind}:{digest}"


def summary(width_s: int, start_s: int) -> str:
    return f"{_CONTROL}:summary:{width_s}:{start_s}"


def runs(build: str) -> str:
    return f"{_CONTROL}:runs:{build}"


def matched(fault_id: str) -> str:
    return f"{_CONTROL}:matched:{fault_id}"


def withdrawn(label: str) -> str:
    """Name the key that, while it exists, keeps faults with this label from starting."""
    return f"{_CONTROL}:withdrawn:{label}"


def publication(fingerprint: bytes) -> str:
    """Name the key that says, for some seconds, which call has published a message."""
    return f"meshsleuth:publication:{fingerprint.hex()}"


def partition_of(name: str) -> int:
    # Hashed, because the trace ids that applications bring are not always random.
    return zlib.crc32(name.encode()) % PARTITIONS


class PartitionKeys:
    def __init__(self, number: int) -> None:
        self._prefix = f"meshsleuth:{{p{number}}}"
        self.stream = f"{self._prefix}:records"
        self.backlog = f"{self._prefix}:backlog-bytes"
        self.lease = f"{self._prefix}:lease"
        self.state = f"{self._prefix}:state"
        self.sequences = f"{self._prefix}:sequences"
        self.open = f"{self._prefix}:open"
        self.evidence = f"{self._prefix}:evidence"

    def tallies(self, width_s: int) -> str:
        return f"{self._prefix}:tallies:{width_s}"

    def samples(self, service: str) -> str:
        return f"{self._prefix}:samples:{service}"

    def index(self, name: str) -> str:
        return f"{self._prefix}:shelf:{name}"


PARTITION_KEYS: Final = tuple(PartitionKeys(number) for number in range(PARTITIONS))
