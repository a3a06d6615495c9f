"""Tell the fields of the objects at one path from the keys of a map, which are users' data.

A key is folded to `*` if it is spelled like a value. All other keys wait until they have come in
three responses, and meanwhile the objects may prove to be maps in one of two ways:

- many keys with unusual names hold values of one type, as in `{"ann": 3, "bob": 5, ...}`;
- one response after another brings keys that were never seen.

A map may have fields beside its keys, such as `total`. These keep their names.
"""

from collections import Counter, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from meshsleuth.sidecar.recording.fields.key_spelling import is_usual_name, is_value

TYPE_NAMES: Final[dict[type, str]] = {
    dict: "object",
    list: "array",
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    type(None): "null",
}
MAX_KEYS: Final = 300
"""At one path. With more, its objects are maps."""
_SIGHTINGS = 3
_SIGHTINGS_IN_DOUBT = 8
"""For an unusual name that comes and goes, as those of a few busy users would."""
_RECENT_RESPONSES = 24
"""New keys count as a change for this long, so that renames in several deploys do not add up."""
_MANY_KEYS = {"string": 16, "boolean": 16, "number": 8, "array": 6, "object": 4}
"""A judgement: an address or a set of flags has many fields of one type, and few records do."""
_CHANGES_ALONE, _CHANGES_BESIDE_FIELDS, _CHANGES_OF_ANY_KIND = 2, 4, 12
"""How many recent responses must have brought new keys. Optional fields bring some too."""

type Columns = Mapping[str, Sequence[Any]]
"""The values that each key has in one response's objects."""


@dataclass(slots=True)
class _Sightings:
    type: str
    count: int = 0
    in_a_row: int = 0
    last_response: int = 0


