import asyncio
import json
import os
import re
import signal
import subprocess
import threading
from xml.etree import ElementTree

import psutil
import pytest
from aiohttp import web

from meshsleuth.campaigns.gates.check_report import report_of
from meshsleuth.campaigns.gates.check_verdict import CheckResult
from meshsleuth.campaigns.reports import FORMATS
from tests.support.chain import running_chain
from tests.support.checked_commands import script
from tests.support.harness import MESHSLEUTH, TOKEN, eventually, fetch, free_port, frozen, run_cli
from tests.support.servers import planned


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Its own, since a gate sees all traffic."""
    with running_chain(tmp_path_factory.mktemp("checked")) as running:
        yield running


def start_check(stack, folder, text, *flags):
    return subprocess.Popen(
        [*MESHSLEUTH, "check", "--json", *flags, "--", *script(stack, text)],
        env={**os.environ, "MESHSLEUTH_URL": stack.mesh.url, "MESHSLEUTH_TOKEN": TOKEN},
        cwd=folder,
        stdout=subprocess.PIPE,
        text=True,
    )


def result_of(process):
    output, _ = process.communicate(timeout=150)
    return process.returncode, json.loads(output)


def failures_in(result):
    return [(f["service"], f["operation"]) for f in result["findings"] if f["kind"] == "failures"]


def fail_at_orders(stack):
    assert fetch(stack.door, headers=planned(calls=[{"to": "orders", "status": 500}])).status == 502


def test_a_dozen_good_requests_pass_and_the_output_goes_through(stack, tmp_path):
    command = script(stack, "passes(); print('all', 'done'); print('note', file=sys.stderr)")
    done = stack.mesh.cli("check", *command, cwd=tmp_path)
    assert done.returncode == 0, done
    assert done.stdout.startswith("all done\nhealthy: All 12 transactions passed.")
    assert done.stdout.endswith("The check passed. No suspects.\n")
    assert done.stderr.startswith("note\n")


def test_one_failure_in_the_first_moment_and_one_in_the_last_are_reported(stack, tmp_path):
    text = "quote(status=500); passes(300); get('/last', status=503); print('x'); os._exit(0)"
    reports = [f"-ocheck.{suffix}" for suffix in ("xml", "md", "html", "json")]
    status, result = result_of(start_check(stack, tmp_path, text, *reports))
    assert (status, result["status"]) == (1, "suspects")
    assert sorted(failures_in(result)) == [("quotes", "GET /quote"), ("web", "GET /last")]
    assert result["diagnosis"]["transactions"]["passed"] == 300
    assert json.loads((tmp_path / "check.json").read_text()) == result
    failed = ElementTree.parse(tmp_path / "check.xml").findall(".//testcase[failure]")
    assert "failures at quotes GET /quote" in [case.get("name") for case in failed]
    assert all("GET /last" in (tmp_path / f"check.{s}").read_text() for s in ("md", "html"))

    report = report_of(CheckResult.model_validate(result), " --namespace shop")
    for name in ("html", "junit"):
        endings = re.findall(r"meshsleuth show \w+([^<\n]*)", FORMATS[name].render(report))
        assert set(endings) == {" --namespace shop"}


def test_failures_just_before_and_just_after_do_not_count(stack, tmp_path):
    stack.orders.release.clear()
    # It begins before the command, and fails while the command runs.
    plan = planned(calls=[{"to": "orders", "hang": True, "status": 500}])
    earlier = threading.Thread(target=fetch, args=(stack.door,), kwargs={"headers": plan})
    earlier.start()
    fail_at_orders(stack)
    text = "pathlib.Path('began').touch(); wait_for('go'); passes()"
    process = start_check(stack, tmp_path, text)
    eventually((tmp_path / "began").exists)
    stack.orders.release.set()
    earlier.join()
    children = psutil.Process(process.pid).children()
    (tmp_path / "go").touch()
    eventually(lambda: not any(child.is_running() for child in children))
    # Longer than `check` allows for a record's way to Redis.
    threading.Event().wait(0.1)
    fail_at_orders(stack)
    status, result = result_of(process)
    totals = result["diagnosis"]["transactions"]
    assert (status, totals["passed"], totals["failed"]) == (0, 12, 0)


def test_it_waits_for_work_that_fails_long_after_the_response(stack, tmp_path):
    tasks = []

    async def fail_late(_):
        await asyncio.sleep(4.5)
        return web.Response(status=500)

    async def answer_first(request):
        async def call():
            await asyncio.sleep(0.5)
            url = f"http://127.0.0.1:{stack.web.exits['quotes']}/late"
            await stack.web._session.get(url, headers={"traceparent": traceparent})

        traceparent = request.headers["traceparent"]
        tasks.append(asyncio.create_task(call()))
        return web.Response()

    stack.quotes.routes["/late"], stack.web.routes["/early"] = fail_late, answer_first
    status, result = result_of(start_check(stack, tmp_path, "passes(); get('/early')"))
    assert (status, failures_in(result)) == (1, [("quotes", "GET /late")])


def test_it_waits_for_a_diagnoser_that_lags(stack, tmp_path):
    text = "pathlib.Path('began').touch(); wait_for('go'); passes(); quote(status=500)"
    process = start_check(stack, tmp_path, text)
    eventually((tmp_path / "began").exists)
    children = psutil.Process(process.pid).children()
    with frozen(stack.mesh.processes["diagnoser"].pid):
        (tmp_path / "go").touch()
        eventually(lambda: not any(child.is_running() for child in children))
    status, result = result_of(process)
    assert (status, failures_in(result)) == (1, [("quotes", "GET /quote")])


def test_health_checks_and_a_few_requests_are_no_pass(stack, tmp_path):
    text = "[get('/healthz') for _ in range(30)]; passes(2)"
    status, result = result_of(start_check(stack, tmp_path, text, "-o", "check.xml"))
    assert (status, result["status"]) == (3, "no_data")
    assert "only 2 of the 5 requests" in result["summary"]
    assert ElementTree.parse(tmp_path / "check.xml").getroot().get("errors") == "1"


def test_an_accepted_finding_excuses_a_suspect_and_never_the_command(stack, tmp_path):
    text = "passes(); quote(status=500)"
    status, result = result_of(start_check(stack, tmp_path, text, "--accept"))
    assert (status, result["summary"]) == (0, "Every finding is accepted.")
    status, result = result_of(start_check(stack, tmp_path, text + "; sys.exit(7)"))
    assert (status, result["status"], result["command"]["exit_status"]) == (1, "command_failed", 7)
    assert result["findings"][0]["accepted"]


STUBBORN_CHILDREN = """
    import subprocess
    def note(number, _):
        pathlib.Path('got').write_text(str(number))
        sys.exit(0)
    signal.signal(signal.SIGINT, note), signal.signal(signal.SIGTERM, note)
    subprocess.Popen(['sh', '-c', 'trap "" INT; sleep 100'], start_new_session={own_session})
    quote(status=500)
    pathlib.Path('began').touch()
    time.sleep(100)
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_command_and_the_report_still_comes(stack, tmp_path, number):
    process = start_check(stack, tmp_path, STUBBORN_CHILDREN.format(own_session=True))
    eventually((tmp_path / "began").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    status, result = result_of(process)
    assert (tmp_path / "got").read_text() == str(int(number))
    assert (status, result["command"]["interrupted"]) == (1, True)
    assert failures_in(result) == [("quotes", "GET /quote")]
    eventually(lambda: all(map(has_ended, family)), 10)


def test_the_command_does_not_outlive_a_killed_check(stack, tmp_path):
    with start_check(stack, tmp_path, STUBBORN_CHILDREN.format(own_session=False)) as process:
        eventually((tmp_path / "began").exists)
        command = next(c for c in psutil.Process(process.pid).children() if c.name() != "sh")
        family = [command, *command.children(recursive=True)]
        process.kill()
    eventually(lambda: all(map(has_ended, family)), 10)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--url=http://127.0.0.1:{closed}", "touch", "ran"], "No diagnoser answers"),
        (["--accepted=missing.yaml", "touch", "ran"], "missing.yaml"),
        (["-o", "check.pdf", "touch", "ran"], "should end in"),
        (["--", "no-such-program"], "Cannot run 'no-such-program'"),
        (["--", "touch ran"], "sh -c"),
        ([], "Name the command"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(stack, tmp_path, arguments, said):
    arguments = [one.format(closed=free_port()) for one in arguments]
    done = run_cli("check", *arguments, env={"MESHSLEUTH_URL": stack.mesh.url}, cwd=tmp_path)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert said in done.stderr
