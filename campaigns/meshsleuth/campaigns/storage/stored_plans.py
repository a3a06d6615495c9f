"""Plans that are kept, to be run again."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from meshsleuth.campaigns.plans.preparation import Prepared, prepare
from meshsleuth.campaigns.plans.source import PlanSource
from meshsleuth.campaigns.storage.json_store import JsonStore


class StoredPlan(BaseModel):
    """A stored format."""

    version: Literal[1] = 1
    id: str
    name: str
    added_at: datetime
    folder: Path
    text: str
    """As it was written, with `${NAME}` in the place of each secret."""

    def source(self) -> PlanSource:
        return PlanSource(self.text, f"plan {self.id}", self.folder)


PLANS = JsonStore("plan", StoredPlan, "plans")


def add_plan(source: PlanSource) -> StoredPlan:
    for location, name, *_ in source.secrets_written_out:
        raise source.error(location, f"a stored plan holds no secret. Write ${{{name}}} here")
    return keep(prepare(source, None))


def keep(prepared: Prepared) -> StoredPlan:
    """The same text in the same folder is the same plan."""
    source = prepared.source
    text = source.text_without_secrets()
    plan = StoredPlan(
        id=hashlib.sha256(f"{source.folder}\n{text}".encode()).hexdigest()[:12],
        name=source.secrets.hide(prepared.plan.name),
        added_at=datetime.now(UTC),
        folder=source.folder,
        text=text,
    )
    PLANS.put(plan.id, plan)
    return plan
