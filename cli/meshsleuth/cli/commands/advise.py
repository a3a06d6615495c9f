"""`meshsleuth advise`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from meshsleuth.cli.options import Json
from meshsleuth.cli.output import terminal
from meshsleuth.common.errors import UserError
from meshsleuth.common.wording import some_of

_SHOWN_WARNINGS = 10


def advise(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="PATH", help="Ansible, compose, Dockerfile, Kubernetes or Terraform files."
        ),
    ],
    kind: Annotated[str | None, typer.Option(help="Only injectors of this kind of fault.")] = None,
    catalogue: Annotated[
        list[Path] | None, typer.Option(help="More targets and injectors, as YAML.")
    ] = None,
    facts: Annotated[
        list[Path] | None, typer.Option(help="Output of 'ansible -m setup', or a JSON fact cache.")
    ] = None,
    gather: Annotated[
        bool, typer.Option("--gather-facts", help="Connect to the playbooks' hosts for facts.")
    ] = False,
    inventory: Annotated[Path | None, typer.Option(help="For --gather-facts.")] = None,
    plan: Annotated[
        Path | None, typer.Option(help="Write a campaign plan to this new file; '-' prints it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say which fault injectors suit the infrastructure in a file or a folder.

    Example: meshsleuth advise deploy/ --kind delay --plan plan.yaml
    """
    from meshsleuth.injectors.advisor.advice import advice_for, checked_kind
    from meshsleuth.injectors.advisor.ansible.facts import gather_facts, read_facts
    from meshsleuth.injectors.advisor.catalogue import load_catalogue
    from meshsleuth.injectors.advisor.plan import draft_plan, write_new
    from meshsleuth.injectors.advisor.survey import survey

    prints_plan = plan == Path("-")
    if prints_plan and as_json:
        raise UserError("--plan - and --json both print. Give --plan a file's name.")
    if inventory and not gather:
        raise UserError("--inventory is only used to connect to hosts. Add --gather-facts.")
    known = load_catalogue(catalogue or ())
    kind = None if kind is None else checked_kind(kind, known)
    findings = survey(path)
    for file in facts or ():
        read_facts(file, findings)
    if gather:
        gather_facts(inventory, findings)
    for place, reason in list(findings.skipped)[:_SHOWN_WARNINGS]:
        terminal.warn(f"Skipped {place}: {reason}")
    if (more := len(findings.skipped) - _SHOWN_WARNINGS) > 0:
        terminal.warn(f"Skipped {more:,} more, which --json lists.")
    advice = advice_for(findings, known, kind)
    if plan:
        draft = draft_plan(advice, known, kind, plan.parent)
        if prints_plan:
            print(draft, end="")
            return
        write_new(plan, draft)
    if as_json:
        terminal.print_json(advice.as_json())
        return
    _show(advice.as_json(), kind)
    if plan:
        command = f"meshsleuth campaign run {shlex.quote(str(plan))}"
        terminal.print_result(f"Wrote {plan}. Read it, then: {command}")


def _show(advice: dict[str, Any], kind: str | None) -> None:
    if not advice["targets"]:
        terminal.print_result(
            "The files show no known target. Add --facts, or your own with --catalogue."
        )
        return
    targets = [
        (target["name"], some_of(target["evidence"]), ", ".join(target["implied_by"]) or None)
        for target in advice["targets"]
    ]
    terminal.print_table(["Target", "Evidence", "Implied by"], targets)
    terminal.print_result("")
    if not advice["injectors"]:
        terminal.print_result(
            f"No known injector{f' of {kind} faults' if kind else ''} suits these targets."
        )
        return
    injectors = [
        (entry["name"], entry["runs_with"], ", ".join(entry["faults"]), entry["url"])
        for entry in advice["injectors"]
    ]
    terminal.print_table(["Injector", "In a plan", "Faults", "See"], injectors)
