"""Break the WordPress and Django stacks for real, under load, and read the first answer.

    python -m benchmarks.live_incidents [--stack django] [--show] [ROW_OR_NAME ...]

For each incident it prints whether the right service ranked first, alone, and whether that entry
also holds what a responder needs: the error, the statement, the field or the limit. A trial is one
sample, so repeat a row before trusting it.
"""

import argparse
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode

from benchmarks.support import real_faults as faults
from benchmarks.support.site_stacks import PAGES, Site, running_site
from meshsleuth.cli.output import terminal
from meshsleuth.cli.output.ranking import render
from meshsleuth.contracts.api.ranking import Ranking

USERS, PAUSE_S = 10, 1.0
BASELINE_S, FAULT_S, RECOVERY_S = 20, 10, 3
DELIVERY_S = 2
"""For the last records to reach the diagnoser. The fault is still on meanwhile."""


@dataclass(frozen=True)
class Incident:
    row: int
    """Incidents of one kind share a row."""
    name: str
    stack: str
    fault: faults.Fault
    service: str
    shows: tuple[str, ...]
    """Patterns that the first entry must all hold, in any of its fields."""


class Trial(NamedTuple):
    is_first: bool
    is_explained: bool


def shop(row: int, name: str, fault: faults.Fault, service: str, *shows: str) -> Incident:
    return Incident(row, name, "django", fault, service, shows)


def blog(row: int, name: str, fault: faults.Fault, service: str, *shows: str) -> Incident:
    return Incident(row, name, "wordpress", fault, service, shows)


def both(row: int, name: str, fault: faults.Fault, service: str, *shows: str) -> list[Incident]:
    return [stack(row, name, fault, service, *shows) for stack in (shop, blog)]


_CONNECT = "operation: connect"
_DEPLOY = "re-?created|deploy"

