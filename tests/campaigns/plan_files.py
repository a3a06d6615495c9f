"""Write plans and run them as a user would."""

import json

from tests.support.harness import run_cli

_CLIENT = 'while :; do curl -s -o /dev/null -H "X-Plan: $2" "$1"; done'


def write_plan(folder, *faults, name="trial", **keys):
    """With no `workload`, the workload fails if the file `broken` exists."""
    plan = {
        "workload": {"command": "test ! -e broken"},
        "experiments": [{"name": name, "faults": list(faults)}],
        **keys,
    }
    (path := folder / "plan.json").write_text(json.dumps(plan, indent=1))
    return path


def marker_fault(name="broken", **keys):
    return {"run": f"touch {name}", "undo": f"rm -f {name}", **keys}


def client_of(chain, **behaviour):
    url = f"http://127.0.0.1:{chain.door}/"
    command = ["sh", "-c", _CLIENT, "sh", url, json.dumps(behaviour)]
    return {"command": command, "duration": "500ms"}


def run_plan(path, *flags, expect, env=None):
    done = run_cli("campaign", "run", path, "--json", *flags, env=env, timeout=600)
    assert done.returncode == expect, done.stderr + done.stdout
    return json.loads(done.stdout)


def first_run(campaign, experiment=0):
    return campaign["experiments"][experiment]["runs"][0]
