"""Find the outside image that a Dockerfile's result rests on, and change that one word."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from meshsleuth.common.errors import UserError
from meshsleuth.common.files import text_files
from meshsleuth.common.files.docker_variables import Expansion
from meshsleuth.common.files.dockerfiles import Instruction, escape_character, split_instructions
from meshsleuth.platforms.java.references import Reference

_KEYWORD = re.compile(
    "ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL|MAINTAINER|ONBUILD|RUN|SHELL"
    "|STOPSIGNAL|USER|VOLUME|WORKDIR"
)
_PLATFORM = re.compile(r"\w+(?:/[\w.]+){0,2}", re.ASCII)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm/v7"}


@dataclass(frozen=True)
class Rewrite:
    base: Reference
    platform: str | None
    line: int
    content: bytes

    @property
    def image(self) -> str:
        return self.base.augmented(self.platform)


@dataclass(frozen=True)
class _Stage:
    line: int
    image: Expansion
    platform: str | None
    start: int
    end: int


class _LineError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def rewrite(
    file: str,
    original: bytes,
    build_args: Mapping[str, str],
    target: str | None = None,
    platform: str | None = None,
) -> Rewrite:
    text_files.refuse_utf16(original, file, "Docker")
    if b"\r" in original.strip() and b"\n" not in original:
        raise UserError(f"{file} ends its lines with CR alone. Save it with LF or CRLF.")
    if platform and not _PLATFORM.fullmatch(platform):
        raise UserError(f"--platform: {platform!r} is no platform. Write one like linux/arm64.")
    content = text_files.decode_exactly(original, file)
    byte_order_mark = original.removesuffix(text_files.encode(content))
    try:
        stage = _choose(file, list(_stages(content, build_args, platform)), target)
        base = _outside_image(stage)
    except _LineError as error:
        raise UserError(f"{file}, {error}") from None
    platform = stage.platform or platform
    changed = content[: stage.start] + base.augmented(platform) + content[stage.end :]
    return Rewrite(base, platform, stage.line, byte_order_mark + text_files.encode(changed))


def _choose(file: str, stages: list[tuple[str, _Stage]], target: str | None) -> _Stage:
    if not stages:
        raise UserError(f"{file} has no FROM instruction. Check that it is a Dockerfile.")
    if not target:
        return stages[-1][1]
    if found := dict(stages).get(target.lower()):
        return found
    known = ", ".join(name for name, _ in stages if name) or "none"
    raise UserError(f"--target: {file} has no stage {target!r}. Its named stages: {known}.")


def _stages(
    content: str, build_args: Mapping[str, str], platform: str | None
) -> Iterator[tuple[str, _Stage]]:
    """Yield each stage's name, with the stage in which its ancestry begins."""
    escape = escape_character(content)
    variables = {k: build_args.get(k, v) for k, v in _platform_variables(platform).items()}
    roots: dict[str, _Stage] = {}
    for instruction in split_instructions(content):
        try:
            _check(instruction, in_stage=bool(roots))
            if instruction.keyword == "FROM":
                name, stage = _read_from(instruction, variables, escape)
                parent = stage.image.value.lower()
                roots[name] = roots.get(parent, stage) if parent else stage
                yield name, roots[name]
            elif not roots:
                # Only an ARG above the first FROM reaches any FROM.
                for name, default in instruction.definitions():
                    if name in build_args:
                        variables[name] = build_args[name]
                    elif default is not None:
                        variables[name] = Expansion(default, variables, escape).value
        except ValueError as error:
            raise _LineError(instruction.number, f"{error}. Correct that line.") from None


def _check(instruction: Instruction, *, in_stage: bool) -> None:
    keyword = instruction.keyword
    if not _KEYWORD.fullmatch(keyword):
        raise ValueError(f"{keyword[:40]!r} is not a Dockerfile instruction")
    if not in_stage and keyword not in ("ARG", "FROM"):
        raise ValueError(f"{keyword} cannot come before the first FROM")
    if instruction.unclosed_heredoc:
        raise ValueError(f"no line {instruction.unclosed_heredoc} ends its heredoc")


def _read_from(
    instruction: Instruction, variables: Mapping[str, str], escape: str
) -> tuple[str, _Stage]:
    words = list(re.finditer(r"\S+", instruction.text))[1:]
    platform = None
    if words and words[0][0].startswith("--platform="):
        platform = Expansion(words.pop(0)[0].partition("=")[2], variables, escape).value
        if platform and not _PLATFORM.fullmatch(platform):
            raise ValueError(f"{platform!r} is no platform, such as linux/arm64")
    if len(words) != 1 and not (len(words) == 3 and words[1][0].upper() == "AS"):
        raise ValueError("expected FROM [--platform=PLATFORM] IMAGE [AS NAME]")
    image = words[0]
    start, last = instruction.offset_of(image.start()), instruction.offset_of(image.end() - 1)
    expanded = Expansion(image[0], variables, escape)
    name = words[2][0].lower() if words[1:] else ""
    return name, _Stage(instruction.number, expanded, platform, start, last + 1)


def _outside_image(stage: _Stage) -> Reference:
    if stage.image.value == "scratch":
        raise _LineError(
            stage.line,
            "FROM scratch has no JVM, and no base to augment. "
            "Name another stage with --target, or use `meshsleuth up --augment SERVICE`.",
        )
    try:
        base = Reference.parse(stage.image.value)
    except ValueError as error:
        fix = "Correct that line."
        if unset := stage.image.unset:
            fix = f"Pass --build-arg {unset[0]}=VALUE, for an ARG above the first FROM."
        raise _LineError(stage.line, f"{error}. {fix}") from None
    if base.is_ours:
        raise _LineError(stage.line, f"{base} is augmented already. Give the original Dockerfile.")
    return base


def _platform_variables(platform: str | None) -> dict[str, str]:
    machine = os.uname().machine
    native = f"linux/{_ARCHITECTURES.get(machine, machine)}"
    variables = {}
    for role, value in (("BUILD", native), ("TARGET", platform or native)):
        parts = [value, *value.split("/"), "", ""]
        for name, part in zip(("PLATFORM", "OS", "ARCH", "VARIANT"), parts, strict=False):
            variables[role + name] = part
    return variables
