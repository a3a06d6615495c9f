"""Notice a place in a path that takes many values, such as a blog's slugs, and make it `{id}`.

How much evidence that takes depends on the values' shapes and on the segment before them. Four
slugs under `/blog` are enough. Under `/api`, where the endpoints are, only codes merge early. A
merge spares the segments that are spelled like endpoints, so `/blog/search` keeps its name, and
so does `/cart` on a server that answers every path.

The thresholds were chosen so that the real routes of `benchmarks/names.py` stay apart.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from meshsleuth.contracts.naming.paths import PLACEHOLDER
from meshsleuth.contracts.naming.shapes import Shape, shape_of, words_of

_NAMESPACE = re.compile(
    r"|v\d\w*|apis?|rest|rpc|admin|auth|internal|public|app|web|ajax|actions?|methods?|services?",
    re.IGNORECASE,
)
"""The root, and segments below which an API has its endpoints."""
_ARTICLES = re.compile(
    r"""blog|post|article|news|stor(?:y|ie)|entr(?:y|ie)|product|item|p|wiki|recipe|book|movie|video
    |episode|podcast|course|lesson|tutorial|guide|doc|page|question|thread|topic|listing|slug
    |categor(?:y|ie)|collection|brand|tag""",
    re.VERBOSE,
)
_PEOPLE = re.compile(r"user|u|author|profile|member|people|customer")
_NUMBER = re.compile(r"\d+")

_CODES, _SENTENCES, _SLUGS_OF_ARTICLES, _NUMBERED, _WORDS_IN_COLLECTION = 4, 6, 4, 6, 15
"""How many values of each kind it takes, if they are also most of the values at their place."""
_MANY_VALUES = ((150, 0.0), (100, 0.4), (40, 0.8))
"""From this many values on, this share of the calls must have brought a value seen only once.

