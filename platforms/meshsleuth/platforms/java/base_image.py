"""Build the augmented twin of an image."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from docker import APIClient
from docker.errors import APIError

from meshsleuth.common.errors import UserError
from meshsleuth.common.files.dockerfiles import split_instructions
from meshsleuth.platforms.engine.image import BuildError, build, has_image
from meshsleuth.platforms.java.jvm import Jvm, JvmError, find_jvm, scratch_container
from meshsleuth.platforms.java.recipes import Recipe
from meshsleuth.platforms.java.references import Reference

_OLDEST_RELEASE = 8


@dataclass(frozen=True)
class Augmented:
    image: str
    added_bytes: int
    jvm: Jvm | None


@dataclass(frozen=True)
class Augmenter:
    api: APIClient
    agent: bytes
    report: Callable[[str], None]
    if_no_jvm: str | None
    """The advice for an image with no JVM. With None, the JVM is not looked for."""

    def augment(self, base: Reference, platform: str | None, recipe: Recipe) -> Augmented:
        original = self._fetch(base, platform)
        name = base.augmented(platform)
        self.report(f"Building {name}.")
        built = self._build(base, "\n".join(self._dockerfile(original, recipe)), platform)
        try:
            jvm = self._working_jvm(base, built) if self.if_no_jvm else None
        except UserError:
            if not self.api.inspect_image(built)["RepoTags"]:
                with suppress(APIError):
                    self.api.remove_image(built, noprune=True)
            raise
        # Named only now, so that nobody builds on an image whose JVM no longer starts.
        repository, _, tag = name.rpartition(":")
        self.api.tag(built, repository, tag)
        return Augmented(name, self.api.inspect_image(built)["Size"] - original["Size"], jvm)

    def _fetch(self, base: Reference, platform: str | None) -> dict[str, Any]:
        if not self._is_here(base, platform):
            self.report(f"Pulling {base}.")
            version = base.digest or base.tag
            try:
                pull = self.api.pull(
                    base.repository, version, stream=True, decode=True, platform=platform
                )
                problem = next((message["error"] for message in pull if "error" in message), None)
            except APIError as error:
                problem = error.explanation
            if problem:
                raise UserError(
                    f"Cannot pull {base}: {problem}. Check the name and `docker login`, "
                    "or build that image first."
                )
        return dict(self.api.inspect_image(str(base)))

    def _is_here(self, base: Reference, platform: str | None) -> bool:
        if not has_image(self.api, str(base)):
            return False
        architecture = self.api.inspect_image(str(base))["Architecture"]
        return not platform or architecture in platform.split("/")

    def _dockerfile(self, original: Mapping[str, Any], recipe: Recipe) -> Iterator[str]:
        config = original.get("Config") or {}
        triggers = config.get("OnBuild") or ()
        yield from self._without_triggers(original) if triggers else [f"FROM {original['Id']}"]
        yield recipe.instructions
        if any(step.keyword == "USER" for step in split_instructions(recipe.instructions)):
            yield f"USER {config.get('User') or 0}"
        yield from (f"ONBUILD {trigger}" for trigger in triggers)

    def _without_triggers(self, original: Mapping[str, Any]) -> Iterator[str]:
        """ONBUILD is meant for the user's build, but ours would fire it. A commit drops it."""
        config = original["Config"]
        # The engine makes no container without a command.
        stand_in = None if config.get("Cmd") or config.get("Entrypoint") else ["-"]
        with scratch_container(self.api, original["Id"], command=stand_in) as container:
            yield f"FROM {self.api.commit(container)['Id']}"
        if stand_in:
            yield "CMD []"
        if shell := config.get("Shell"):
            yield f"SHELL {json.dumps(shell)}"

    def _build(self, base: Reference, dockerfile: str, platform: str | None) -> str:
        files = {"Dockerfile": dockerfile.encode(), "agent.jar": self.agent}
        try:
            return build(self.api, files, platform=platform)
        except BuildError as error:
            raise UserError(
                f"Cannot augment {base}: {error}\n"
                "Give it a recipe that builds, with `meshsleuth augment --recipes DIR`."
            ) from None

    def _working_jvm(self, base: Reference, built: str) -> Jvm:
        try:
            jvm = find_jvm(self.api, built)
        except JvmError as error:
            raise UserError(
                f"The JVM of {base} does not start with the agent: {error}. It must run on this "
                "machine, and a runtime from jlink needs the module java.instrument."
            ) from None
        if jvm is None:
            raise UserError(f"{base} has no JVM: it holds no bin/java. {self.if_no_jvm}")
        if jvm.release < _OLDEST_RELEASE:
            raise UserError(
                f"{base} has Java {jvm.release}. Use a base with Java {_OLDEST_RELEASE} or later."
            )
        return jvm
