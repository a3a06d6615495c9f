import json
import os
import signal
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from meshsleuth.demo.stack.bugs import FAULTS
from tests.support.harness import MESHSLEUTH, eventually, require, run_cli

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def assert_found_alone(output):
    result = json.loads(output)
    (first,) = (entry for entry in result["ranking"] if entry["rank"] == 1)
    assert first["service"] == result["injected"]["service"]
    assert result["injected"]["operation"] in (None, first["operation"])


def marked_processes(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("DEMO_TEST_MARK") == mark:
                found.append(process)
    return found


@pytest.mark.parametrize("fault", [name for name in FAULTS if name != "server-error"])
def test_each_named_fault_is_ranked_first_and_alone(fault):
    mark = uuid.uuid4().hex
    done = run_cli("demo", "--json", "--seconds=3", "--fault", fault, env={"DEMO_TEST_MARK": mark})
    assert done.returncode == 0, done.stderr
    assert_found_alone(done.stdout)
    assert marked_processes(mark) == []


def test_with_no_fault_it_is_healthy_even_on_the_stand_in_for_redis(tmp_path):
    done = run_cli("demo", "--json", "--seconds=3", "--fault=none", env={"PATH": str(tmp_path)})
    result = json.loads(done.stdout)
    assert (result["status"], result["injected"]) == ("healthy", None)
    assert "Nothing is kept" in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_no_process_outlives_the_demo(ending):
    mark = uuid.uuid4().hex
    with subprocess.Popen([*MESHSLEUTH, "demo"], env=os.environ | {"DEMO_TEST_MARK": mark}) as demo:
        eventually(lambda: len(marked_processes(mark)) > 20)
        demo.send_signal(ending)
    eventually(lambda: not marked_processes(mark))


@pytest.mark.timeout(600)
def test_the_default_fault_is_found_by_an_installed_wheel(tmp_path):
    uv = require("uv")
    python = tmp_path / "venv/bin/python"
    for command in (
        ["build", "--out-dir", tmp_path, ROOT],
        ["venv", "--python", MESHSLEUTH[0], tmp_path / "venv"],
        ["pip", "install", "--python", python, "-r", ROOT / "requirements/runtime.txt"],
        [
            "pip",
            "install",
            "--python",
            python,
            "--no-index",
            "--find-links",
            tmp_path,
            "meshsleuth",
        ],
    ):
        subprocess.run([uv, "--quiet", *command], check=True, cwd=tmp_path)

    command = [tmp_path / "venv/bin/meshsleuth", "demo", "--json", "--seconds=3"]
    assert_found_alone(subprocess.check_output(command, cwd=tmp_path))
