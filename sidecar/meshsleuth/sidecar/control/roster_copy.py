"""A sidecar's copy of the heartbeats and the directory, kept up to date from their changes."""

from meshsleuth.contracts.fleet.directory import Directory, decode_directory, merged
from meshsleuth.contracts.fleet.heartbeats import Heartbeat, decode_heartbeats
from meshsleuth.contracts.fleet.roster_changes import Changes


class RosterCopy:
    def __init__(self, service: str) -> None:
        self._service = service
        self._parts: dict[str, Directory] = {}
        self.version = 0
        self.peers: dict[str, Heartbeat] = {}
        self.replicas: set[str] = set()
        """The peers of our own service."""
        self.directory = Directory()

    def apply(self, changes: Changes, *, keep_missing: bool) -> bool:
        """Say whether anything differs now. With `keep_missing`, no peer is dropped."""
        self.version = changes.version
        has_other_peers = self._take_peers(changes, keep_missing)
        return self._take_parts(changes, keep_missing) or has_other_peers

    def _take_peers(self, changes: Changes, keep_missing: bool) -> bool:
        read = {peer.instance: peer for peer in decode_heartbeats(changes.sidecars.values())}
        covered = self.peers if changes.is_whole else changes.sidecars
        gone = [] if keep_missing else [n for n in covered if n in self.peers and n not in read]
        new = [peer for name, peer in read.items() if not _looks_alike(self.peers.get(name), peer)]
        for name in gone:
            del self.peers[name]
            self.replicas.discard(name)
        for peer in new:
            self.peers[peer.instance] = peer
            if peer.service == self._service:
                self.replicas.add(peer.instance)
        return bool(gone or new)

    def _take_parts(self, changes: Changes, keep_missing: bool) -> bool:
        read = {name: decode_directory(part) for name, part in changes.parts.items() if part}
        if changes.is_whole and not read:
            # Redis has lost them. The old directory serves until an attacher publishes again.
            self._parts.clear()
            return False
        covered = self._parts if changes.is_whole and not keep_missing else changes.parts
        gone = [name for name in covered if name in self._parts and name not in read]
        new = {name: part for name, part in read.items() if self._parts.get(name) != part}
        if not (gone or new):
            return False
        for name in gone:
            del self._parts[name]
        self._parts |= new
        before, self.directory = self.directory, merged(self._parts.values())
        return not changes.is_whole or self.directory != before


def _looks_alike(known: Heartbeat | None, peer: Heartbeat) -> bool:
    return known is not None and (known.routing, known.unseen) == (peer.routing, peer.unseen)
