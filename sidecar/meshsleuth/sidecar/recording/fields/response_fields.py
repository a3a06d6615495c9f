"""List the paths and types in one operation's JSON responses, as in `$.items[].id number`.

The diagnoser takes a field that a list lacks for one that the response lacked. So a list is
either whole down to a depth that stays the same, or there is none.

A document is read level by level, with all the values at one path together. Most objects have the
keys and types of an earlier one, and then cost one look-up. Most bodies have the very shape of an
earlier one, and a `ShapeMatcher` spares them the walk.
"""

import json
from collections import defaultdict, deque
from contextlib import suppress
from itertools import chain
from typing import Any, Final, NamedTuple

import msgspec

from meshsleuth.sidecar.recording.fields.key_spelling import announces_map
from meshsleuth.sidecar.recording.fields.object_keys import TYPE_NAMES, ObjectKeys
from meshsleuth.sidecar.recording.fields.shape_matcher import ShapeMatcher

MAX_DEPTH: Final = 10
MAX_FIELDS: Final = 400
INVALID: Final = ("$ invalid",)
_MAX_LAYOUTS = 16
"""At one path. Each combination of optional and null fields is a layout."""
_MAX_SHAPES = 3
_FIRST_MATCHER_AT, _WALKS_BETWEEN_MATCHERS = 4, 128
"""Making a matcher costs some twenty walks, so the wait for the next one doubles up to this."""
_ITEMS, _ANY_KEY = "[]", ".*"

_decode = msgspec.json.Decoder().decode


class _Layout(NamedTuple):
    fields: frozenset[str]
    nested: frozenset[str]
    """The keys that hold an object or an array."""


class _Shape(NamedTuple):
    matcher: ShapeMatcher
    fields: tuple[str, ...]
    objects: list[ObjectKeys]


class _Level:
    """What one response has at one depth."""

    __slots__ = ("fields", "has_new_map", "is_undecided", "nested", "objects")

    def __init__(self) -> None:
        self.fields: set[str] = set()
        self.nested: list[tuple[_Path, list[Any]]] = []
        self.objects: list[ObjectKeys] = []
        self.is_undecided = self.has_new_map = False

    def add(self, path: "_Path", values: list[Any]) -> None:
        types = set(map(type, values))
        self.fields.update(map(path.field, types))
        if dict in types or list in types:
            self.nested.append((path, values))


class _Path:
    __slots__ = ("_children", "_fields", "_keys", "_layouts", "_text")

    def __init__(self, text: str) -> None:
        self._text = text
        self._keys: ObjectKeys | None = None
        self._children: dict[str, _Path] = {}
        self._fields: dict[type, str] = {}
        self._layouts: dict[tuple[object, ...], _Layout] = {}

    def size(self) -> int:
        """Count what is remembered here and below, in units of some 300 bytes."""
        below = sum(child.size() for child in self._children.values())
        return 2 + len(self._keys or ()) + sum(map(len, self._layouts)) // 6 + below

    def field(self, kind: type) -> str:
        if kind not in self._fields:
            self._fields[kind] = f"{self._text} {TYPE_NAMES[kind]}"
        return self._fields[kind]

    def _child(self, step: str) -> "_Path":
        if step not in self._children:
            self._children[step] = _Path(self._text + step)
        return self._children[step]

    def read(self, values: list[Any], below: _Level) -> None:
        objects = [value for value in values if type(value) is dict]
        if len(objects) < len(values):
            arrays = [value for value in values if type(value) is list]
            below.add(self._child(_ITEMS), list(chain.from_iterable(arrays)))
        if not objects:
            return
        if self._keys is None:
            name = self._text.rpartition(".")[2]
            self._keys = ObjectKeys(expects_map=_ITEMS not in name and announces_map(name))
        if any(objects):
            self._keys.responses += 1
            below.objects.append(self._keys)
        signatures = {(*one, *map(type, one.values())) for one in objects}
        nested: set[str] = set()
        if not signatures <= self._layouts.keys():
            self._learn(self._keys, objects, signatures, below)
            return
        for signature in signatures:
            layout = self._layouts[signature]
            below.fields |= layout.fields
            nested |= layout.nested
        for key in nested:
            column = [one[key] for one in objects if key in one]
            below.nested.append((self._children[f".{key}"], column))

    def _learn(
        self,
        keys: ObjectKeys,
        objects: list[dict[str, Any]],
        signatures: set[tuple[Any, ...]],
        below: _Level,
    ) -> None:
        columns = defaultdict(list)
        for key, value in chain.from_iterable(map(dict.items, objects)):
            columns[key].append(value)
        was_map = keys.map_types is not None
        undecided = keys.learn(objects, columns)
        if keys.map_types is not None and not was_map:
            kept = {_ITEMS, _ANY_KEY, *(f".{key}" for key in keys.named)}
            self._children = {step: one for step, one in self._children.items() if step in kept}
            self._layouts.clear()
            below.has_new_map = True
        below.is_undecided |= bool(undecided)
        folded = []
        for key, values in columns.items():
            # What lies below an undecided key is learned meanwhile, so that the waits overlap.
            if key in keys.named or key in undecided:
                below.add(self._child(f".{key}"), values)
            else:
                folded += values
        if folded:
            below.add(self._child(_ANY_KEY), folded)
        elif not undecided and len(signatures) <= _MAX_LAYOUTS:
            if len(self._layouts.keys() | signatures) > _MAX_LAYOUTS:
                self._layouts.clear()
            self._layouts |= {one: self._layout(one) for one in signatures - self._layouts.keys()}

    def _layout(self, signature: tuple[Any, ...]) -> _Layout:
        middle = len(signature) // 2
        pairs = list(zip(signature[:middle], signature[middle:], strict=True))
        return _Layout(
            frozenset(self._child(f".{key}").field(kind) for key, kind in pairs),
            frozenset(key for key, kind in pairs if kind in (dict, list)),
        )


