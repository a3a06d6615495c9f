"""Undo what dead runners have left."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from meshsleuth.campaigns.archive import CAMPAIGNS, BusyError, locked
from meshsleuth.campaigns.journal import Journal, debts_of
from meshsleuth.campaigns.plan import StackSettings
from meshsleuth.campaigns.planned_faults import PlannedFault
from meshsleuth.campaigns.secrets import MissingVariableError, Secrets, with_texts
from meshsleuth.campaigns.stacks import open_stack
from meshsleuth.campaigns.workloads.images import remove_containers
from meshsleuth.common.errors import words_of
from meshsleuth.injectors.base import Injection


class Undone(BaseModel):
    campaign: str
    what: str
    error: str | None = None


def recover(*, forget: bool = False) -> list[Undone]:
    """With `forget`, what cannot be undone is not tried again."""
    outcomes = []
    for campaign_id in filter(debts_of, CAMPAIGNS.names()):
        try:
            with locked(campaign_id, ""):
                outcomes += _settle(campaign_id, forget)
        except BusyError:
            continue  # Its runner is alive, and will undo its own.
    return outcomes


def _settle(campaign_id: str, forget: bool) -> list[Undone]:
    outcomes = []
    for debt_id, debt in reversed(debts_of(campaign_id).items()):
        secrets = Secrets()
        outcome = Undone(campaign=campaign_id, what=debt["what"])
        try:
            _undo(debt_id, with_texts(debt, secrets.expand))
        except MissingVariableError as missing:
            outcome.error = f"It needs ${{{missing}}}, as the plan had it. Export that."
        except Exception as error:  # One broken plug-in must not leave the other faults active.
            outcome.error = secrets.hide(words_of(error))
        if forget or not outcome.error:
            Journal(campaign_id, secrets).write("recovered", id=debt_id, paid=not outcome.error)
        outcomes.append(outcome)
    return outcomes


def _undo(debt_id: str, debt: dict[str, Any]) -> None:
    stack = open_stack(StackSettings.model_validate(debt["stack"]), Path(debt["folder"]))
    if "fault" not in debt:
        remove_containers(stack.connector, debt_id)
        return
    fault = PlannedFault(**debt["fault"])
    injection = Injection(debt_id, debt["targets"], 0, debt["notes"])
    fault.injector(stack).undo(fault.checked(stack.connector.folder), injection)