# fmt: off
INCIDENTS = [
    shop(1, "missing-column",
         faults.renamed("ALTER TABLE shop_product RENAME COLUMN {} TO {}", "stock"),
         "db", "stock.? does not exist", "FROM .?shop_product|UPDATE .*SET", r"\bweb\b"),
    blog(1, "missing-column",
         faults.renamed("ALTER TABLE wp_comments RENAME COLUMN {} TO {}", "comment_approved"),
         "db", "Unknown column .?comment_approved", "FROM wp_comments", r"\bphp\b"),
    shop(1, "missing-table", faults.renamed("ALTER TABLE {} RENAME TO {}", "shop_maker"),
         "db", "shop_maker.? does not exist", "JOIN .?shop_maker", r"\bweb\b"),
    blog(1, "missing-table", faults.renamed("RENAME TABLE {} TO {}", "wp_posts"),
         "db", "wp_posts.? doesn't exist", "(FROM|JOIN) wp_posts", r"\bphp\b"),
    shop(2, "wrong-password",
         faults.sql("ALTER USER shop PASSWORD 'rotated'", "ALTER USER shop PASSWORD 'shop'"),
         "db", _CONNECT, "password authentication failed"),
    blog(2, "wrong-password",
         faults.sql("ALTER USER blog IDENTIFIED BY 'rotated'",
                    "ALTER USER blog IDENTIFIED BY 'blog'"),
         "db", _CONNECT, "Access denied"),
    *both(2, "too-many-connections", faults.connections_used_up,
          "db", _CONNECT, "too many (clients|connections)|connection slots"),
    *both(3, "redis-out-of-memory",
          faults.redis("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
          "redis", "OOM command not allowed"),
    *both(3, "redis-read-only", faults.redis("REPLICAOF 127.0.0.1 1", "REPLICAOF NO ONE"),
          "redis", "READONLY"),
    shop(4, "locked-table", faults.locked("LOCK shop_product; SELECT pg_sleep(10)"),
         "db", "stall", "shop_product"),
    blog(4, "locked-table", faults.locked("LOCK TABLES wp_posts WRITE; DO SLEEP(10)"),
         "db", "stall", "wp_posts"),
    shop(5, "dropped-index",
         faults.sql("DROP INDEX orders_by_product",
                    "CREATE INDEX orders_by_product ON shop_order (product_id)"),
         "db", "FROM .?shop_order", r"\d m?s\b.*\d m?s\b"),
    blog(5, "slow-query", faults.defect("php", "slow_query"),
         "db", "SOUNDEX", r"\d m?s\b.*\d m?s\b"),
    shop(6, "n-plus-one", faults.defect("web", "n_plus_one"), "web", r"\b5\d\b", "shop_maker"),
    blog(6, "n-plus-one", faults.defect("php", "n_plus_one"), "php", r"\b2\d\d\b", "wp_postmeta"),
    shop(7, "traceback", faults.defect("web", "exception"),
         "web", "ValueError", "no end date", r"views\.py"),
    blog(8, "fatal-error", faults.defect("php", "fatal_error"), "php", r"plug-in\.php\D+\d+"),
    shop(9, "task-raises", faults.defect("worker", "task_raises"),
         "worker", r"task shop\.send_receipt", "LookupError"),
    shop(10, "worker-stopped", faults.stopped("worker"), "worker", "exited", "messages"),
    shop(11, "workers-busy", faults.defect("web", "holds_workers"), "web", "queue", "/quote"),
    blog(11, "workers-busy", faults.defect("php", "holds_workers"), "php", "queue", "/search"),
    shop(12, "workers-killed", faults.defect("web", "memory"), "web", "kill", "memory"),
    shop(13, "throttled", faults.throttled("web"), "web", "throttl"),
    blog(13, "throttled", faults.throttled("php"), "php", "throttl"),
    shop(14, "bad-replica", faults.defect("prices", "unavailable"), "prices", r"-prices-\d"),
    *(shop(15, f"field-{change}", faults.deployed_prices(change), "prices", "cents", _DEPLOY)
      for change in ("dropped", "renamed", "quoted")),
    *(stack(16, f"status-{status}", faults.defect(app, f"status_{status}"), app, rf"\b{status}\b")
      for status in (429, 401, 404) for stack, app in ((shop, "web"), (blog, "php"))),
    *both(17, "database-stopped", faults.stopped("db"), "db", "exited|stopped"),
]
# fmt: on


def text_of(value: Any) -> str:
    """Spell out an entry's text. Scores and counts are left out, or they would match by chance."""
    if isinstance(value, dict):
        return " ".join(f"{key}: {text}" for key, one in value.items() if (text := text_of(one)))
    if isinstance(value, list):
        return " ".join(map(text_of, value))
    return value if isinstance(value, str) else ""


def judge(incident: Incident, ranking: dict[str, Any]) -> Trial:
    """A hint under a `healthy` status is no answer, and nor is a tie with another service."""
    firsts = [entry for entry in ranking["ranking"] if entry["rank"] == 1]
    services = {entry["service"] for entry in firsts}
    if ranking["status"] == "healthy" or services != {incident.service}:
        return Trial(False, False)
    text = text_of(firsts[0])
    return Trial(True, all(re.search(one, text, re.IGNORECASE) for one in incident.shows))


def ranking_during(site: Site, fault: faults.Fault) -> dict[str, Any]:
    start = datetime.now(UTC)
    with fault(site):
        time.sleep(FAULT_S + DELIVERY_S)
        window = {"start": start.isoformat(), "end": datetime.now(UTC).isoformat()}
        ranking = site.get(f"ranking?{urlencode(window)}")
    site.wait_until_well()
    time.sleep(RECOVERY_S)
    return ranking


def run_stack(stack: str, incidents: list[Incident], show: bool) -> list[Trial]:
    trials = []
    with running_site(stack) as site, site.users(USERS, PAUSE_S):
        time.sleep(BASELINE_S)
        print(f"{stack}, with no fault: {site.get(f'ranking?window={BASELINE_S}s')['summary']}")
        for incident in incidents:
            ranking = ranking_during(site, incident.fault)
            trials.append(trial := judge(incident, ranking))
            entry = next(iter(ranking["ranking"]), {})
            answer = " ".join(filter(None, (entry.get("service"), entry.get("operation"))))
            marks = "".join(f"{'yes' if mark else 'NO':7}" for mark in trial)
            line = f"{incident.row:3} {incident.name:21}{marks}{ranking['status']} {answer}"
            print(line, flush=True)
            if show:
                terminal.console().print(render(Ranking.model_validate(ranking)), "", sep="\n")
    return trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = dict.fromkeys(word for one in INCIDENTS for word in (str(one.row), one.name))
    parser.add_argument("only", nargs="*", choices=list(names), metavar="ROW_OR_NAME")
    parser.add_argument("--stack", choices=list(PAGES))
    parser.add_argument("--show", action="store_true", help="also print each ranking")
    options = parser.parse_args()
    chosen = [one for one in INCIDENTS if {str(one.row), one.name} & set(options.only or names)]
    print(f"row {'incident':21}first  shown  the answer")
    trials: list[Trial] = []
    for stack in [options.stack] if options.stack else PAGES:
        if incidents := [one for one in chosen if one.stack == stack]:
            trials += run_stack(stack, incidents, options.show)
    first = sum(trial.is_first for trial in trials)
    explained = sum(trial.is_explained for trial in trials)
    print(
        f"Of {len(trials)} incidents, {first} ranked first, and {explained} showed the cause too."
    )


if __name__ == "__main__":
    main()
