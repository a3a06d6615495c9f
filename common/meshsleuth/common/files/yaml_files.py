"""Read users' YAML and JSON files, with errors that give the line."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from meshsleuth.common.errors import UserError
from meshsleuth.common.files.text_files import read_text
from meshsleuth.common.files.yaml_mistakes import (
    explain,
    invisible_character_near,
    invisible_indentation,
)
from meshsleuth.common.validation import Location, Problem, first_problem

MAX_FILE_BYTES = 20 * 2**20
MAX_VALUES = 2_000_000
"""After anchors are expanded, which can turn a small file into a huge document."""


def read_document(path: Path) -> Any:
    return parse_document(read_text(path, MAX_FILE_BYTES), path)


class _Constructor(SafeConstructor):
    def construct_scalar(self, node: Any) -> Any:
        # JSON escapes an emoji as two surrogates, which YAML would leave apart.
        text = super().construct_scalar(node)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def parse_document(text: str, path: Path | str, loader: str = "safe") -> Any:
    if mistake := invisible_indentation(text):
        raise UserError(f"{path}:{mistake[0]}: {mistake[1]}")
    yaml = YAML(typ=loader)
    if loader == "safe":
        yaml.Constructor = _Constructor
    try:
        document = yaml.load(text)
        _check_size(path, document)
    except MarkedYAMLError as error:
        line, message = explain(text, error)
        raise UserError(f"{path}{f':{line}' if line else ''}: {message}") from None
    except (YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{path}: not valid YAML: {cause}. Remove or quote that.") from None
    except RecursionError:
        raise UserError(f"{path}: values are nested too deeply. Flatten them.") from None
    return document


def read_model[Model: BaseModel](path: Path, model: type[Model], context: object) -> Model:
    text = read_text(path, MAX_FILE_BYTES)
    document = parse_document(text, path)
    try:
        return model.model_validate({} if document is None else document, context=context)
    except ValidationError as error:
        raise UserError(with_line(first_problem(error, model), text, path)) from None


def with_line(problem: Problem, text: str, path: Path | str) -> str:
    line = _line_of(parse_document(text, path, "rt"), problem.location)
    invisible = invisible_character_near(text, line)
    hint = f" Line {invisible[0]} has {invisible[1]}." if invisible else ""
    return f"{path}:{line}: {problem}{hint}"


def _check_size(path: Path | str, document: Any) -> None:
    pending, seen = [document], 0
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list):
            seen += len(node)
            pending.extend(node.values() if isinstance(node, dict) else node)
        if seen > MAX_VALUES:
            raise UserError(f"{path}: it expands to over {MAX_VALUES:,} values. Use fewer anchors.")


def _line_of(node: Any, location: Location) -> int:
    line = 0
    for step in location:
        try:
            line = node.lc.data[step][0]
            node = node[step]
        except (AttributeError, KeyError, TypeError):
            break
    return line + 1
