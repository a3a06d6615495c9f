"""`meshsleuth augment`."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from meshsleuth.cli.options import Json
from meshsleuth.cli.output import terminal
from meshsleuth.common.errors import UserError

Recipes = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Holds IMAGE/TAG.recipe or IMAGE.recipe.")
]
Agent = Annotated[Path | None, typer.Option(metavar="JAR", help="Use this jar as the agent.")]


def augment(
    dockerfile: Path,
    written: Annotated[
        Path | None, typer.Option("-o", "--output", help="By default, DOCKERFILE.augmented.")
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check that injection works on the new base.")
    ] = False,
    build_arg: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="As for `docker build`.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="STAGE", help="By default, the last stage.")
    ] = None,
    platform: Annotated[str | None, typer.Option(help="As for `docker build`.")] = None,
    recipes: Recipes = None,
    agent: Agent = None,
    no_build: Annotated[
        bool, typer.Option("--no-build", help="Only write the Dockerfile.")
    ] = False,
    no_jvm_check: Annotated[
        bool, typer.Option("--no-jvm-check", help="For a Dockerfile that installs its own JVM.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Put our Java agent into a Dockerfile's base image, and write a Dockerfile that uses it.

    Example: meshsleuth augment Dockerfile --verify
    """
    from meshsleuth.platforms.java.dockerfile import rewrite
    from meshsleuth.platforms.java.recipes import find_recipe, read_agent

    if verify and (no_build or no_jvm_check):
        other = "--no-build" if no_build else "--no-jvm-check"
        raise UserError(f"--verify runs the JVM of the new base. Drop it, or drop {other}.")
    original = _read(dockerfile)
    written = written or dockerfile.with_name(f"{dockerfile.name}.augmented")
    _check_destination(written, dockerfile)
    rewritten = rewrite(str(dockerfile), original, _values(build_arg or ()), target, platform)
    recipe, jar = find_recipe(rewritten.base, recipes), read_agent(agent)
    result: dict[str, Any] = {
        "dockerfile": str(written),
        "line": rewritten.line,
        "base": str(rewritten.base),
        "image": rewritten.image,
        "recipe": recipe.file and str(recipe.file),
        "added_bytes": None,
        "java": None,
        "checks": [],
    }
    if not no_build:
        from meshsleuth.platforms.engine.client import docker_engine
        from meshsleuth.platforms.java import verification
        from meshsleuth.platforms.java.base_image import Augmenter

        advice = None if no_jvm_check else "If the Dockerfile installs one, pass --no-jvm-check."
        with docker_engine() as api:
            augmenter = Augmenter(api, jar, terminal.print_progress, advice)
            built = augmenter.augment(rewritten.base, rewritten.platform, recipe)
            result |= {"added_bytes": built.added_bytes, "java": built.jvm and built.jvm.release}
            if verify and built.jvm:
                checks = verification.verify(api, built.image, built.jvm)
                result["checks"] = [asdict(check) for check in checks]
    try:
        written.write_bytes(rewritten.content)
    except OSError as error:
        raise UserError(f"-o: cannot write {written}: {error.strerror}. Choose another.") from None
    terminal.print_json(result) if as_json else _describe(result)
    if not all(check["passed"] for check in result["checks"]):
        raise typer.Exit(1)


def _read(dockerfile: Path) -> bytes:
    try:
        return dockerfile.read_bytes()
    except OSError as error:
        raise UserError(
            f"Cannot read {dockerfile}: {error.strerror}. Give the path of a Dockerfile."
        ) from None


def _check_destination(written: Path, dockerfile: Path) -> None:
    try:
        is_original = written.samefile(dockerfile)
    except OSError:
        is_original = False
    if is_original:
        raise UserError(f"{written} is the original, which we never overwrite. Choose another -o.")


def _values(build_args: Sequence[str]) -> dict[str, str]:
    """As in Docker, a name with no value takes the environment's."""
    values = {}
    for name, equals, value in (argument.partition("=") for argument in build_args):
        if equals or name in os.environ:
            values[name] = value if equals else os.environ[name]
    return values


def _describe(result: dict[str, Any]) -> None:
    if result["added_bytes"] is not None:
        recipe = f", by {result['recipe']}" if result["recipe"] else ""
        terminal.print_result(
            f"Built {result['image']}{recipe}: {result['added_bytes'] / 1e3:,.0f} kB more."
        )
    for check in result["checks"]:
        verdict = "passed" if check["passed"] else f"FAILED: {check['output']}"
        terminal.print_result(
            f"On Java {result['java']}, a small program {check['name']}: {verdict}"
        )
    terminal.print_result(
        f"Wrote {result['dockerfile']}, whose line {result['line']} names {result['image']}. "
        "Build it with `docker build -f`."
    )