class ResponseFields:
    def __init__(self) -> None:
        self._root = _Path("$")
        self._depth = MAX_DEPTH
        self._deepest_listed = 0
        self._latest: tuple[set[str], tuple[str, ...]] = set(), ()
        """Equal lists share their memory, and are sorted once."""
        self._shapes: deque[_Shape] = deque(maxlen=_MAX_SHAPES)
        self._walks, self._next_matcher_at = 0, _FIRST_MATCHER_AT

    def size(self) -> int:
        return self._root.size() + sum(2 * len(shape.fields) for shape in self._shapes)

    def forget_keys(self) -> None:
        self._root = _Path("$")
        self._shapes.clear()

    def of(self, body: bytes) -> tuple[str, ...] | None:
        for shape in self._shapes:
            if shape.matcher.matches(body):
                for keys in shape.objects:
                    keys.responses += 1
                return shape.fields
        try:
            document = _parse(body)
        except RecursionError:
            return None
        except ValueError:
            return INVALID
        return self._walk(document)

    def _walk(self, document: Any) -> tuple[str, ...] | None:
        level, objects = _Level(), []
        level.add(self._root, [document])
        fields, depth, is_undecided = level.fields, 0, False
        while level.nested and depth < self._depth:
            above, level = level, _Level()
            for path, values in above.nested:
                path.read(values, level)
                if level.has_new_map:
                    self._shapes.clear()
                if len(fields) + len(level.fields) > MAX_FIELDS:
                    self._cut_at(depth, is_sure=not is_undecided)
                    return None
            fields |= level.fields
            objects += level.objects
            is_undecided |= level.is_undecided
            depth += 1
        if is_undecided:
            return None
        self._deepest_listed = max(self._deepest_listed, depth)
        if fields != self._latest[0]:
            self._latest = fields, tuple(sorted(fields))
        self._walks += 1
        if self._walks >= self._next_matcher_at and not level.nested:
            self._next_matcher_at = self._walks + min(self._walks, _WALKS_BETWEEN_MATCHERS)
            # A matcher would hold a map's keys, and the next response has others.
            if not any(_ANY_KEY in field for field in fields):
                self._shapes.appendleft(_Shape(ShapeMatcher(document), self._latest[1], objects))
        return self._latest[1]

    def _cut_at(self, depth: int, *, is_sure: bool) -> None:
        """Stop at this depth from now on, unless that would drop fields which were listed."""
        # Undecided keys above may yet be folded, which would leave few fields.
        if is_sure and depth >= self._deepest_listed:
            self._depth = depth


def _parse(body: bytes) -> Any:
    with suppress(ValueError, msgspec.DecodeError):
        return _decode(body)
    # Clients also take a byte order mark, other encodings, huge numbers and half a surrogate pair.
    text = body.decode(json.detect_encoding(body), errors="replace")
    return json.loads(text, parse_int=float, parse_constant=_refuse)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
