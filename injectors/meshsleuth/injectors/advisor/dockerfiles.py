"""Dockerfiles: the images, packages and commands of every stage."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from meshsleuth.common.files.docker_variables import Expansion
from meshsleuth.common.files.dockerfiles import Instruction, split_instructions
from meshsleuth.injectors.advisor.files import read_text
from meshsleuth.injectors.advisor.findings import Findings, Place, Text, UnreadableError
from meshsleuth.injectors.advisor.shell import read_command, read_script

_VARIABLE = re.compile(r"\$\{[^${}]*\}|\$\w+")
_MAX_VALUE_LENGTH = 1_000
_INSTRUCTION = re.compile(r"\s*(\w+)[ \t]*(.*)", re.DOTALL)


class Build(NamedTuple):
    dockerfile: Path
    arguments: Mapping[str, str]


def read_dockerfile(build: Build, findings: Findings) -> None:
    file = findings.name_of(build.dockerfile)
    try:
        instructions = list(_instructions(read_text(build.dockerfile), Place(file, 1)))
        if not any(instruction.keyword == "FROM" for instruction, _ in instructions):
            raise UnreadableError("a Dockerfile needs a FROM instruction. Add one.")
    except UnreadableError as error:
        findings.skip_file(build.dockerfile, error)
        return
    findings.read.add(file)
    _read_instructions(instructions, build.arguments, findings)


def read_inline_dockerfile(text: Text, arguments: Mapping[str, str], findings: Findings) -> None:
    _read_instructions(_instructions(text, text.place), arguments, findings)


def _read_instructions(
    instructions: Iterable[tuple[Instruction, Text]],
    arguments: Mapping[str, str],
    findings: Findings,
) -> None:
    variables: dict[str, str] = {}
    stages: set[str] = set()
    for instruction, written in instructions:
        keyword, body = instruction.keyword, Text(_expand(written, variables), written.place)
        if keyword in ("ARG", "ENV"):
            for name, value in instruction.definitions():
                if keyword == "ARG" and name in arguments:
                    variables[name] = arguments[name]
                elif value is not None:
                    variables[name] = _expand(value, variables).strip("\"'")[:_MAX_VALUE_LENGTH]
        elif keyword == "FROM":
            findings.add("formats", "dockerfile", body.place)
            words = [word for word in body.split() if not word.startswith(("--", "\\"))]
            if words and words[0].lower() not in stages:
                findings.add_image(words[0].strip("\"'"), body.place)
            stages.update(word.lower() for word in words[2:])
        elif keyword in ("RUN", "CMD", "ENTRYPOINT"):
            _read_run(body, findings)


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """Fill in the variables that Docker would know. The others stay, for the shell."""

    def value_of(found: re.Match[str]) -> str:
        try:
            expanded = Expansion(found[0], variables, escape="")
        except ValueError:
            return found[0]
        return expanded.value if all(name in variables for name in expanded.unset) else found[0]

    return _VARIABLE.sub(value_of, text)


def _read_run(body: Text, findings: Findings) -> None:
    try:
        words = json.loads(body.replace("\\\n", ""))
    except (ValueError, RecursionError):
        words = None
    if isinstance(words, list):
        read_command([Text(str(word), body.place) for word in words], findings)
    else:
        read_script(body, findings)


def _instructions(content: str, start: Place) -> Iterator[tuple[Instruction, Text]]:
    """An instruction keeps its line breaks, so that each word can be cited at its own line."""
    for instruction in split_instructions(content):
        continued = "\\\n".join(line.text for line in instruction.lines)
        if found := _INSTRUCTION.match("\n".join([continued, *instruction.heredoc_lines])):
            place = Place(start.file, start.line + instruction.number - 1)
            yield instruction, Text(found[2], place)
