"""What one transaction shows about the fault that was aimed at it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from meshsleuth.campaigns.explore.analysis import retries, writes
from meshsleuth.campaigns.explore.analysis.call_sites import CallSites, Occurrence, Place
from meshsleuth.campaigns.explore.analysis.call_trees import CallTree, Node
from meshsleuth.campaigns.explore.analysis.responses import is_refusal
from meshsleuth.contracts.api.exploration import FindingKind, TrialKind

_SAME_MOMENT_S = 0.25
"""A caller that gives up within this of the user's leaving has only passed that on."""


@dataclass(frozen=True)
class Subject:
    """The call that a fault was aimed at, with what is usual for it."""

    kind: TrialKind
    place: Place
    sites: CallSites
    """Those that hold the call. For a fallback call, they come from the fault before it."""
    usual: CallSites
    """The entry operation's, with no fault."""
    max_wait_s: float


@dataclass
class Observation:
    transaction: str
    start_s: float
    end_s: float
    is_needed: bool | None
    """The user's request failed. None if it failed or waited for lack of a time-out."""
    attempts: int
    layers: list[retries.Layer]
    response_change: str | None = None
    timeout_s: float | None = None
    user_left_after_s: float | None = None
    findings: set[FindingKind] = field(default_factory=set)
    is_contested: bool = False
    """A guess may have given a retry to another request, or another's call to this one."""

    @property
    def is_trusted(self) -> bool:
        """A wrong guess would have let an attempt through, or have added one."""
        return not self.is_contested or (self.attempts == 1 and self.is_needed is not False)

    @property
    def outcome(self) -> tuple[object, ...]:
        """Two trials agree if this is equal."""
        return self.is_needed, frozenset(self.findings), self.timeout_s is None


def hits_in(tree: CallTree, place: Place) -> list[Node]:
    return [node for node in tree.at(place.path) if tree.view.chosen_by in node.call.faults]


def observe(tree: CallTree, subject: Subject) -> Observation | None:
    """Return None if something other than the fault has shaped the transaction."""
    hits = hits_in(tree, subject.place)
    first, entry = hits[0], tree.entry.call
    if _had_failed_before(tree, first):
        return None
    hits = [hit for hit in hits if hit.call.statement == first.call.statement]
    lookalikes = subject.sites.lookalikes_at(subject.place)
    usual_site = subject.usual.by_path.get(subject.place.path)
    responses = usual_site.responses if usual_site else subject.usual.responses
    # The fault lets go in the end. A caller that tries until then never does without the call.
    insisted = len(hits) > 1 and lookalikes == 1 and _got_through(tree, hits)
    site = subject.sites.by_path[subject.place.path]
    seen = Observation(
        tree.view.id,
        tree.entry.start_s,
        tree.entry.end_s,
        is_needed=responses.is_failure(entry) or (insisted and site.is_before_response),
        attempts=math.ceil(len(hits) / lookalikes),
        layers=retries.layers_of(hits) if lookalikes == 1 else [],
        is_contested=any(node.call.contested for hit in hits for node in hit.lineage()),
    )
    if retries.is_storm(seen.attempts, retries.layers_of(hits)):
        seen.findings.add("retry_storm")
    if not seen.is_needed:
        seen.response_change = responses.change_in(entry)
    call = site.occurrences.get(subject.place.numbers[-1] or 1) or Occurrence(None)
    if subject.kind == "hang":
        return _with_waiting(seen, tree, hits if lookalikes == 1 else hits[:1], subject)
    if subject.kind == "lost_reply":
        if seen.attempts > 1 and call.is_unsafe_to_repeat and not _was_recognised(hits):
            seen.findings.add("duplicate_write")
    elif (
        call.is_write
        and site.is_before_response
        and not (seen.is_needed or seen.response_change or is_refusal(entry))
        and not _wrote_elsewhere(tree, first, subject.usual)
    ):
        seen.findings.add("swallowed_error")
    return seen


def _had_failed_before(tree: CallTree, hit: Node) -> bool:
    """Say whether a call had failed by then, with none of this transaction's faults to blame."""
    hit_so_far = [one for one in tree.nodes if one.call.faults and one.start_s <= hit.start_s]
    if any(set(one.call.faults) != {tree.view.chosen_by} for one in hit_so_far):
        return True
    first_s = min(one.start_s for one in hit_so_far)
    return any(one.has_failed and one.end_s < first_s and not one.children for one in tree.nodes)


def _got_through(tree: CallTree, hits: Sequence[Node]) -> bool:
    later = (one for one in tree.at(hits[0].path) if one.start_s >= hits[-1].start_s)
    return any(not one.has_failed and one.call.statement == hits[0].call.statement for one in later)


def _with_waiting(
    seen: Observation, tree: CallTree, hits: Sequence[Node], subject: Subject
) -> Observation | None:
    """A caller shows that it gave up by hanging up, by trying again, or by answering without it.

    Many database clients do not hang up, but keep the connection for the late reply.
    """
    held, parent, entry = hits[0], hits[0].parent, tree.entry
    assert parent
    signs_s = [held.end_s] if held.call.abandoned else []
    signs_s += [one.start_s for one in hits[1:2] if one.parent is parent]
    if subject.sites.by_path[held.path].is_awaited and not parent.call.abandoned:
        signs_s.append(parent.end_s)
    if not held.call.abandoned:
        # Whatever follows the held reply is no sign of anything.
        signs_s = [at_s for at_s in signs_s if at_s < held.end_s - _SAME_MOMENT_S / 5]
    if not signs_s:
        if held.waited_s < subject.max_wait_s:
            return None
        seen.findings.add("no_timeout")
        seen.is_needed = seen.response_change = None
        return seen
    if entry.call.abandoned and abs(min(signs_s) - entry.end_s) < _SAME_MOMENT_S:
        seen.user_left_after_s = entry.waited_s
    else:
        seen.timeout_s = max(0.0, min(signs_s) - held.start_s)
    # Then the request has failed for a time-out above, which says nothing of this call's worth.
    if any(one.call.abandoned for one in parent.lineage()) or _got_through(tree, hits):
        seen.is_needed = seen.response_change = None
    return seen


def _was_recognised(hits: Sequence[Node]) -> bool:
    """Say whether the server could tell the repeats from the first call, or was seen to."""
    first, repeats = hits[0], hits[1:]
    if key := first.call.idempotency_key:
        repeats = [one for one in repeats if one.call.idempotency_key != key]
    repeats = [one for one in repeats if not one.call.error_code]
    if writes.is_commit(first.call):
        repeats = [one for one in repeats if writes.is_unsafe_to_repeat(one)]
    elif _adds_below(first):
        repeats = [one for one in repeats if _adds_below(one)]
    return not repeats


def _adds_below(node: Node) -> bool:
    below = (one for one in node.subtree() if one is not node and not one.call.error_code)
    return any(map(writes.is_unsafe_to_repeat, below))


def _wrote_elsewhere(tree: CallTree, hit: Node, usual: CallSites) -> bool:
    """Say whether the failed write was made up for by one that is not usually made."""
    return any(
        one.start_s >= hit.start_s
        and not one.has_failed
        and (one.path == hit.path or usual.share_of(one.path) < 0.5)
        and not (one.path == hit.path and one.parent is hit.parent)
        and not writes.is_commit(one.call)
        and writes.is_write(one)
        for one in tree.nodes[1:]
    )