A fixed set of names soon repeats, while new ids keep coming.
"""
_MANY_NAMES = 40
_BUSY_HITS, _BUSY_SHARE = 20, 0.1
"""A value that is asked for this often keeps its name. A judgement, not fitted."""
_MAX_KEPT = 50

type Prefix = tuple[str, ...]


class Reach(IntEnum):
    """Which segments a merge takes in. Each includes those before it."""

    OBVIOUS = 1
    """Codes and sentences."""
    UNKNOWN = 2
    """All that are not spelled like endpoints."""
    SLUGS = 3
    """Also a page whose name has several words, such as `error-handling`."""
    ALL = 4


class Merge(NamedTuple):
    reach: Reach
    kept: frozenset[str] = frozenset()
    """Busy values, which keep their names."""

    def takes(self, segment: str, method: str) -> bool:
        if not segment or segment in self.kept or segment.startswith(("{", ":", "<", "%3C")):
            return False
        shape = shape_of(segment)
        if shape is not Shape.NAME:
            return self.reach >= Reach.UNKNOWN or shape in (Shape.CODE, Shape.SENTENCE)
        is_page = method in ("GET", "HEAD") and "-" in segment
        return self.reach >= (Reach.SLUGS if is_page else Reach.ALL)


def segments_of(operation: str) -> list[str]:
    return operation.partition(" ")[2].split("/")


def is_namespace(prefix: Prefix) -> bool:
    return bool(_NAMESPACE.fullmatch(prefix[-1]))


class Collapser:
    def __init__(self) -> None:
        self.merges: dict[Prefix, Merge] = {}
        self._values: dict[Prefix, set[str]] = defaultdict(set)
        self._taken: dict[Prefix, Counter[str]] = defaultdict(Counter)

    def apply(self, operation: str) -> str:
        method, segments = operation.partition(" ")[0], segments_of(operation)
        for depth, segment in enumerate(segments):
            if segment != PLACEHOLDER and (merge := self.merges.get(tuple(segments[:depth]))):
                # A slug with a page below it is a slug whatever the method.
                is_last = depth == len(segments) - 1
                if merge.takes(segment, method if is_last else "GET"):
                    segments[depth] = PLACEHOLDER
        return f"{method} {'/'.join(segments)}"

    def learn(self, operation: str, hits: Mapping[str, int]) -> bool:
        """Take in a new operation, and say whether a merge now takes some that were apart."""
        segments = segments_of(operation)
        for depth, segment in enumerate(segments[1:], 1):
            prefix = tuple(segments[:depth])
            values = self._values[prefix]
            if not segment or segment in values:
                continue
            values.add(segment)
            old, new = self.merges.get(prefix), self._merge_for(prefix, hits)
            if new and (not old or new.reach > old.reach):
                self.merges[prefix] = new
                if any(new.takes(value, "GET") for value in values):
                    return True
        return False

    def relearn(self, operations: Iterable[str]) -> None:
        self._values.clear()
        for segments in map(segments_of, operations):
            for depth, segment in enumerate(segments):
                if segment:
                    self._values[tuple(segments[:depth])].add(segment)

    def expect(self, operation: str) -> None:
        """Where the user has written `{id}`, obvious values need no further proof."""
        segments = segments_of(operation)
        for depth, segment in enumerate(segments):
            if segment == PLACEHOLDER:
                self.merges.setdefault(tuple(segments[:depth]), Merge(Reach.OBVIOUS))

    def doubtful_place(self, template: str, operation: str) -> tuple[Prefix, str] | None:
        """Find a plain word that was merged where endpoints are, which a scan may have caused."""
        merged = segments_of(operation)
        for depth, segment in enumerate(segments_of(template)):
            if segment != merged[depth] and is_namespace(prefix := tuple(merged[:depth])):
                return (prefix, segment) if shape_of(segment) in (Shape.WORD, Shape.SLUG) else None
        return None

    def regains_name(self, prefix: Prefix, segment: str) -> bool:
        """Count a request for a merged segment, and give its name back if it proves busy."""
        taken, merge = self._taken[prefix], self.merges[prefix]
        if taken.total() >= _BUSY_HITS / _BUSY_SHARE:
            taken.clear()
        taken[segment] += 1
        if taken[segment] < _BUSY_HITS or len(merge.kept) >= 2 * _MAX_KEPT:
            return False
        self.merges[prefix] = merge._replace(kept=merge.kept | {segment})
        return True

    def _merge_for(self, prefix: Prefix, hits: Mapping[str, int]) -> Merge | None:
        values = self._values[prefix] - {PLACEHOLDER}
        shapes = Counter(map(shape_of, values))
        reach = None if is_namespace(prefix) else self._early_reach(prefix, values, shapes)
        if reach:
            # The most read article is an article too, so only a word can be busy enough to stay.
            by_value = _hits_at(prefix, hits)
            return Merge(reach, frozenset(filter(_is_plain_word, _busy(by_value))))
        if merge := _merge_of_many(prefix, shapes, hits):
            return merge
        unknown = shapes.total() - shapes[Shape.NAME]
        is_obvious = _are_most(shapes[Shape.CODE], _CODES, unknown) or (
            prefix == ("",) and _are_most(shapes[Shape.SENTENCE], _SENTENCES, unknown)
        )
        return Merge(Reach.OBVIOUS) if is_obvious or PLACEHOLDER in self._values[prefix] else None

    def _early_reach(
        self, prefix: Prefix, values: set[str], shapes: Counter[Shape]
    ) -> Reach | None:
        total, parent = shapes.total(), "".join(words_of(prefix[-1])[-1:]).removesuffix("s")
        # In `/2030/01/hello-world`, a date stands before the slug.
        has_articles = _ARTICLES.fullmatch(parent) or prefix[-2:] == (PLACEHOLDER, PLACEHOLDER)
        merged = self.merges.get(prefix)
        if merged and merged.reach >= Reach.UNKNOWN and shapes[Shape.NAME] >= _MANY_NAMES:
            return Reach.ALL
        slugs = shapes[Shape.SENTENCE] + shapes[Shape.SLUG]
        if _are_most(shapes[Shape.SENTENCE], _SENTENCES, total) or (
            has_articles and _are_most(slugs, _SLUGS_OF_ARTICLES, total)
        ):
            return Reach.SLUGS
        stems = Counter(_stem_of(value) for value in values if shape_of(value) is not Shape.NAME)
        is_collection = has_articles or _PEOPLE.fullmatch(parent)
        if (
            _are_most(shapes[Shape.CODE], _CODES, total)
            or _are_most(max(stems.values(), default=0), _NUMBERED, total)
            or (is_collection and _are_most(stems.total(), _WORDS_IN_COLLECTION, total))
        ):
            return Reach.SLUGS if has_articles else Reach.UNKNOWN
        return None


def _are_most(count: int, least: int, total: int) -> bool:
    return count >= least and 2 * count > total


def _stem_of(value: str) -> str:
    return _NUMBER.sub("0", value)


def _is_plain_word(segment: str) -> bool:
    return segment.isalpha() and shape_of(segment) in (Shape.NAME, Shape.WORD)


def _merge_of_many(prefix: Prefix, shapes: Counter[Shape], hits: Mapping[str, int]) -> Merge | None:
    # A namespace holds most of an API, so it needs twice the evidence.
    unknown = (shapes.total() - shapes[Shape.NAME]) / (2 if is_namespace(prefix) else 1)
    share = next((share for least, share in _MANY_VALUES if unknown >= least), None)
    if share is None or (share and 3 * shapes[Shape.NAME] > shapes.total()):
        return None
    by_value = _hits_at(prefix, hits)
    kept = _busy(by_value)
    rest = [n for v, n in by_value.items() if v not in kept and shape_of(v) is not Shape.NAME]
    if rest.count(1) < share * sum(rest):
        return None
    if is_namespace(prefix):
        # The many values may be a scan of a server that answers any path. Real pages repeat.
        kept |= {value for value, count in by_value.most_common(_MAX_KEPT) if count > 1}
    return Merge(Reach.UNKNOWN, kept)


def _hits_at(prefix: Prefix, hits: Mapping[str, int]) -> Counter[str]:
    by_value: Counter[str] = Counter()
    for operation, count in hits.items():
        segments = segments_of(operation)
        if len(segments) > len(prefix) and tuple(segments[: len(prefix)]) == prefix:
            by_value[segments[len(prefix)]] += count
    return by_value


def _busy(by_value: Counter[str]) -> frozenset[str]:
    enough = max(_BUSY_HITS, _BUSY_SHARE * by_value.total())
    return frozenset(value for value, count in by_value.items() if count >= enough)
