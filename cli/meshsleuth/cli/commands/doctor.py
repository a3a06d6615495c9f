"""`meshsleuth doctor` and `image`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from meshsleuth.cli.options import Json, with_stack
from meshsleuth.cli.output import terminal
from meshsleuth.common.errors import UserError
from meshsleuth.platforms.findings import Finding
from meshsleuth.platforms.location import Location


def image() -> None:
    """Build our image if it is missing, and print its name. `up` and `attach` do this too.

    Example: meshsleuth image
    """
    from meshsleuth.platforms.engine.client import docker_engine
    from meshsleuth.platforms.engine.image import ensure_image

    with docker_engine() as api:
        print(ensure_image(api, terminal.print_progress))


@with_stack
def doctor(
    *,
    where: Location,
    config: Annotated[
        Path | None, typer.Option(help="By default, the meshsleuth.yaml that `attach` would read.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Try what `attach` does on a scratch container, and check the stack and its config.

    Example: meshsleuth doctor --project shop
    """
    findings = list(where.platform(terminal.print_progress).examine(config))
    if as_json:
        terminal.print_json({"items": [asdict(finding) for finding in findings], "next": None})
    else:
        print_findings(findings)
    if failed := next((finding for finding in findings if finding.status == "failed"), None):
        raise UserError(failed.detail)


def print_findings(findings: list[Finding]) -> None:
    wrong = [one for status in ("failed", "warning") for one in findings if one.status == status]
    rows = [(finding.check, finding.status, finding.detail) for finding in wrong or findings]
    terminal.print_table(["check", "status", "detail"], rows)
    if wrong and (good := [finding.check for finding in findings if finding.status == "ok"]):
        terminal.print_result(f"These are ok: {', '.join(good)}.")
