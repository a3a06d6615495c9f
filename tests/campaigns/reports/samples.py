"""A report of each kind, about a made-up stack whose services a test names."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np

from meshsleuth.campaigns.explore import report as explore_report
from meshsleuth.campaigns.explore import verdicts
from meshsleuth.campaigns.gates import check_report
from meshsleuth.campaigns.gates.accepted import read_accepted
from meshsleuth.campaigns.gates.check import Interval, Observation
from meshsleuth.campaigns.gates.check_command import CommandResult
from meshsleuth.campaigns.gates.check_verdict import judge
from meshsleuth.campaigns.reports import aging, campaign, comparison, impact, incident
from meshsleuth.campaigns.results import Campaign
from meshsleuth.contracts.api.exploration import Dependency, Exploration
from meshsleuth.contracts.api.impact import BlastRadius, BlastRow, Plot
from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.contracts.api.timeline import Timeline
from meshsleuth.contracts.api.transactions import CallView, TransactionView
from meshsleuth.contracts.run_files import RunFile
from meshsleuth.diagnoser.aging.comparison import compare as compare_growth
from meshsleuth.diagnoser.comparison.builds import compare
from meshsleuth.diagnoser.ranking.evidence import Question
from meshsleuth.diagnoser.trace_files.diagnosis import Traces, diagnose_traces
from meshsleuth.platforms.location import Location
from tests.diagnoser.comparison.shop import build_of
from tests.diagnoser.records import assembled, tree

START = datetime(2030, 1, 31, 14, 2, tzinfo=UTC)
EXAMPLE = "85da455d59d7bd57e6d8fdea7b9fcce7"
SHOP = Location(project="shop")


def after(seconds):
    return START + timedelta(seconds=seconds)


def effect(service, metric, predicted, change, *, relative=True):
    noise = np.random.default_rng(0).normal(predicted, predicted / 20, 90)
    path = [(0.9 * predicted, predicted, 1.1 * predicted)] * 30
    return BlastRow(
        service=service,
        metric=metric,
        verdict="impact" if change else "no_impact",
        p_value=0.0 if change else 0.6,
        predicted=predicted,
        observed=predicted + change,
        absolute_effect=change,
        absolute_interval=(0.9 * change, 1.1 * change),
        relative_effect=change / predicted if relative else None,
        request_rate_change=-0.2,
        plot=Plot(values=[*noise[:60], *(noise[60:] + change)], start_index=60, path=path),
    )


def effects(names):
    rows = [effect(names[0], "error_share", 0, 0.28, relative=False)]
    for n, name in enumerate(names):
        added_ms = 0 if n % 3 == 2 else 400 / (n + 1)
        rows += [effect(name, f"latency_p{p}_ms", p / 4, added_ms) for p in (50, 95, 99)]
        rows.append(effect(name, "rss_bytes", 80e6, 30e6 * (n == 1)))
    return rows


def fault_report(rows):
    blast = BlastRadius(
        items=rows, fault="1a2c", baseline_start=START, start=after(60), end=after(90)
    )
    return impact.fault_report(blast, blast, ["shop", "orders: delay by 400 ms"])


def impact_report(names):
    return fault_report(effects(names))


def series_report(names):
    row = effects(names)[1]
    series = impact.Series(f"{names[0]} {row.metric}", impact.Unit("ms"), row.plot, after(60))
    return impact.series_report(series, row, row, "shop")


def aging_report(names):
    rng, requests = np.random.default_rng(0), np.linspace(0, 4000, 21)

    def trace(leak):
        rss = 50e6 + rng.normal(0, 3e4, 21) + 900 * leak * requests
        values = {"rss_bytes": rss, "threads": 4 + leak * requests // 500, "requests": requests}
        return {**{k: v.tolist() for k, v in values.items()}, "memory_limit_bytes": 1e9}

    def build(label):
        runs = [{name: trace((label, name) == ("v3", names[0])) for name in names} for _ in "abc"]
        return RunFile(version=1, build=label, runs=[{"services": run} for run in runs])

    builds = [*map(build, ("v3", "v1", "v2"))]
    return aging.report_of(compare_growth(builds[0], builds[1:]), builds)


def compare_report(names):
    def build(label, slow_ms, loops):
        calls = [tree(names[0], own_ms=slow_ms), *[tree(names[1])] * loops, *map(tree, names[2:])]
        return build_of(label, [tree("web", *calls)] * 40)

    return comparison.report_of(compare(build("v2", 60, 8), [build("v1", 5, 1)]))


def explore_result(names):
    def row(entry, n, name):
        kinds = ["no_timeout"] * (n == 0) + ["duplicate_write"] * (n == entry == 1)
        return Dependency(
            entry={"service": "web", "operation": f"GET /{names[entry]}/{{id}}"},
            caller="web",
            callee={"service": name, "operation": "POST /items"},
            protocol="http",
            dependency=("hard", "soft", "hard", "soft", "unknown")[(n + entry) % 5],
            **dict.fromkeys(["response_changed", "response_change", "fallback_for"]),
            timeout_ms=500 * n or None,
            attempts=1,
            findings=kinds,
            details=[
                {"kind": k, "text": f"web waited for {name}.", "examples": [EXAMPLE]} for k in kinds
            ],
            examples=[EXAMPLE],
            trials=6,
            untried=[],
        )

    rows = [
        row(entry, n, name)
        for entry in range(min(len(names), 15))
        for n, name in enumerate(names)
        if (n + entry) % 4 < 3
    ]
    times = {"started_at": START, "duration_s": 90, "max_wait_s": 10}
    return Exploration(
        state="finished", problem=None, entries=3, dependencies=rows, journal="", **times
    )


def exploration_report(names):
    verdicts.conclude(result := explore_result(names), read_accepted(None), SHOP.flags)
    return explore_report.report_of(result, SHOP.flags, SHOP.name)


def campaign_report(names):
    def experiment(n, name):
        seen = {"start": START, "end": after(15), "requests": 820, "latency_p95_ms": 24.0}
        run = {
            "number": 1,
            "verdict": "failed" if n % 3 == 1 else "survived",
            "reason": f"{name} failed 226 of 820 requests." if n % 3 == 1 else "All held.",
            "golden": seen | {"error_share": 0},
            "faulted": seen | {"error_share": 0.28 * (n % 3 == 1), "latency_p95_ms": 410},
            "faults": [
                {
                    "injector": "sidecar",
                    "fault": {"kind": "abort", "service": name},
                    "targets": [name],
                    "applied": True,
                    "proof": "it hit 226 calls",
                    "calls_hit": 226,
                }
            ],
            "recovered": True,
            "recovery_s": 0.5,
            "impact": [vars(row) for row in effects(names[:3])],
            "collected": [{"collector": "logs", "items": 9, "files": ["/home/me/logs/web.log"]}],
        }
        return {"name": f"{name} answers 503", "stack": "shop", "planned_runs": 1, "runs": [run]}

    experiments = [experiment(n, name) for n, name in enumerate(names)]
    result = Campaign(
        id="7", name="shop", plan="p", state="finished", started_at=START, experiments=experiments
    )
    result.sum_up()
    return campaign.report_of(result)


def ranking_of(names):
    good = tree("web", *map(tree, names))
    failed = {"phase": "exception", "status": 500}
    bad = tree("web", tree(names[0], **failed), **failed)
    ranking = diagnose_traces(Traces(assembled([good, bad] * 20), Counter()), None, Question())
    ranking.start, ranking.end, ranking.ranking[0].since = START, after(120), after(70)
    ranking.ranking[0].evidence = [
        Fact(kind="error", text=f'42P01 relation "{names[1]}" does not exist', count=20),
        Fact(
            kind="statement", text=f"SELECT id, total FROM {names[1]} WHERE user_id = ?", count=20
        ),
    ]
    return ranking


def timeline_of(names):
    return Timeline(
        project=names[2],
        start=START,
        end=after(120),
        step_s=2,
        passed=[40] * 35 + [22] * 25,
        failed=[0] * 35 + [18] * 25,
        latency_p50_ms=[20] * 30 + [None] * 2 + [14] * 28,
        latency_p95_ms=[60] * 30 + [None] * 2 + [75] * 28,
        marks=[
            {
                "kind": "deployed",
                "service": names[0],
                "text": f"{names[0]} was re-created",
                "at": after(58),
            }
        ],
    )


def incident_report(names):
    def call(n, service, parent="0", **fields):
        usual = dict.fromkeys(
            name for name, one in CallView.model_fields.items() if one.is_required()
        )
        usual |= {"link": "header", "verdict": "pass", "faults": [], "skipped_checks": 0}
        usual |= {"reported": False, "origin": False, "offset_ms": 2.0 * n, "duration_ms": 1.8}
        named = {"id": str(n), "parent": parent, "service": service, "operation": "GET /"}
        return CallView(**usual | named | fields)

    failed = {"phase": "exception", "status": 500, "exception": f"KeyError: {names[1]}"}
    below = [*[names[1]] * 50, *names[2:]]
    calls = [
        call(0, "web", None, duration_ms=2 * len(below) + 9, **failed),
        *(call(n, name) for n, name in enumerate(below, 1)),
        call(
            len(below) + 1, names[0], origin=True, statement=f"SELECT ? FROM {names[1]}", **failed
        ),
    ]
    example = TransactionView(
        id=EXAMPLE,
        verdict="fail",
        masked=False,
        background=False,
        time=after(80),
        aliases=[],
        calls=calls,
    )
    return incident.report_of(ranking_of(names), timeline_of(names), example, SHOP)


def checked_report(names):
    command = CommandResult(arguments=["pytest", names[0]], exit_status=0, interrupted=False)
    seen = Observation(command, Interval(START, after(120)), [], ranking_of(names), None)
    result = judge(seen, read_accepted(None), 5, SHOP.flags)
    return check_report.report_of(result, SHOP.flags, timeline_of(names))


SAMPLES = {
    "impact": impact_report,
    "series": series_report,
    "aging": aging_report,
    "compare": compare_report,
    "explore": exploration_report,
    "campaign": campaign_report,
    "rank": incident_report,
    "check": checked_report,
}
