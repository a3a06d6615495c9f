"""The injectors that run other programs, with scripts in the place of Pumba and Docker."""

import json
import os

import psutil
import pytest

from meshsleuth.common.errors import UserError
from meshsleuth.injectors.base import Injection, Stack
from meshsleuth.injectors.command import Command, CommandFault
from meshsleuth.injectors.connectors import Local, Ssh, SshSettings
from meshsleuth.injectors.pumba import Pumba, PumbaFault, PumbaSettings
from tests.support.harness import eventually
from tests.support.outside_servers import start_sshd

DOCKER = """#!/bin/sh
case "$*" in
  *pumba.skip*) ;;
  ps*) echo api ;;
  container*) cat state.json ;;
  image*) exit 1 ;;
  pull*) echo "$3" > pulled ;;
esac
"""
PUMBA = """#!/bin/sh
[ "$1" = --version ] && exit
trap '{on_term}' TERM
echo "$@" > arguments
while :; do sleep .05; done
"""


@pytest.fixture(params=["here", "over-ssh"])
def command(request, processes, tmp_path):
    connector = Local(None, tmp_path)
    if request.param == "over-ssh":
        connector = Ssh(SshSettings.model_validate(start_sshd(processes, "east")), tmp_path)
    return Command(None, Stack(connector, None, None))


def runs(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_background_job_goes_on_but_a_slow_command_dies_whole(command, tmp_path):
    pid, injection = tmp_path / "pid", Injection("a", [], 60)
    job = f"sleep 60 & echo $! > {pid}"
    fault = CommandFault(run=job, undo=f"kill $(cat {pid})", timeout="20s")
    command.apply(fault, injection)
    assert runs(pid)
    assert command.undo(fault, injection).applied

    with pytest.raises(UserError, match="took over 2 s"):
        command.apply(CommandFault(run=f"{job}; wait", undo="true", timeout="2s"), injection)
    eventually(lambda: not runs(pid))

    with pytest.raises(UserError, match=r"status 3\. It says: no"):
        command.apply(CommandFault(run="echo no >&2; exit 3", undo="true"), injection)


@pytest.mark.parametrize(
    ("on_term", "is_undone"),
    [
        pytest.param("exit 0", True, id="clean"),
        pytest.param("exit 1", False, id="fails"),
        pytest.param("kill -KILL $$", False, id="killed"),
        pytest.param("echo failed to stop netem container; exit 0", False, id="only-warns"),
        pytest.param("sed -i s/early/late/ state.json; exit 1", True, id="target-restarted"),
    ],
)
def test_pumba_pulls_nothing_itself_and_must_clean_up(on_term, is_undone, tmp_path, monkeypatch):
    for name, script in {"docker": DOCKER, "pumba": PUMBA.format(on_term=on_term)}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o700)
    state = {"Running": True, "Paused": False, "StartedAt": "early"}
    (tmp_path / "state.json").write_text(json.dumps([{"State": state}]))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    settings = PumbaSettings(tc_image="tc", settle="0s")
    pumba = Pumba(settings, Stack(Local(None, tmp_path), None, None))
    fault = PumbaFault(kind="loss", container="api", percent=5)

    injection = Injection("a", pumba.find_targets(fault), 60)
    assert (tmp_path / "pulled").read_text() == "tc\n"
    pumba.apply(fault, injection)
    arguments = tmp_path / "arguments"
    eventually(lambda: arguments.exists() and arguments.read_text())
    assert "--tc-image=tc --pull-image=false loss" in arguments.read_text()

    if is_undone:
        assert pumba.undo(fault, injection).applied
    else:
        with pytest.raises(UserError, match="may still have the fault: api"):
            pumba.undo(fault, injection)
