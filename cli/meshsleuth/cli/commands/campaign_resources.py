"""The `meshsleuth campaign` commands for what plans draw on, and for kept plans."""

from pathlib import Path
from typing import Annotated

import typer

from meshsleuth.cli.commands.stack_location import stack_location
from meshsleuth.cli.options import Json, with_diagnoser
from meshsleuth.cli.output import terminal
from meshsleuth.common.errors import UserError
from meshsleuth.common.wording import printable_lines
from meshsleuth.platforms.location import Location

Delete = Annotated[bool, typer.Option("--delete", help="Delete it.")]


def plans(
    plan_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Print this plan.")] = None,
    add: Annotated[Path | None, typer.Option(help="Check this file, and keep it.")] = None,
    delete: Delete = False,
    as_json: Json = False,
) -> None:
    """List, add, print or delete kept plans. Each plan that has run is kept.

    Example: meshsleuth campaign plans --add plan.yaml
    """
    from meshsleuth.campaigns.plans.source import PlanSource
    from meshsleuth.campaigns.storage.stored_plans import PLANS, add_plan

    if add and not (plan_id or delete):
        plan = add_plan(PlanSource.of_file(add))
        words = f"Kept. To run it: meshsleuth campaign run {plan.id}"
    elif plan_id and not add:
        plan = PLANS.remove(plan_id) if delete else PLANS.get(plan_id)
        words = f"Deleted {plan.id}." if delete else plan.text.rstrip()
    elif add or delete:
        raise UserError("Give either --add FILE, or a plan's id with or without --delete.")
    else:
        terminal.print_items(PLANS.all(), ["id", "name", "folder"], "No plan is kept.", as_json)
        return
    terminal.print_model(plan) if as_json else print(printable_lines(words))


def workers(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this one.")] = None,
    add: Annotated[str | None, typer.Option(metavar="[USER@]HOST", help="Add it.")] = None,
    port: Annotated[int | None, typer.Option(help="Its SSH port.")] = None,
    identity_file: Annotated[Path | None, typer.Option(help="By default, ssh's own.")] = None,
    known_hosts: Annotated[Path | None, typer.Option(help="By default, ssh's own.")] = None,
    delete: Delete = False,
    as_json: Json = False,
) -> None:
    """List, add or delete the machines that run workloads over SSH.

    Example: meshsleuth campaign workers east --add load@10.0.0.7
    """
    from pydantic import ValidationError

    from meshsleuth.campaigns.storage.workers import WORKERS, NewWorker, add_worker
    from meshsleuth.common.validation import first_problem

    if (add and delete) or ((add or delete) and not name):
        raise UserError("Give the worker's name, with either --add or --delete.")
    if add:
        user, _, host = add.rpartition("@")
        login = {"name": name, "host": host, "user": user or None, "port": port}
        files = {"identity_file": identity_file, "known_hosts": known_hosts}
        try:
            add_worker(NewWorker.model_validate(login | files))
        except ValidationError as error:
            raise UserError(str(first_problem(error, NewWorker))) from None
    found = [(WORKERS.remove if delete else WORKERS.get)(name)] if name else WORKERS.all()
    if name and as_json:
        terminal.print_model(found[0])
    elif delete:
        terminal.print_result(f"Deleted {name}.")
    else:
        terminal.print_items(found, ["name", "user", "host", "port"], "No worker is kept.", as_json)


def injectors(as_json: Json = False) -> None:
    """List the installed injectors. --json adds the keys that each takes.

    Example: meshsleuth campaign injectors
    """
    from meshsleuth.campaigns.plans import catalog

    columns = ["name", "target_types", "kinds", "summary"]
    terminal.print_items(catalog.injectors(), columns, "", as_json)


@with_diagnoser
def targets(
    wanted: Annotated[str | None, typer.Option("--type", help="Only those of this type.")] = None,
    types: Annotated[bool, typer.Option("--types", help="List the types instead.")] = False,
    *,
    where: Location,
    as_json: Json = False,
) -> None:
    """List what faults can be aimed at in the stack.

    Example: meshsleuth campaign targets --type container
    """
    from meshsleuth.campaigns.plans import catalog

    if types:
        terminal.print_items(catalog.target_types(), ["name", "injectors"], "", as_json)
        return
    found = catalog.targets(stack_location(where).stack(), wanted)
    if as_json or wanted or len(found) <= terminal.SCREENFUL:
        terminal.print_items(found, ["type", "name"], "The stack has no such target.", as_json)
    else:
        kinds = dict.fromkeys(one.type for one in found)
        rows = [(kind, ", ".join(one.name for one in found if one.type == kind)) for kind in kinds]
        terminal.print_table(["type", "names"], rows)


def schema() -> None:
    """Print the JSON Schema of a plan, for an editor.

    Example: meshsleuth campaign schema > plan.schema.json
    """
    from meshsleuth.campaigns.plans.catalog import plan_schema

    terminal.print_json(plan_schema())
