"""The flags of `up` and `attach`, which hold until they are changed or the stack is detached."""

import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import msgspec

from meshsleuth.common.errors import UserError
from meshsleuth.platforms.config_copy import config_in
from meshsleuth.platforms.paths import RUN_FOLDER

FLAGS_FILE: Final = f"{RUN_FOLDER}/flags.json"


class Flags(msgspec.Struct, frozen=True):
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    config: str | None = None
    """An absolute path on the user's machine."""
    expose: bool = False
    workers: int = 1
    port: int = 0
    """0 is any free one."""

    def config_file(self, folder: Path) -> Path | None:
        return Path(self.config) if self.config else config_in(folder)


@dataclass(frozen=True)
class GivenFlags:
    """What one command line says. A flag that it does not mention is None, or empty."""

    only: Sequence[str] = ()
    skip: Sequence[str] = ()
    all_services: bool = False
    config: Path | None = None
    default_config: bool = False
    expose: bool | None = None
    workers: int | None = None
    port: int | None = None
    redis: str | None = None
    """The URL of an outside one. It holds a password, so it is not kept with the other flags."""
    pull_secret: str | None = None

    def __post_init__(self) -> None:
        if self.all_services and self.only:
            raise UserError("--all and --only contradict each other. Drop one.")
        if self.default_config and self.config:
            raise UserError("--default-config and --config contradict each other. Drop one.")
        if both := sorted(set(self.only) & set(self.skip)):
            raise UserError(f"--only and --skip both name {both[0]!r}. Drop one.")

    def check_services(self, project: str, services: Collection[str]) -> None:
        for flag, named in (("--only", self.only), ("--skip", self.skip)):
            if unknown := sorted(set(named) - set(services)):
                raise UserError(
                    f"{flag}: {project} has no service {unknown[0]!r}. "
                    f"It has: {', '.join(sorted(services))}."
                )

    def refuse(self, *names: str, reason: str) -> None:
        """For flags that a platform has no use for."""
        for name in names:
            if getattr(self, name) is not None:
                raise UserError(f"--{name.replace('_', '-')} {reason}.")

    def in_force(self, earlier: Flags, report: Callable[[str], None]) -> Flags:
        if reminder := self.reminder(earlier):
            report(reminder)
        flags = self.over(earlier)
        if flags.config and not self.config and not Path(flags.config).is_file():
            raise UserError(
                f"The earlier --config, {flags.config}, is gone. "
                "Name another, or pass --default-config."
            )
        return flags

    def over(self, earlier: Flags) -> Flags:
        only, skip = ((), ()) if self.all_services else (earlier.only, earlier.skip)
        config = None if self.default_config else earlier.config
        return Flags(
            only=tuple(sorted(set(self.only or only))),
            skip=tuple(sorted(set(self.skip or skip) - set(self.only))),
            config=str(self.config.absolute()) if self.config else config,
            expose=earlier.expose if self.expose is None else self.expose,
            workers=earlier.workers if self.workers is None else self.workers,
            port=earlier.port if self.port is None else self.port,
        )

    def reminder(self, earlier: Flags) -> str | None:
        """Name the earlier flags that hold although they were not given, and how to undo each."""
        now, alone = self.over(earlier), self.over(Flags())
        wording = {
            "only": (" ".join(f"--only {name}" for name in now.only), "--all"),
            "skip": (" ".join(f"--skip {name}" for name in now.skip), "--all"),
            "config": (f"--config {shlex.quote(now.config or '')}", "--default-config"),
            "expose": ("--expose", "--no-expose"),
            "workers": (f"--workers {now.workers}", "--workers 1"),
            "port": (f"--port {now.port}", "--port 0"),
        }
        kept = [wording[name] for name in wording if getattr(now, name) != getattr(alone, name)]
        if not kept:
            return None
        flags, undoing = (" ".join(dict.fromkeys(column)) for column in zip(*kept, strict=True))
        return f"Keeping the earlier {flags}. To undo that, pass {undoing}."
