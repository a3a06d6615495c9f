import json
import os
import re
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from meshsleuth.campaigns.explore.report import report_of
from meshsleuth.campaigns.reports import FORMATS
from meshsleuth.contracts.api.exploration import Exploration
from tests.campaigns.explore.shop import MAX_WAIT, TIMEOUT_S, command_flag, locust_flags, open_shop
from tests.support.chain import running_chain
from tests.support.harness import MESHSLEUTH, TOKEN, eventually, fetch

REQUESTS = (
    *("POST /pay", "POST /refund", "POST /review"),
    *("GET /stock", "GET /basket", "GET /product", "GET /rate"),
)


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    with running_chain(tmp_path_factory.mktemp("explored")) as running:
        open_shop(running)
        yield running


def start(chain, folder, *flags):
    variables = {"MESHSLEUTH_URL": chain.mesh.url, "MESHSLEUTH_TOKEN": TOKEN}
    return subprocess.Popen(
        [*MESHSLEUTH, "explore", *flags],
        env={**os.environ, **variables, "XDG_STATE_HOME": str(folder)},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def explore(chain, folder, *flags):
    process = start(chain, folder, MAX_WAIT, "--json", *flags)
    output, errors = process.communicate(timeout=400)
    assert output, errors
    return process.returncode, json.loads(output)


def rows_of(result):
    return {
        (row["entry"]["operation"], " ".join(row["callee"].values())): row
        for row in result["dependencies"]
    }


def faults_in_force(chain):
    return chain.mesh.get("faults")["items"]


@pytest.fixture(scope="module")
def explored(chain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    assert fetch(chain.door, "/never-asked-again").status == 200
    reports = [f"-oexplore.{suffix}" for suffix in ("xml", "md", "html", "json")]
    process = start(chain, folder, MAX_WAIT, *locust_flags(chain, folder, *REQUESTS), *reports)
    output, errors = process.communicate(timeout=400)
    assert process.returncode == 1, output + errors
    return folder, json.loads((folder / "explore.json").read_text()), output, errors


def test_each_call_gets_its_dependency_its_attempts_and_its_findings(explored):
    found = {
        key: (row["dependency"], row["attempts"], row["findings"])
        for key, row in rows_of(explored[1]).items()
    }
    # aiohttp itself sends a GET once more when its reply is lost.
    assert found == {
        ("POST /pay", "bank POST /charges"): ("hard", 2, ["duplicate_write"]),
        ("POST /refund", "bank POST /refunds"): ("hard", 5, []),
        ("POST /review", "orders POST /reviews"): ("soft", 1, ["swallowed_error"]),
        ("GET /stock", "quotes GET /stock"): ("hard", 2, ["no_timeout"]),
        ("GET /basket", "orders GET /items"): ("hard", 4, []),
        ("GET /basket", "quotes GET /prices"): ("hard", 8, ["retry_storm"]),
        ("GET /product", "quotes GET /stars"): ("soft", 6, []),
        ("GET /rate", "quotes GET /rates"): ("soft", 2, []),
        ("GET /rate", "bank GET /rates"): ("hard", 2, ["no_timeout"]),
    }


def test_a_row_gives_the_time_out_the_change_and_what_brings_a_fallback_out(explored):
    rows = rows_of(explored[1])
    product, rates = (
        rows["GET /product", "quotes GET /stars"],
        rows["GET /rate", "quotes GET /rates"],
    )
    assert 0.8 * TIMEOUT_S <= product["timeout_ms"] / 1000 < 1.5
    assert rows["GET /stock", "quotes GET /stock"]["timeout_ms"] is None
    assert (product["response_changed"], rates["response_changed"]) == (True, False)
    assert "lacks" in product["response_change"]
    assert "stars" in product["response_change"]
    assert rows["GET /rate", "bank GET /rates"]["fallback_for"] == rates["callee"]


def test_an_example_shows_the_finding(chain, explored):
    example = rows_of(explored[1])["POST /pay", "bank POST /charges"]["examples"][0]
    calls = chain.mesh.transaction(example)["calls"]
    assert [call["operation"] for call in calls] == ["POST /pay", "POST /charges", "POST /charges"]


def test_it_warns_first_lists_what_it_missed_and_leaves_no_fault(chain, explored):
    _, result, output, errors = explored
    assert "real writes may be lost or doubled" in errors.splitlines()[0]
    assert {"service": "web", "operation": "GET /never-asked-again"} in result["not_reached"]
    assert output.startswith("findings: 5 findings, in 9 calls of 7 entry operations: 6 hard, 3 s")
    assert "\n\n\n" not in output
    assert not faults_in_force(chain)
    lines = map(json.loads, Path(result["journal"]).read_text().splitlines())
    assert "bank POST /charges" in {line.get("call") for line in lines}


def test_each_report_holds_the_findings(explored):
    folder = explored[0]
    failed = ElementTree.parse(folder / "explore.xml").findall(".//testcase[failure]")
    assert len(failed) == 5
    assert "web POST /pay: web -> bank POST /charges" in [case.get("name") for case in failed]
    for suffix in ("md", "html"):
        assert (
            "web tried 2 times and orders tried 4 times"
            in (folder / f"explore.{suffix}").read_text()
        )


@pytest.mark.parametrize("name", ["html", "junit"])
def test_a_reports_commands_name_the_stack(explored, name):
    report = report_of(Exploration.model_validate(explored[1]), " --namespace shop")
    endings = re.findall(r"meshsleuth show \w+([^<\n]*)", FORMATS[name].render(report))
    assert set(endings) == {" --namespace shop"}


def test_a_command_is_a_workload_and_only_new_findings_fail(chain, tmp_path):
    status, result = explore(
        chain, tmp_path, command_flag(chain, tmp_path, "POST /pay"), "--accept"
    )
    assert (status, result["status"]) == (0, "no_findings")
    assert "duplicate_write" in (tmp_path / "meshsleuth-accepted.yaml").read_text()

    both = command_flag(chain, tmp_path, "POST /review", "POST /pay")
    status, result = explore(chain, tmp_path, both)
    details = [detail for row in result["dependencies"] for detail in row["details"]]
    new = [detail["kind"] for detail in details if detail["accepted"] is None]
    assert (status, len(details), new) == (1, 2, ["swallowed_error"])


def test_an_open_breaker_is_noticed_and_spoils_no_other_trial(chain, tmp_path):
    status, result = explore(chain, tmp_path, *locust_flags(chain, tmp_path, "GET /guarded"))
    assert [(one["caller"], one["callee"]) for one in result["circuit_breakers"]] == [
        ("web", "bank")
    ]
    found = {key[1]: row["dependency"] for key, row in rows_of(result).items()}
    assert (status, found) == (0, {"quotes GET /banner": "soft", "bank GET /balance": "hard"})
    eventually(lambda: fetch(chain.door, "/guarded").status == 200)


def test_a_workload_that_fails_with_no_fault_gets_its_diagnosis(chain, tmp_path):
    before = len(chain.mesh.get("faults?state=all")["items"])
    status, result = explore(chain, tmp_path, *locust_flags(chain, tmp_path, "GET /broken"))
    first = result["diagnosis"]["ranking"][0]
    assert (status, first["service"], first["operation"]) == (3, "quotes", "GET /gone")
    assert "no fault was tried" in result["summary"]
    assert len(chain.mesh.get("faults?state=all")["items"]) == before


def test_no_traffic_is_never_a_pass(chain, tmp_path):
    status, result = explore(chain, tmp_path, "--command=true")
    assert (status, result["status"]) == (3, "no_data")
    assert "No request of the workload reached a sidecar" in result["summary"]


def hanging_exploration(chain, folder):
    """Return it once its errors are done, and a call is held."""
    flags = locust_flags(chain, folder, "GET /stock")
    process = start(chain, folder, "--max-wait=200s", "--json", *flags)

    def is_held():
        faults = chain.mesh.get("faults?state=all")["items"]
        return any(f["kind"] == "hang" and f["matched"] and f["ttl_s"] < 200 for f in faults)

    eventually(is_held)
    return process


def test_ctrl_c_gives_the_results_so_far(chain, tmp_path):
    process = hanging_exploration(chain, tmp_path)
    process.send_signal(signal.SIGINT)
    result = json.loads(process.communicate(timeout=60)[0])
    (row,) = result["dependencies"]
    assert (process.returncode, result["state"]) == (3, "stopped")
    assert (row["dependency"], row["untried"]) == ("hard", ["hang"])
    assert not faults_in_force(chain)


def test_no_fault_outlives_a_killed_run(chain, tmp_path):
    process = hanging_exploration(chain, tmp_path)
    process.kill()
    process.communicate(timeout=60)

    def held_calls_have_ended():
        calls = (t["calls"][-1] for t in chain.mesh.get("transactions?window=30s")["items"])
        return any(call["faults"] and call["duration_ms"] > 3000 for call in calls)

    eventually(held_calls_have_ended, 30)
    assert not faults_in_force(chain)
    assert all(fetch(chain.door, "/stock", timeout=5).status == 200 for _ in range(20))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--command=true", "--users=3"], "Leave out Locust's flags"),
        (["--command= "], "--command is empty"),
        (["--command=true", "--max-wait=10"], "--max-wait"),
        (["--command=true", "--max-wait=1h"], "between 0.2 s and 300 s"),
        (["--command=true", "--max-time=5s"], "--max-time must be longer"),
        (["--command=true", "-o", "report.pdf"], "should end in .html"),
        (["--command=true", "--accepted=none.yaml"], "none.yaml"),
        (["--host=http://127.0.0.1:1"], "locustfile.py"),
    ],
)
def test_bad_input_is_refused_before_any_fault(chain, tmp_path, flags, message):
    process = start(chain, tmp_path, *flags)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, output) == (2, "")
    assert message in " ".join(errors.split())
