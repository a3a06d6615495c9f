import codecs
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshsleuth.common.errors import UserError
from meshsleuth.common.files import text_files

TEXT = "name\ncafé, 812 µs, 日本 🙂\n"
SAVED = {
    "utf-8": TEXT.encode(),
    "utf-8-with-bom": TEXT.encode("utf-8-sig"),
    "utf-16-le": codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(form):
    assert text_files.decode(SAVED[form], "f") == TEXT


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_line_ends_become_line_feeds(end):
    assert text_files.decode(TEXT.replace("\n", end).encode(), "f") == TEXT


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_valid_utf8_is_never_misread(text):
    assert text_files.decode(text.encode(), "f") == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("a\r\ncafé".encode("cp1252"), "f:2: .*Windows-1252", id="windows-1252"),
        pytest.param(TEXT.encode("utf-16-le"), "f: .*UTF-16 without", id="no-mark"),
        pytest.param(SAVED["utf-16-le"][:-1], "f: .*cut off", id="cut"),
        pytest.param(b"PK\x03\x04\x14\x00", "f: .*workbook", id="workbook"),
    ],
)
def test_a_refusal_names_the_cause(content, message):
    with pytest.raises(UserError, match=message):
        text_files.decode(content, "f")


def test_a_reader_of_ascii_gets_marks_for_an_older_encoding():
    assert text_files.decode(b"a # caf\xe9", "f", ascii_only=True) == "a # caf\ufffd"


def test_exact_decoding_gives_the_bytes_back():
    content = b"caf\xe9 \xc3\xa9\r\n"
    assert text_files.encode(text_files.decode_exactly(content, "f")) == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stream_of_many_chunks_comes_out_as_utf8_lines(encoding):
    text = TEXT * 30_000
    with gzip.open(io.BytesIO(gzip.compress(text.encode(encoding), 1))) as packed:
        assert list(text_files.as_utf8(packed, "f")) == text.encode().splitlines(keepends=True)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param(b"caf\xe9\nok\n", b"caf\xe9\nok\n", id="one-bad-line"),
        pytest.param("ok\nab".encode("utf-16")[:-1], b"ok\na", id="cut-off"),
    ],
)
def test_damage_in_a_stream_spoils_only_its_line(content, expected):
    assert text_files.as_utf8(io.BytesIO(content), "f").read() == expected
