"""What a release stored opens whole. An answer may gain fields, and may not lose or change one."""

import json
import shutil
from pathlib import Path

import pytest

from meshsleuth.contracts.run_files import read_run_file
from tests.compatibility.stored import ask_files, ask_redis

pytestmark = pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name
)


def cut_to(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: cut_to(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(cut_to, now, then))
    return now


def test_a_redis_dump_gives_the_same_answers(stored, tmp_path):
    then = json.loads((stored / "answers.json").read_text())

    now = ask_redis(stored / "dump.rdb", tmp_path, then["now_s"], list(then["redis"]))

    assert cut_to(now, then["redis"]) == then["redis"]


def test_files_give_the_same_answers(stored, tmp_path):
    then = json.loads((stored / "answers.json").read_text())["files"]

    now = ask_files(shutil.copytree(stored / "state", tmp_path / "state"), list(then))

    assert cut_to(now, then) == then


def test_a_run_file_is_read_whole(stored):
    then = json.loads((stored / "run-file.json").read_text())

    now = json.loads(read_run_file(stored / "run-file.json").model_dump_json())

    assert cut_to(now, then) == then
