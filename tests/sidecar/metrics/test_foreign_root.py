"""The reader has more rights than a service, so it opens only plain files of that service."""

import errno

import pytest

from meshsleuth.sidecar.procfs.foreign_root import read_regular
from tests.sidecar.metrics.sandboxes import open_descriptors


@pytest.mark.parametrize(
    "link",
    [
        pytest.param("ln -s {folder}/file /link", id="absolute"),
        pytest.param("ln -s ../../../../../..{folder}/file /link", id="above-the-root"),
        pytest.param("ln -s {folder} /folder; ln -s folder/file /link", id="through-a-folder"),
        pytest.param("ln -s /proc/self/root{folder}/file /link", id="through-proc"),
    ],
)
def test_a_link_leads_to_the_services_file_and_not_to_ours(sandbox, tmp_path, link):
    (tmp_path / "file").write_text("ours")
    sandbox.run(f"mkdir -p {tmp_path}; printf theirs > {tmp_path}/file")
    sandbox.run(link.format(folder=tmp_path))

    assert read_regular(sandbox.pid, "/link", 100) == b"theirs"


@pytest.mark.parametrize(
    ("command", "code"),
    [
        pytest.param("mkfifo /file", errno.EINVAL, id="fifo"),
        pytest.param("ln -s /dev/zero /file", errno.EINVAL, id="device"),
        pytest.param("mkdir /file", errno.EINVAL, id="folder"),
        pytest.param("ln -s file /file", errno.ELOOP, id="loop"),
        pytest.param("true", errno.ENOENT, id="missing"),
    ],
)
def test_what_is_not_a_plain_file_is_refused_and_nothing_stays_open(sandbox, command, code):
    sandbox.run(command)
    before = open_descriptors()

    with pytest.raises(OSError, match=f"Errno {code}]"):
        read_regular(sandbox.pid, "/file", 100)

    assert open_descriptors() == before


def test_a_huge_file_is_read_only_in_part(sandbox):
    sandbox.run("truncate -s 100G /file")

    assert read_regular(sandbox.pid, "/file", 100) == bytes(100)
