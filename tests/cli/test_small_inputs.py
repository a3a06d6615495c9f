import json
from pathlib import Path

import pytest

from meshsleuth.cli.csv_input import read_columns
from tests.support.harness import run_cli


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.3\n-1.2\n0.5\n", [0.3, -1.2, 0.5]),
        ("1\n+1\n.5\n", [1, 1, 0.5]),
        ("y\n1\n\N{MINUS SIGN}2\n", [1, -2]),
        ("t,y\n-2,-1.5\n-1,.5\n0,1\n", [-1.5, 0.5, 1]),
    ],
)
def test_a_number_with_a_sign_or_no_whole_part_is_no_name(text, values, tmp_path):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    assert read_columns(tmp_path / "a.csv", None, [], None)[1] == [values]


def test_rows_of_totals_are_no_values(tmp_path):
    (tmp_path / "a.csv").write_text("time,ms\n10:00,1\n10:01,3\nTotal,4\nMittelwert,2\n")
    assert read_columns(tmp_path / "a.csv", None, [], None)[1] == [[1, 3]]


@pytest.mark.parametrize("flags", [["--users=3"], ["--command=true", "--", "--tags=buy"]])
def test_record_refuses_locusts_flags_when_it_runs_no_locust(flags):
    done = run_cli("record", "--build=v1", "--url=http://127.0.0.1:1", *flags)
    assert done.returncode == 2
    assert "Add -f or --host" in done.stderr


def test_the_commands_that_only_give_a_path_give_it_as_json(tmp_path):
    copied = run_cli("demo", "--json", "--copy-to", tmp_path / "shop")
    assert json.loads(copied.stdout) == {"folder": str(tmp_path / "shop")}
    assert Path(json.loads(run_cli("load", "--hook", "--json").stdout)["hook"]).is_file()
