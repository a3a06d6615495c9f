"""Say quickly whether a JSON body has exactly the paths and types of an earlier document.

A walk in Python would add a fifth to the cost of a request. So the document becomes a msgspec
type, and the decoder refuses all else. A type can allow a field that only some of an array's items
have, or a second type for it, but cannot demand it. Only such fields are looked for afterwards.
"""

import operator
from collections.abc import Callable
from functools import reduce
from itertools import chain
from typing import Annotated, Any

import msgspec

type _Column = Callable[[Any], list[Any]]
"""Takes a decoded body, and returns all its values at one path."""


class ShapeMatcher:
    def __init__(self, document: Any) -> None:
        self._demands: list[tuple[_Column, set[type]]] = []
        """Where the decoder leaves a choice: the types that must each occur there."""
        kind = self._type_of([document], lambda root: [root], is_always_there=True)
        self._decode = msgspec.json.Decoder(kind).decode

    def matches(self, body: bytes) -> bool:
        try:
            decoded = self._decode(body)
        except (ValueError, msgspec.DecodeError):
            return False
        return not self._demands or all(
            types.issubset(map(type, column(decoded))) for column, types in self._demands
        )

    def _type_of(self, values: list[Any], column: _Column, *, is_always_there: bool) -> Any:
        scalars = {float if type(value) is int else type(value) for value in values} - {dict, list}
        annotations: dict[type, Any] = {kind: kind for kind in scalars}
        if objects := [value for value in values if type(value) is dict]:
            struct = self._struct_of(objects, column)
            annotations[struct] = struct
        if arrays := [value for value in values if type(value) is list]:
            annotations[list] = self._list_of(arrays, column)
        if len(annotations) > 1 or not is_always_there:
            self._demands.append((column, {*annotations}))
        return reduce(operator.or_, annotations.values())

    def _struct_of(self, objects: list[dict[str, Any]], parents: _Column) -> type:
        names = {f"f{n}": key for n, key in enumerate(dict.fromkeys(chain.from_iterable(objects)))}
        fields: list[Any] = []
        for name, key in names.items():
            values = [one[key] for one in objects if key in one]
            is_required = len(values) == len(objects)
            kind = self._type_of(values, _fields(parents, name), is_always_there=is_required)
            fields.append((name, kind) if is_required else (name, kind, msgspec.UNSET))
        return msgspec.defstruct(
            "Object", fields, rename=names, kw_only=True, forbid_unknown_fields=True, gc=False
        )

    def _list_of(self, arrays: list[list[Any]], parents: _Column) -> Any:
        if not (items := [*chain.from_iterable(arrays)]):
            return Annotated[list[None], msgspec.Meta(max_length=0)]
        kind = self._type_of(items, _items(parents), is_always_there=all(arrays))
        return Annotated[list[kind], msgspec.Meta(min_length=int(all(arrays)))]  # type: ignore[valid-type]


def _fields(parents: _Column, name: str) -> _Column:
    return lambda root: [getattr(parent, name, msgspec.UNSET) for parent in parents(root)]


def _items(parents: _Column) -> _Column:
    return lambda root: [item for one in parents(root) if type(one) is list for item in one]
