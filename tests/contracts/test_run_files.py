import pytest

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.run_files import read_run_file

RUN_FILE = (
    '{"version": 1, "build": "café", "runs": [{"services": {"web": {"threads": [4, 5, 6]}}}]}'
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_run_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.json").write_text(RUN_FILE, encoding)
    assert read_run_file(tmp_path / "a.json").build == "café"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("5", "NaN", r"web.threads\[1\]: NaN is not a finite number.*null"),
        ("5", "-Infinity", r"threads\[1\]: -Infinity is not a finite number"),
        ("5", "1e200", r"threads\[1\]: should be less than 1e\+100\.$"),
        (": 1", ': "1"', r'version: "1" is not a version. Write the number 1, without quotes\.$'),
        (": 1", ": null", r"version: null is not a version"),
        (": 1", ": 2", r"version: only version 1 can be read. Upgrade meshsleuth"),
        ("café", "caf\udce9", r"a.json:1: .*Windows-1252"),
    ],
)
def test_a_bad_run_file_is_refused_with_its_real_cause(tmp_path, old, new, cause):
    (tmp_path / "a.json").write_text(RUN_FILE.replace(old, new), "utf-8", "surrogateescape")
    with pytest.raises(UserError, match=cause):
        read_run_file(tmp_path / "a.json")
