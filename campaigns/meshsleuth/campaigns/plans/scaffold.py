"""Write a first plan from what the diagnoser has seen of a stack."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from meshsleuth.campaigns.plans.proposals import Proposal, Value, proposals_for
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.services import Edge, Services, Topology
from meshsleuth.injectors.base import Stack

_CURL_LOOP = 'while :; do for url; do curl -s -o /dev/null -m 5 "$url"; done; sleep 0.05; done'
_MOST_PATHS = 10
_PLAIN_WORD = re.compile(r"[a-z0-9_]+")


@dataclass(frozen=True)
class ScaffoldOptions:
    folder: Path
    """Where the plan will be."""
    locustfile: Path | None
    host: str | None
    users: int
    seconds: int


def scaffold_plan(stack: Stack, options: ScaffoldOptions) -> str:
    diagnoser = stack.need_diagnoser()
    edges = [e for e in diagnoser.get("/api/v1/topology", Topology, window="1h").edges if e.calls]
    services = diagnoser.get("/api/v1/services", Services, window="1h").items
    entry_edges = sorted((e for e in edges if not e.caller), key=lambda edge: -edge.calls)
    called = {edge.callee for edge in edges if edge.caller}
    inner = [s for s in services if s.name in called] or [s for s in services if s.sidecars]
    if not inner:
        raise UserError("The diagnoser knows no service yet. Run `meshsleuth attach` first.")
    platform = stack.platform()
    host = options.host or platform.published_url(entry_edges[0].callee if entry_edges else None)
    lines = [
        "# `meshsleuth campaign validate FILE` checks this plan, and `campaign run FILE` runs it.",
        *([] if called else ["# No call between services was seen, so it tries them all."]),
        "version: 1",
        f"name: {_yaml(f'each service of {stack.location.name or "the stack"} in turn')}",
        "workload:",
        *(f"  {line}" for line in _workload(options, host, entry_edges)),
        f"  duration: {options.seconds}s",
        "expect:  # What users must see, with and without a fault.",
        "  error_share: {max: 0.01}",
        "  latency_p95_ms: {max: 2000}",
        "collect: [meshsleuth]",
        "experiments:",
    ]
    for proposal, names in proposals_for(inner):
        lines += _experiment(proposal, names)
    stoppable = [service.name for service in inner if service.containers]
    if stopping := _experiment(Proposal("is stopped", [dict(platform.outage_fault)]), stoppable):
        lines.append("# A stopped container loses what it keeps in memory. If it may, add this:")
        lines += (f"#{line}" for line in stopping)
    return "\n".join(lines) + "\n"


def _yaml(value: object) -> str:
    """Names come from traffic. JSON is YAML, and `$$` keeps them from naming a variable."""
    return json.dumps(value).replace("$$", "$$$$").replace("${", "$${")


def _experiment(proposal: Proposal, services: list[str]) -> list[str]:
    if not services:
        return []
    name = proposal.name if proposal.name.replace(" ", "").isalnum() else _yaml(proposal.name)
    return [
        f"  - name: {name}" + (f"  # {proposal.note}" if proposal.note else ""),
        f"    matrix: {{service: {_yaml(services)}}}",
        f"    faults: [{', '.join(map(_fault, proposal.faults))}]",
    ]


def _fault(keys: dict[str, Value]) -> str:
    pairs = (
        f"{key}: {value if _PLAIN_WORD.fullmatch(str(value)) else _yaml(value)}"
        for key, value in ({"injector": "mesh"} | keys).items()
    )
    return f"{{{', '.join(pairs)}}}"


def _workload(options: ScaffoldOptions, host: str | None, entry_edges: list[Edge]) -> list[str]:
    if options.locustfile:
        path = os.path.relpath(options.locustfile, options.folder)
        address = f"host: {_yaml(host)}" if host else "# host: http://127.0.0.1:8080"
        return [f"locustfile: {_yaml(path)}", address, f"users: {options.users}"]
    if host is None:
        raise UserError("Where do users reach the stack? Pass --host, or a locustfile with -f.")
    names = [operation.name for operation in entry_edges[0].operations] if entry_edges else []
    paths = [name[4:] for name in names if name.startswith("GET /") and "{" not in name]
    urls = [host.rstrip("/") + path for path in paths[:_MOST_PATHS] or ["/"]]
    return [
        "# A locustfile would reach more of the stack than these requests do.",
        f"command: {_yaml(['sh', '-c', _CURL_LOOP, 'sh', *urls])}",
    ]
