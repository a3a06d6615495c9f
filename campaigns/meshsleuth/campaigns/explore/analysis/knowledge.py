"""All that an exploration has seen so far, and the trials that follow from it."""

from collections import defaultdict
from collections.abc import Iterator

from meshsleuth.campaigns.explore.analysis.breakers import Breakers, Edge
from meshsleuth.campaigns.explore.analysis.call_sites import CallSites, Place
from meshsleuth.campaigns.explore.analysis.call_trees import CallPath, CallTree, Name
from meshsleuth.campaigns.explore.analysis.observations import Subject, hits_in, observe
from meshsleuth.campaigns.explore.analysis.responses import is_refusal
from meshsleuth.campaigns.explore.analysis.trials import REPEATS, Trial, kinds_for
from meshsleuth.campaigns.explore.analysis.writes import is_connecting
from meshsleuth.contracts.api.exploration import TrialKind
from meshsleuth.contracts.naming.spelling import NOT_FOUND_OPERATION, OTHER_OPERATION, fills_in
from meshsleuth.contracts.protocols.base import is_work

MAX_FALLBACK_DEPTH = 2
"""A fallback's fallback is tried, and no further one."""
_RARE_SHARE = 0.2
"""A rarer call is sooner reached through the fault that brings it out, if there is one."""
_GONE_AFTER = 100
"""Transactions of its entry operation. A call that none of them has made is not waited for."""

type _Key = tuple[Name, Place, TrialKind]


class Knowledge:
    def __init__(self, max_wait_s: float) -> None:
        self.max_wait_s = max_wait_s
        self.entries: dict[Name, CallSites] = defaultdict(CallSites)
        self.breakers = Breakers()
        self.trials: list[Trial] = []
        self._by_key: dict[_Key, Trial] = {}
        self.faulted_services: set[str] = set()
        """Those that a fault, or a failure that it caused, may have come from."""

    @property
    def size(self) -> int:
        return sum(len(sites.by_path) + 1 for sites in self.entries.values())

    def add_control(self, tree: CallTree) -> None:
        """Take in a transaction that no fault was aimed at."""
        entry, at_s = tree.entry.name, tree.entry.start_s
        if entry.operation in (NOT_FOUND_OPERATION, OTHER_OPERATION) or not tree.view.complete:
            return
        if any(node.call.faults for node in tree.nodes) or tree.entry.call.abandoned:
            return
        sites, has_failed = self.entries[entry], tree.entry.has_failed
        # A user whose login a trial has spoiled is refused, and that is no breaker's doing.
        is_refused = is_refusal(tree.entry.call) and (tree.entry.call.status or 0) < 500
        if self.faulted_services and not is_refused:
            skipped = sites.first_skipped(tree)
            if not skipped:
                self.breakers.note_usual(entry, at_s)
            elif any(node.has_failed and not node.children for node in tree.nodes[1:]):
                return
            elif skipped[1].service in self.faulted_services:
                edge = Edge(skipped[0], skipped[1].service)
                if self.breakers.note_skip(entry, edge, at_s):
                    return
        if not (has_failed or (is_refused and self.faulted_services and sites.transactions)):
            sites.learn(tree)

    def add_chosen(self, trial: Trial, tree: CallTree) -> None:
        """Take in a transaction that the trial's fault was aimed at. It may come again."""
        if all(hits_in(tree, one.place) for one in (*trial.earlier, trial)):
            if tree.key not in trial.hit:
                trial.brought_out.learn(tree)
            trial.hit[tree.key], trial.misses = tree, 0

    def add_miss(self, trial: Trial, tree: CallTree) -> None:
        trial.misses += 1
        number = trial.place.numbers[-1] or 1
        trial.passed_unhit += any(one.numbers[-1] == number for one in tree.at(trial.place.path))

    def update(self) -> None:
        """Plan what has become known, and judge all anew, since later controls shed light too."""
        planned = {key: self._by_key.get(key) or new for key, new in self._planned()}
        self._by_key |= planned
        self.trials = list(planned.values())
        hangs: dict[tuple[object, ...], list[Trial]] = defaultdict(list)
        for trial in self.trials:
            self._judge(trial)
            if trial.kind == "hang":
                hangs[trial.caller, trial.callee].append(trial)
        for same_call in hangs.values():
            for trial in same_call:
                others = (other for other in same_call if other is not trial)
                trial.borrowed = [seen for other in others for seen in other.observations]

    def _judge(self, trial: Trial) -> None:
        usual = self.entries[trial.entry]
        subject = Subject(trial.kind, trial.place, trial.sites, usual, self.max_wait_s)
        # Its own edges are cut off by its own fault, and then that is what users get.
        others = self.edges_of(trial.entry).difference(*(t.edges for t in (*trial.earlier, trial)))
        observations = filter(None, (observe(tree, subject) for tree in trial.hit.values()))
        trial.observations = [
            one
            for one in observations
            if one.is_needed is None or not self.breakers.disturbed(others, one.start_s, one.end_s)
        ]

    def edges_of(self, entry: Name) -> set[Edge]:
        paths = ((entry, *path) for path in self.entries[entry].by_path)
        return {Edge(path[-2].service, path[-1].service) for path in paths}

    def _planned(self) -> Iterator[tuple[_Key, Trial]]:
        for entry, usual in self.entries.items():
            if self._was_renamed(entry) or self._is_late_work(entry):
                continue
            paths = [path for path in usual.by_path if _is_current(usual, path)]
            trials = {key: trial for path in paths for key, trial in _trials(entry, usual, path)}
            pending = [self._by_key[key] for key in trials if key in self._by_key]
            taken = {path for path in paths if usual.share_of(path) >= _RARE_SHARE}
            # Errors first, since a fallback call is then reached without a wait.
            pending.sort(key=lambda trial: trial.holds)
            for cause in pending:
                for path in _fallbacks_of(cause):
                    if path not in taken:
                        taken.add(path)
                        found = dict(self._fallback_trials(cause, path))
                        trials = {k: t for k, t in trials.items() if k[1].path != path} | found
                        pending += [self._by_key[key] for key in found if key in self._by_key]
            yield from trials.items()

    def _fallback_trials(self, cause: Trial, path: CallPath) -> Iterator[tuple[_Key, Trial]]:
        for key, trial in _trials(cause.entry, cause.brought_out, path, cause):
            known = self._by_key.get(key)
            if known and not (known.after or known.hit):
                self._by_key[key] = trial
            yield key, trial

    def _was_renamed(self, entry: Name) -> bool:
        """`GET /users/ann` becomes `GET /users/{id}` once a sidecar has seen enough users."""
        return any(
            other != entry
            and other.service == entry.service
            and fills_in(entry.operation, other.operation)
            and self.entries[entry].last_seen_s <= sites.first_seen_s < sites.last_seen_s
            for other, sites in self.entries.items()
        )

    def _is_late_work(self, entry: Name) -> bool:
        """A message that has waited too long in its queue starts a transaction of its own."""
        return is_work(entry.operation) and any(
            path[-1] == entry for sites in self.entries.values() for path in sites.by_path
        )

    def is_gone(self, trial: Trial) -> bool:
        """The workload has stopped making its call, as it does once a cache is warm."""
        usual = self.entries[trial.entry]
        return trial.sites is usual and usual.transactions - trial.site.last_seen_in > _GONE_AFTER


