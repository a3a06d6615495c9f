"""Start a plan's workload on its machines."""

from collections.abc import Sequence

from meshsleuth.campaigns.plans.model import Workload
from meshsleuth.campaigns.undo.journal import Journal
from meshsleuth.campaigns.workloads.base import Load
from meshsleuth.campaigns.workloads.commands import CommandLoad
from meshsleuth.campaigns.workloads.images import ImageLoad
from meshsleuth.campaigns.workloads.locust import LocustLoad
from meshsleuth.contracts.api.client import Client
from meshsleuth.injectors.connectors import Connector
from meshsleuth.injectors.containers import ensure_image


def check_workload(workload: Workload, machines: Sequence[Connector]) -> None:
    for machine in machines:
        if workload.image:
            ensure_image(machine, workload.image)
        elif workload.locustfile and (workload.locust or not machine.is_local):
            machine.run([workload.locust or "locust", "--version"])
        elif not machine.is_local:
            machine.run(["true"])


def make_load(
    workload: Workload, machines: Sequence[Connector], diagnoser: Client | None, journal: Journal
) -> Load:
    if workload.locustfile:
        return LocustLoad(workload, machines, diagnoser)
    if workload.image:
        return ImageLoad(workload, machines, journal)
    return CommandLoad(workload, machines)
