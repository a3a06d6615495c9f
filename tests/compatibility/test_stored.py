"""What a release stored opens whole. An answer may gain fields, but not lose or change a fact."""

import json
import shutil
from pathlib import Path

import pytest

from meshsleuth.contracts.api.ranking import Ranking
from meshsleuth.contracts.api.services import Topology
from meshsleuth.contracts.faults.spec import Fault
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

    # A ranking's sentences are written anew for each answer, and may be reworded.
    ranking = then["redis"]["ranking?method=ochiai"]
    for part, sentence in [(ranking, "summary"), *((entry, "why") for entry in ranking["ranking"])]:
        del part[sentence]
    assert cut_to(now, then["redis"]) == then["redis"]


def test_files_give_the_same_answers(stored, tmp_path):
    then = json.loads((stored / "answers.json").read_text())["files"]

    now = ask_files(shutil.copytree(stored / "state", tmp_path / "state"), list(then))

    assert cut_to(now, then) == then


def test_a_run_file_is_read_whole(stored):
    then = json.loads((stored / "run-file.json").read_text())

    now = json.loads(read_run_file(stored / "run-file.json").model_dump_json())

    assert cut_to(now, then) == then


def test_commands_read_the_answers_of_a_diagnoser_from_that_release(stored):
    then = json.loads((stored / "answers.json").read_text())["redis"]
    fault = next(question for question in then if question.startswith("faults/"))
    for model, question in [
        (Ranking, "ranking?method=ochiai"),
        (Topology, "topology"),
        (Fault, fault),
    ]:
        read = model.model_validate(then[question]).model_dump(mode="json")
        assert cut_to(read, then[question]) == then[question]
