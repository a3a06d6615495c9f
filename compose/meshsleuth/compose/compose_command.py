"""Run the user's own Compose, version 1.29 or later."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML

from meshsleuth.common.errors import UserError
from meshsleuth.compose.interpolation import read_variables
from meshsleuth.compose.project import COMPOSE_PROJECT

VARIABLE = "MESHSLEUTH_COMPOSE"
FILE_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
"""In the order in which Compose looks for them."""
_GLOBAL_OPTIONS = (
    *("--profile", "--env-file", "--project-directory"),
    *("--ansi", "--log-level", "--parallel", "--progress"),
)
_GLOBAL_SWITCHES = ("--all-resources", "--compatibility", "--no-ansi", "--verbose")
_NOT_IN_LEGACY = ("--all-resources", "--parallel", "--progress")
_FOREGROUND_FLAGS = (
    *("-w", "--watch", "--menu", "--attach", "--attach-dependencies"),
    *("--abort-on-container-exit", "--abort-on-container-failure", "--exit-code-from"),
)
_REFUSALS = {
    **dict.fromkeys(
        _FOREGROUND_FLAGS,
        "it keeps Compose in the foreground, and `meshsleuth up` returns once the stack runs. "
        "Leave it out, and then run `docker compose up` with it: new containers get sidecars too",
    ),
    **dict.fromkeys(
        ("-f", "--file"), "meshsleuth must know the files too. Give `up` its -f before the `--`"
    ),
    **dict.fromkeys(
        ("-p", "--project-name"), "meshsleuth must know the name too. Put --project before the `--`"
    ),
    **dict.fromkeys(
        ("-H", "--host", "-c", "--context"),
        "meshsleuth must use the same engine. Set DOCKER_HOST or DOCKER_CONTEXT",
    ),
    "--dry-run": "meshsleuth's own part would be no dry run. Run Compose by itself for that",
}


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    version: str

    @classmethod
    def find(cls) -> Self:
        chosen = shlex.split(os.environ.get(VARIABLE, ""))
        for command in [chosen] if chosen else [["docker", "compose"], ["docker-compose"]]:
            if shutil.which(command[0]):
                asked = subprocess.run(
                    [*command, "version", "--short"], capture_output=True, text=True
                )
                if asked.returncode == 0:
                    return cls(tuple(command), asked.stdout.strip())
        raise UserError(
            f"Found no working {shlex.join(chosen) or '`docker compose` or `docker-compose`'}. "
            f"Install Compose, or set {VARIABLE} to its command."
        )

    @property
    def is_legacy(self) -> bool:
        return self.version.startswith("1.")


def has_compose_file(folder: Path) -> bool:
    return "COMPOSE_FILE" in os.environ or any((folder / name).exists() for name in FILE_NAMES)


def folder_of(labels: Mapping[str, str]) -> Path:
    """Return a project's folder, from the labels of one of its containers."""
    return Path(labels.get(f"{COMPOSE_PROJECT}.working_dir", "."))


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate the flags that Compose wants before its command from those that it wants after."""
    before: list[str] = []
    after: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        flag = argument.partition("=")[0]
        if flag in _REFUSALS and argument != f"{flag}=false":
            raise UserError(f"Cannot pass {flag} on to Compose: {_REFUSALS[flag]}.")
        if argument in _GLOBAL_OPTIONS:
            before += [argument, next(remaining, "")]
        elif flag in (*_GLOBAL_OPTIONS, *_GLOBAL_SWITCHES):
            before.append(argument)
        elif argument not in ("-d", "--detach"):
            after.append(argument)
    return before, after


class Compose:
    def __init__(
        self, files: Sequence[Path], project: str | None, flags: Sequence[str] = ()
    ) -> None:
        self._program = Program.find()
        for flag in (word.partition("=")[0] for word in flags):
            if self._program.is_legacy and flag in _NOT_IN_LEGACY:
                raise UserError(
                    f"Compose {self._program.version} has no {flag}. Leave it out, or upgrade."
                )
        self._files = files
        self._project = project
        self._command = [*self._program.command, *flags]
        self._command += [part for file in files for part in ("-f", str(file))]
        self._command += ["-p", project] if project else []

    @classmethod
    def of_running(cls, project: str, labels: Mapping[str, str], flags: Sequence[str]) -> Self:
        """Find a project's files from the labels of one of its containers."""
        folder = folder_of(labels)

        def locate(name: str) -> Path:
            # Compose 1 records a path as it was typed, from a folder that it does not record.
            places = [base / name for base in (folder, *folder.parents)] + [
                folder / Path(name).name
            ]
            return next((place for place in places if place.is_file()), places[0])

        def listed(label: str) -> list[Path]:
            return [
                locate(name)
                for name in labels.get(f"{COMPOSE_PROJECT}.{label}", "").split(",")
                if name
            ]

        recorded = [f"--env-file={file}" for file in listed("environment_file")]
        recorded.append(f"--project-directory={folder}")
        return cls(listed("config_files"), project, [*recorded, *flags])

    @property
    def folder(self) -> Path:
        if self._files:
            return self._files[0].absolute().parent
        return next(filter(has_compose_file, (Path.cwd(), *Path.cwd().parents)), Path.cwd())

    def model(self) -> dict[str, Any]:
        """Return the project as Compose resolves it, or fail with Compose's own message."""
        done = subprocess.run(
            [*self._command, "config"], capture_output=True, stdin=subprocess.DEVNULL
        )
        if done.returncode:
            raise UserError(f"Compose says: {done.stderr.decode(errors='replace').strip()}")
        model: dict[str, Any] = YAML(typ="base").load(done.stdout)
        model.setdefault("name", self._legacy_name())
        return model

    def variable(self, name: str) -> str:
        """Read one of Compose's own settings, from the environment or else from `.env`."""
        dotenv = self.folder / ".env"
        variables = read_variables([dotenv] if dotenv.is_file() else [], os.environ)
        return variables.values.get(name, "")

    def _legacy_name(self) -> str:
        """Compose 1 does not print the project's name, so follow its rule."""
        given = self._project or self.variable("COMPOSE_PROJECT_NAME")
        return re.sub(r"[^-_a-z0-9]", "", (given or self.folder.name).lower()) or "default"

    def up(self, name: str, arguments: Sequence[str]) -> None:
        self._run([*([] if self._project else ["-p", name]), "up", "-d", *arguments])

    def down(self, arguments: Sequence[str]) -> None:
        # Compose 1 takes down every profile by itself.
        self._run([*([] if self._program.is_legacy else ["--profile=*"]), "down", *arguments])

    def _run(self, arguments: Sequence[str]) -> None:
        done = subprocess.run([*self._command, *arguments], stdout=sys.stderr)
        if done.returncode:
            raise UserError(f"Compose failed with status {done.returncode}. Its message is above.")
