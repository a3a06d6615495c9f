"""`meshsleuth status`."""

from typing import Any

from meshsleuth.cli import output
from meshsleuth.cli.options import Json, Url, connect

_COUNTERS = {
    "queued_records": "records wait for Redis",
    "dropped_records": "records dropped",
    "unparsed_connections": "HTTP connections relayed unread",
}
_ORDINARY_QUEUE = 2000


def status(url: Url = None, as_json: Json = False) -> None:
    """Show each service's sidecars, and what they saw in the last five minutes.

    Example: meshsleuth status
    """
    client = connect(url)
    services = client.get("/api/v1/services")["items"]
    ranking = client.get("/api/v1/ranking")
    faults = client.get("/api/v1/faults")["items"]
    if as_json:
        verdict = {name: ranking[name] for name in ("status", "summary", "transactions", "quality")}
        output.print_json({"url": client.url, **verdict, "services": services, "faults": faults})
        return
    output.say(f"Diagnoser at {client.url}. {ranking['status']}: {ranking['summary']}")
    if faults:
        output.say(f"Active faults: {len(faults)}. See `meshsleuth faults`.")
    if not services:
        output.say("No sidecar has reported yet. Each needs the same --redis as the diagnoser.")
        return
    headings = ["service", "sidecars>", "operations>", "calls>", "failed>", "background>", "notes"]
    rows = [
        (
            *(s["name"], s["sidecars"], len(s["operations"])),
            *(s["calls"], s["failed_calls"], s["background_calls"], "; ".join(_notes(s))),
        )
        for s in services
    ]
    output.console().print("", output.table(headings, rows), sep="\n")


def _notes(service: dict[str, Any]) -> list[str]:
    instances = service["instances"]
    notes = [f"silent since {i['last_seen'][:19]}Z" for i in instances if i["state"] == "silent"]
    if not instances:
        notes.append("seen by its callers only")
    for name, words in _COUNTERS.items():
        count = sum(instance[name] for instance in instances)
        if count > (_ORDINARY_QUEUE if name == "queued_records" else 0):
            notes.append(f"{count:,} {words}")
    if service["skipped_checks"]:
        notes.append(f"{service['skipped_checks']:,} checks skipped")
    return notes
