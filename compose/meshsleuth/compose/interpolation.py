"""Compose's variables: those of `.env` files, and `${NAME}` in a compose file's values."""

import io
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dotenv.parser import parse_stream

from meshsleuth.common.files.docker_variables import Expansion
from meshsleuth.common.files.text_files import NotTextError, read_text

_MAX_ENV_FILE_BYTES = 2**20
# Compose also takes `NAME: value`, and python-dotenv does not.
_COLON_FORM = re.compile(r"^([ \t]*(?:export[ \t]+)?[\w.-]+)[ \t]*:", re.MULTILINE)
_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")


class Interpolation(Expansion):
    """Unlike in a Dockerfile, quotes and backslashes are plain text, and `$$` is a dollar sign."""

    _QUOTES = ""
    _NAME = re.compile(r"[A-Za-z_]\w*")

    def __init__(self, text: str, variables: Mapping[str, str]) -> None:
        super().__init__(text, variables, escape="")

    def _variable(self) -> str:
        return self._take() if self._word.startswith("$", self._at) else super()._variable()

    def _required(self, name: str, operator: str) -> str:
        if operator == ":?" and self._variables.get(name) == "":
            self.unset.append(name)
        return self._value_of(name)

    def _value_of(self, name: str) -> str:
        if name not in self._variables:
            self.unset.append(name)
        return self._variables.get(name, "")


class EnvProblem(NamedTuple):
    file: Path
    line: int
    reason: str


@dataclass
class Variables:
    values: dict[str, str] = field(default_factory=dict)
    problems: list[EnvProblem] = field(default_factory=list)


def read_variables(env_files: Iterable[Path], outer: Mapping[str, str]) -> Variables:
    """`outer` holds the variables of the shell or of an including project, and wins."""
    found = Variables()
    for file in env_files:
        try:
            _read_env_file(file, outer, found)
        except NotTextError as error:
            found.problems.append(EnvProblem(file, 0, error.cause))
    found.values.update(outer)
    return found


def _read_env_file(file: Path, outer: Mapping[str, str], found: Variables) -> None:
    text = read_text(file, _MAX_ENV_FILE_BYTES, ascii_only=True)
    known = ChainMap(dict(outer), found.values)
    for name, value, (source, line), failed in parse_stream(
        io.StringIO(_COLON_FORM.sub(r"\1=", text))
    ):
        # A statement's source begins with the empty lines above it.
        line += source.removesuffix(source.lstrip()).count("\n")
        if failed:
            reason = "this line is not NAME=value. Check its quotes."
            found.problems.append(EnvProblem(file, line, reason))
        elif name and value is not None:
            try:
                is_literal = _SINGLE_QUOTED.match(source)
                found.values[name] = value if is_literal else Interpolation(value, known).value
            except ValueError as error:
                found.problems.append(EnvProblem(file, line, f"{error}. Correct that line."))
