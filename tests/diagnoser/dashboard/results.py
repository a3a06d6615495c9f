"""Results for the views that show what a command found."""

from tests.diagnoser.comparison.shop import FAILED, Shop, always, sometimes


def dependency(entry, caller, callee, kind, *findings):
    def operation(name):
        return dict(zip(("service", "operation"), name.split(" ", 1), strict=True))

    unknown = "protocol response_changed response_change timeout_ms attempts fallback_for"
    text = f"{caller} was still waiting for {callee} after 10 s."
    return dict.fromkeys(unknown.split()) | {
        "entry": operation(entry),
        "caller": caller,
        "callee": operation(callee),
        "dependency": kind,
        "findings": findings,
        "details": [{"kind": one, "text": text, "examples": ["0" * 32]} for one in findings],
        "examples": [],
        "trials": 5,
        "untried": [],
    }


def exploration(dependencies, started_at="2030-01-01T00:00:00Z"):
    return {
        "status": "findings",
        "state": "finished",
        "summary": f"{sum(len(one['findings']) for one in dependencies)} findings.",
        "problem": None,
        "started_at": started_at,
        "duration_s": 60,
        "max_wait_s": 10,
        "entries": 2,
        "dependencies": dependencies,
        "journal": "explore.jsonl",
    }


def good_and_regressed_builds():
    worse = Shop(query=always(added_ms=40), pay=sometimes(0.5, **FAILED))
    return [one.model_dump(mode="json") for one in (Shop().build("a1"), worse.build("a2"))]