def _is_current(sites: CallSites, path: CallPath) -> bool:
    if not sites.are_dependencies(path):
        return False
    last_seen_in = sites.by_path[path].last_seen_in
    return not any(
        other != path
        and len(other) == len(path)
        and site.transactions <= sites.transactions - last_seen_in
        and all(
            mine.service == its.service and fills_in(mine.operation, its.operation)
            for mine, its in zip(path, other, strict=True)
        )
        for other, site in sites.by_path.items()
    )


def _trials(
    entry: Name, sites: CallSites, path: CallPath, after: Trial | None = None
) -> Iterator[tuple[_Key, Trial]]:
    for place in sites.places_at(path):
        for kind in kinds_for(sites.by_path[path]):
            yield (entry, place, kind), Trial(entry, place, kind, sites, after)


def _fallbacks_of(trial: Trial) -> list[CallPath]:
    """Return the calls that its transactions mostly make. Most of them are usual ones."""
    sites = trial.brought_out
    if len(trial.earlier) >= MAX_FALLBACK_DEPTH:
        return []
    return [
        path
        for path, site in sites.by_path.items()
        if (site.certain or site.transactions >= REPEATS)
        and sites.share_of(path) > 0.5
        and sites.are_dependencies(path)
        and not is_connecting(site.example)
        and all(path != one.place.path for one in (*trial.earlier, trial))
        and _follows_the_fault(trial, path)
    ]


def _follows_the_fault(trial: Trial, path: CallPath) -> bool:
    """A rare call that comes before the hit, or along with it, is no answer to the fault."""
    for tree in trial.hit.values():
        hit, calls = hits_in(tree, trial.place)[0], tree.at(path)
        if calls and (calls[0].start_s < hit.start_s or hit in calls[0].lineage()):
            return False
    return True
