"""`up --augment`: swap a service's image for its augmented twin, in a compose file of our own.

A service with `build:` is built by Compose as always, and its finished image is augmented. So every
kind of build works, and so does a JVM that the Dockerfile installs.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from docker import APIClient

from meshsleuth.common.api_token import state_folder
from meshsleuth.common.errors import UserError
from meshsleuth.compose.compose_command import FILE_NAMES, Compose, split_arguments
from meshsleuth.platforms.engine.image import has_image
from meshsleuth.platforms.java.base_image import Augmenter
from meshsleuth.platforms.java.recipes import (
    AGENT_OPTION,
    OPTION_VARIABLES,
    find_recipe,
    read_agent,
)
from meshsleuth.platforms.java.references import Reference


class _Stack(Compose):
    def build(self, name: str, services: Sequence[str]) -> None:
        self._run([*([] if self._project else ["-p", name]), "build", *services])

    def built_image(self, name: str, service: str) -> str:
        return f"{name}{'_' if self._program.is_legacy else '-'}{service}".lower()

    def default_files(self) -> list[Path]:
        """Find the files as Compose does. It stops looking once we add one with -f."""
        if listed := self.variable("COMPOSE_FILE"):
            return list(map(Path, listed.split(self.variable("COMPOSE_PATH_SEPARATOR") or ":")))
        main = [self.folder / name for name in FILE_NAMES]
        overrides = [file.with_suffix(f".override{file.suffix}") for file in main]
        return [file for kind in (main, overrides) for file in [*filter(Path.is_file, kind)][:1]]


def augment_services(
    api: APIClient,
    report: Callable[[str], None],
    chosen: Sequence[str],
    *,
    files: Sequence[Path],
    project: str | None,
    arguments: Sequence[str],
    recipes: Path | None,
    agent: Path | None,
) -> tuple[list[Path], list[str]]:
    """Return the files and the arguments with which `up` starts these services augmented."""
    if re.search(r"(?:^| )--pull[= ]always\b", " ".join(arguments)):
        raise UserError("--augment: its images are local. Pull first, and drop `--pull always`.")
    augmenter = Augmenter(api, read_agent(agent), report, "Leave that service out of --augment.")
    flags, _ = split_arguments(arguments)
    stack = _Stack(files, project, flags)
    model = stack.model()
    name, services = model["name"], model.get("services") or {}
    if unknown := [service for service in chosen if service not in services]:
        raise UserError(
            f"--augment: {name} has no service {unknown[0]!r}. It has: {', '.join(services)}."
        )
    if not files:
        files = stack.default_files()
        if not files or Compose(files, project, flags).model() != model:
            raise UserError("--augment: cannot tell which files Compose reads. Name them with -f.")
    # Left to `up`, this would build the plain image under the augmented one's name.
    if rebuilt := "--build" in arguments:
        stack.build(name, ())
    overrides = {}
    for service in dict.fromkeys(chosen):
        settings = services[service]
        image = settings.get("image") or stack.built_image(name, service)
        stale = settings.get("pull_policy") == "build" or not has_image(api, image)
        if "build" in settings and stale and not rebuilt and "--no-build" not in arguments:
            stack.build(name, [service])
        try:
            base = Reference.parse(image)
        except ValueError as error:
            raise UserError(f"--augment {service}: {error}. Correct its `image:`.") from None
        if not base.is_ours:
            recipe = find_recipe(base, recipes)
            image = augmenter.augment(base, settings.get("platform"), recipe).image
        overrides[service] = _override(settings, image)
    return [*files, _store(name, overrides)], [word for word in arguments if word != "--build"]


def _override(settings: Mapping[str, Any], image: str) -> dict[str, Any]:
    override: dict[str, Any] = {"image": image}
    if "pull_policy" in settings:
        override["pull_policy"] = "never"
    environment = settings.get("environment") or {}
    # Only a service that sets both has lost the agent.
    if all(variable in environment for variable in OPTION_VARIABLES):
        variable = OPTION_VARIABLES[-1]
        own = "" if environment[variable] == "null" else environment[variable]
        override["environment"] = {variable: f"{own} {AGENT_OPTION}".strip()}
    return override


def _store(project: str, overrides: Mapping[str, Any]) -> Path:
    """The file stays, because the containers' labels name it and `down` reads it again."""
    file = state_folder().absolute() / "augmented" / f"{project}.yaml"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600)
        file.write_text(json.dumps({"services": overrides}, indent=2, ensure_ascii=False), "utf-8")
    except OSError as error:
        raise UserError(
            f"Cannot write {file}: {error.strerror}. Set XDG_STATE_HOME to a folder of yours."
        ) from None
    return file
