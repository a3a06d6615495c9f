"""Undo what dead runners have left."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from meshsleuth.campaigns.plans.model import StackSettings
from meshsleuth.campaigns.plans.planned_faults import PlannedFault
from meshsleuth.campaigns.plans.secrets import MissingVariableError, Secrets, with_texts
from meshsleuth.campaigns.stacks import open_stack
from meshsleuth.campaigns.storage.archive import CAMPAIGNS, BusyError, locked
from meshsleuth.campaigns.undo.journal import Journal, pending_undos
from meshsleuth.campaigns.workloads.images import remove_containers
from meshsleuth.common.errors import words_of
from meshsleuth.injectors.base import Injection
from meshsleuth.platforms.base import Report


class Undone(BaseModel):
    campaign: str
    what: str
    error: str | None = None


def recover(report: Report = lambda _: None, *, forget: bool = False) -> list[Undone]:
    """With `forget`, what cannot be undone is not tried again."""
    outcomes = []
    for campaign_id in filter(pending_undos, CAMPAIGNS.names()):
        try:
            with locked(campaign_id, ""):
                outcomes += _settle(campaign_id, forget, report)
        except BusyError:
            continue  # Its runner is alive, and will undo its own.
    return outcomes


def _settle(campaign_id: str, forget: bool, report: Report) -> list[Undone]:
    outcomes = []
    for undo_id, undo in reversed(pending_undos(campaign_id).items()):
        secrets = Secrets()
        outcome = Undone(campaign=campaign_id, what=undo["what"])
        try:
            _undo(undo_id, with_texts(undo, secrets.expand), report)
        except MissingVariableError as missing:
            outcome.error = f"It needs ${{{missing}}}, as the plan had it. Export that."
        except Exception as error:  # One broken plug-in must not leave the other faults active.
            outcome.error = secrets.hide(words_of(error))
        if forget or not outcome.error:
            Journal(campaign_id, secrets).write("recovered", id=undo_id, paid=not outcome.error)
        outcomes.append(outcome)
    return outcomes


def _undo(undo_id: str, undo: dict[str, Any], report: Report) -> None:
    settings = StackSettings.model_validate(undo["stack"])
    settings.location.platform(report).announce()
    stack = open_stack(settings, Path(undo["folder"]))
    if "fault" not in undo:
        remove_containers(stack.connector, undo_id)
        return
    fault = PlannedFault(**undo["fault"])
    injection = Injection(undo_id, undo["targets"], 0, undo["notes"])
    fault.injector(stack).undo(fault.checked(stack.connector.folder), injection)