class ObjectKeys:
    def __init__(self, *, expects_map: bool) -> None:
        self.responses = 0
        """The caller counts each one, also if its keys are all named and it skips `learn`."""
        self.named: set[str] = set()
        self.map_types: set[str] | None = None
        """The types of the values, once these objects are known to be maps."""
        self._expects_map = expects_map
        self._seen: dict[str, _Sightings] = {}
        self._constant: set[str] | None = None
        """The keys that every object has had."""
        self._changes: deque[int] = deque(maxlen=_CHANGES_OF_ANY_KIND)
        self._has_fields = False

    def __len__(self) -> int:
        return len(self._seen)

    def learn(self, objects: Sequence[Mapping[str, Any]], columns: Columns) -> set[str]:
        """Take in one response. Return the keys that are neither named nor folded yet."""
        if self.map_types is None:
            undecided = self._learn_record(objects, columns)
            if self.map_types is None:
                return undecided
        return self._learn_map(columns, self.map_types)

    def _learn_record(self, objects: Sequence[Mapping[str, Any]], columns: Columns) -> set[str]:
        if len(columns) > MAX_KEYS:
            self._become_map(_types_of(columns), self.named)
            return set()
        unnamed = {key: columns[key] for key in columns.keys() - self.named if not is_value(key)}
        if self._constant is None:
            self._constant = {*unnamed} if columns else None
        elif unnamed.keys() - self._seen.keys():
            self._changes.append(self.responses)
        for one in filter(None, objects if self._constant else ()):
            self._constant = one.keys() & (self._constant or ())
        for key, values in unnamed.items():
            self._note(key, values)
        if uniform := self._uniform_type(unnamed):
            others = {key for key, seen in self._seen.items() if seen.type != uniform}
            self._become_map({uniform}, others | self.named)
        elif unnamed and (changing := self._changing_types()):
            self._become_map(changing, self._constant or ())
        else:
            self.named.update(filter(self._has_proved_a_field, unnamed))
        return unnamed.keys() - self.named

    def _note(self, key: str, values: Sequence[Any]) -> _Sightings:
        seen = self._seen.get(key) or self._seen.setdefault(key, _Sightings(_type_of(values)))
        if seen.last_response != self.responses:
            seen.count += 1
            seen.in_a_row = seen.in_a_row + 1 if seen.last_response == self.responses - 1 else 1
            seen.last_response = self.responses
        return seen

    def _has_proved_a_field(self, key: str) -> bool:
        seen = self._seen[key]
        is_in_doubt = not (self._constant or is_usual_name(key))
        needed = _SIGHTINGS_IN_DOUBT if is_in_doubt else _SIGHTINGS
        return seen.in_a_row >= _SIGHTINGS or seen.count >= needed

    def _uniform_type(self, unnamed: Columns) -> str | None:
        types = Counter(self._seen[key].type for key in unnamed)
        del types["null"]
        if not types:
            return None
        kind, count = types.most_common(1)[0]
        keys = [key for key in unnamed if self._seen[key].type == kind]
        if kind == "object" and count < _MANY_KEYS["number"]:
            layouts = {frozenset(v) for key in keys for v in unnamed[key] if type(v) is dict}
            count = count if len(layouts) == 1 else 1
        is_many = count >= (1 if self._expects_map else _MANY_KEYS[kind])
        others = types.total() - len(keys) + len(self.named)
        is_uniform = others <= (2 if count >= _MANY_KEYS[kind] else 0)
        return kind if is_many and is_uniform and _usual_share(keys) < 1 / 4 else None

    def _changing_types(self) -> set[str] | None:
        changes = sum(at > self.responses - _RECENT_RESPONSES for at in self._changes)
        if changes < _CHANGES_ALONE and len(self._seen) <= MAX_KEYS:
            return None
        varying = self._seen.keys() - (self._constant or ())
        types = {self._seen[key].type for key in varying} - {"null"} or {"null"}
        if changes >= _CHANGES_OF_ANY_KIND or len(self._seen) > MAX_KEYS:
            return types
        needed = _CHANGES_BESIDE_FIELDS if self._constant else _CHANGES_ALONE
        is_map = changes >= needed and len(types) == 1 and _usual_share(varying) < 1 / 2
        return types if is_map else None

    def _become_map(self, types: set[str], fixed: Collection[str]) -> None:
        """`fixed` are the keys that have behaved like fields. A busy user's name does so too."""
        self.map_types = types | {"null"}
        self._has_fields = any(
            is_usual_name(key) or self._seen[key].type not in self.map_types for key in fixed
        )
        # Beside real fields, a key that was there through a long calm is one of them.
        is_settled = self._has_fields and self.responses > _RECENT_RESPONSES
        self.named = {
            key
            for key in self.named
            if self._may_be_field(key, self._seen[key].type) or (is_settled and key in fixed)
        }

    def _may_be_field(self, key: str, kind: str) -> bool:
        differs = kind not in (self.map_types or ())
        return (differs or (self._has_fields and is_usual_name(key))) and not is_value(key)

    def _learn_map(self, columns: Columns, types: set[str]) -> set[str]:
        self._seen = {
            key: seen
            for key, seen in self._seen.items()
            if key in self.named or seen.last_response >= self.responses - 1
        }
        if not self._has_fields and _types_of(columns) <= types:
            return set()
        waiting = set()
        for key in columns.keys() - self.named:
            if len(self._seen) < 2 * MAX_KEYS and self._may_be_field(key, _type_of(columns[key])):
                if self._note(key, columns[key]).in_a_row >= _SIGHTINGS:
                    self.named.add(key)
                waiting.add(key)
        # At first, a field that waits may be one that another sidecar has long been reporting.
        return waiting - self.named if self.responses < _SIGHTINGS else set()


def _type_of(values: Sequence[Any]) -> str:
    return TYPE_NAMES[type(next((value for value in values if value is not None), None))]


def _types_of(columns: Columns) -> set[str]:
    return {TYPE_NAMES[type(values[0])] for values in columns.values()}


def _usual_share(keys: Collection[str]) -> float:
    return sum(map(is_usual_name, keys)) / max(1, len(keys))
