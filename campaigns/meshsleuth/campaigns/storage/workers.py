"""Machines that run workloads, kept by name so that plans need not spell them out."""

from pathlib import Path

from pydantic import Field

from meshsleuth.campaigns.storage.json_store import NAME_PATTERN, JsonStore
from meshsleuth.injectors.connectors import SshSettings


class Worker(SshSettings):
    """A stored format. Its files may be gone by the time it is listed."""

    name: str = Field(pattern=NAME_PATTERN)
    identity_file: Path | None = None
    known_hosts: Path | None = None


class NewWorker(SshSettings):
    name: str = Field(pattern=NAME_PATTERN)


WORKERS = JsonStore("worker", Worker, "workers")


def add_worker(new: NewWorker) -> Worker:
    worker = Worker.model_validate(new.model_dump())
    WORKERS.put(worker.name, worker)
    return worker
