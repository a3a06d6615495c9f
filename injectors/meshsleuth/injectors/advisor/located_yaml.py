"""YAML as lists, mappings and `Text`, so that every value can be cited.

The nodes are never constructed into objects. So any tag is harmless (`!vault`, `!reset`,
`!!python/object`), and a repeated key, which Ansible tolerates, is no error.
"""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import Node, ScalarNode, SequenceNode

from meshsleuth.common.files.yaml_mistakes import explain, invisible_indentation
from meshsleuth.injectors.advisor.files import HELM_ADVICE, read_text
from meshsleuth.injectors.advisor.findings import Findings, Place, Text, UnreadableError

type Value = Text | list[Value] | Mapping | None
type Mapping = dict[Text, Value]

MAX_VALUES = 200_000
"""After anchors are expanded."""
MAX_NESTING = 100
TOO_DEEP = f"values are nested over {MAX_NESTING} deep. Flatten them."

# The parser would take seconds to give up on these.
_OPEN_BRACKETS = re.compile(rf"(?:[\[{{] *){{{MAX_NESTING + 2}}}")
_HELM_SYNTAX = re.compile(r"\{\{(-| ?\.[A-Z]| include )")


class YamlFiles:
    """Parses each file once, however many plays include it."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._parsed: dict[Path, list[Value]] = {}

    def documents(self, path: Path) -> list[Value]:
        """A file that does not parse is noted as skipped, and has none."""
        if path not in self._parsed:
            self._parsed[path] = []
            try:
                self._parsed[path] = _parse(read_text(path), self._findings.name_of(path))
            except UnreadableError as error:
                self._findings.skip_file(path, error)
        return self._parsed[path]


def at(value: Value, *keys: str) -> Value:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None  # type: ignore[call-overload]
    return value


def text_at(value: Value, *keys: str) -> Text | None:
    found = at(value, *keys)
    return found if isinstance(found, Text) else None


def mapping(value: Value) -> Mapping:
    return value if isinstance(value, dict) else {}


def listed(value: Value) -> list[Value]:
    return value if isinstance(value, list) else [] if value is None else [value]


def texts(value: Value) -> Iterator[Text]:
    """The value itself, or those in its lists."""
    if isinstance(value, Text):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from texts(item)


def mappings_in(value: Value) -> Iterator[Mapping]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from mappings_in(child)


def _parse(content: str, file: str) -> list[Value]:
    if _OPEN_BRACKETS.search(content):
        raise UnreadableError(TOO_DEEP)
    if mistake := invisible_indentation(content):
        raise UnreadableError(mistake[1], mistake[0])
    converter = _Converter(file)
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(YAML(typ="safe", pure=True).compose_all(content))
        return [converter.convert(node) for node in nodes]
    except MarkedYAMLError as error:
        line, message = explain(content, error)
        if _HELM_SYNTAX.search(content):
            raise UnreadableError(HELM_ADVICE, line) from None
        raise UnreadableError(message, line) from None
    # ruamel asserts on a %YAML version that it does not know.
    except (YAMLError, ValueError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise UnreadableError(f"not valid YAML: {cause}. Remove that.") from None
    except RecursionError:
        raise UnreadableError(TOO_DEEP) from None


class _Converter:
    def __init__(self, file: str) -> None:
        self._file = file
        self._count = 0

    def convert(self, node: Node, depth: int = 0) -> Value:
        if depth > MAX_NESTING:
            raise UnreadableError(TOO_DEEP, node.start_mark.line + 1)
        self._count += 1
        if self._count > MAX_VALUES:
            raise UnreadableError(f"it expands to over {MAX_VALUES:,} values. Use fewer anchors.")
        if isinstance(node, ScalarNode):
            # A block's text starts below its '|' or '>'.
            line = node.start_mark.line + (2 if node.style in ("|", ">") else 1)
            is_null = node.tag == "tag:yaml.org,2002:null"
            return None if is_null else Text(node.value, Place(self._file, line))
        if isinstance(node, SequenceNode):
            return [self.convert(item, depth + 1) for item in node.value]
        merged: Mapping = {}
        own: Mapping = {}
        for key_node, value_node in node.value:
            key, value = self.convert(key_node, depth + 1), self.convert(value_node, depth + 1)
            if key == "<<":
                for base in listed(value):
                    merged = mapping(base) | merged
            elif isinstance(key, Text):
                own[key] = value
        return merged | own
