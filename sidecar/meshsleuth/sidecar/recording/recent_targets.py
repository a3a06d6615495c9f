"""Tell a GET that a cache may have answered from one that asks for something new.

Only hashes are kept, which Python salts anew in each interpreter, and none leaves the sidecar.
"""

from typing import Final

MAX_TARGETS: Final = 4096
"""In each of two generations: about 0.6 MB in all."""
GENERATION_S: Final = 300.0
"""A target is remembered for five to ten minutes, or less if very many others are asked for."""


class RecentTargets:
    def __init__(self) -> None:
        self._newer: set[int] = set()
        self._older: set[int] = set()
        self._turns_at = 0.0

    def is_new(self, service: str, target: str, now: float) -> bool:
        if now >= self._turns_at or len(self._newer) >= MAX_TARGETS:
            self._older = self._newer if now < self._turns_at + GENERATION_S else set()
            self._newer, self._turns_at = set(), now + GENERATION_S
        if (key := hash((service, target))) in self._newer:
            return False
        self._newer.add(key)
        return key not in self._older
