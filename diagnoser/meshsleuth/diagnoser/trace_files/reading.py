"""Read a trace file: one JSON document or one on each line, plain or gzip."""

import codecs
import gzip
import io
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Buffer, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO

import msgspec

from meshsleuth.common.errors import UserError
from meshsleuth.common.files import text_files
from meshsleuth.contracts.records import Span
from meshsleuth.contracts.spans.reader import Reading
from meshsleuth.diagnoser.trace_files.formats import Found, spans_in

MAX_DOCUMENT_BYTES = 2**31
MAX_SPANS = 20_000_000
_GZIP = b"\x1f\x8b"
_FORMATS = "Give OTLP/JSON, Jaeger JSON or Zipkin JSON, plain or gzip."
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SPANS_PER_REPORT = 10_000
_LINES_TO_TELL = 3
_PIECE_BYTES = 2**20
_STRAY_BYTES_SHARE = 0.01
"""An exporter that cuts a long value in mid-character spoils a rare span. More than this guess at
"rare" means a file in another encoding, of which whole services would be left out."""
_POSITION = re.compile(r" \(byte (\d+)\)")
_decode_several = msgspec.json.Decoder(msgspec.Raw).decode_lines

type Progress = Callable[[float], None]
"""Gets the share of the work that is done."""


@dataclass
class TraceFile:
    traces: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    defects: Counter[str] = field(default_factory=Counter)
    spans: int = 0
    to_name: list[Reading] = field(default_factory=list)
    """The spans that a `SpanNamer` may change or learn from."""
    first_trouble: str = ""
    """Where the first line or span was left out, and why."""
    not_utf8: list[int] = field(default_factory=list)
    """The line of each one that was left out for its encoding."""

    def leave_out(self, defect: str, line: int, error: Exception) -> None:
        self.defects[defect] += 1
        if _is_about_encoding(error):
            self.not_utf8.append(line)
        self.first_trouble = self.first_trouble or f"line {line:,}: {_cause(defect, error)}"


def _is_about_encoding(error: Exception) -> bool:
    """msgspec has no error class of its own for this."""
    return isinstance(error, UnicodeDecodeError) or "Invalid UTF-8" in str(error)


def _cause(defect: str, error: Exception) -> str:
    if _is_about_encoding(error):
        return text_files.NOT_UTF8.removesuffix(".")
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    words = _POSITION.sub("", str(error))[:200]
    if defect == "unreadable_spans":
        return f"a span cannot be read ({words})"
    if "truncated" in words:
        return "the JSON is cut off"
    if isinstance(error, msgspec.ValidationError):
        return f"the JSON is not that of traces ({words})"
    return f"{words}. JSON allows no comments, no NaN and no comma before a closing bracket"


def read_trace_file(path: Path, progress: Progress) -> TraceFile:
    found = TraceFile()
    try:
        size = path.stat().st_size
        with path.open("rb") as raw:
            is_gzip = raw.peek(2).startswith(_GZIP)
            stream = io.BufferedReader(_Unzipped(raw, found.defects)) if is_gzip else raw
            for line, document in _documents(_lines(text_files.as_utf8(stream, path))):
                _take(line, document, found, lambda: progress(raw.tell() / size) if size else None)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except OverflowError as error:
        raise UserError(f"{path} has {error}. Export a shorter stretch of time.") from None
    if len(found.not_utf8) > _STRAY_BYTES_SHARE * found.spans:
        raise text_files.NotTextError(path, text_files.NOT_UTF8, found.not_utf8[0])
    if not found.spans:
        if found.first_trouble:
            cause = f"cannot be read at {found.first_trouble}"
        elif found.defects["unreadable_lines"]:
            cause = "is a damaged gzip file"
        else:
            cause = "has no spans under 'resourceSpans', 'data' or 'spans'" if size else "is empty"
        raise UserError(f"{path} {cause}. {_FORMATS}")
    return found


def _take(line: int, document: bytes, found: TraceFile, report: Callable[[], None]) -> None:
    try:
        for item in _spans_in_each(document):
            if isinstance(item, Exception):
                found.leave_out("unreadable_spans", line, item)
                continue
            trace, (span, raw_path) = item
            found.traces[trace].append(span)
            if raw_path or span.peer or span.kind == "server":
                found.to_name.append(item[1])
            found.spans += 1
            if found.spans % _SPANS_PER_REPORT == 0:
                report()
                if found.spans > MAX_SPANS:
                    raise OverflowError(f"more than {MAX_SPANS:,} spans")
    except _NOT_JSON as error:
        if position := _POSITION.search(str(error)):
            line += document.count(b"\n", 0, int(position[1]))
        found.leave_out("unreadable_lines", line, error)


def _spans_in_each(text: bytes) -> Iterator[Found]:
    """Documents may follow each other with no line of their own, as after `jq .`."""
    try:
        yield from spans_in(text)
    except msgspec.DecodeError as error:
        if "trailing characters" not in str(error):
            raise
        for document in _decode_several(text):
            yield from spans_in(document)


class _Unzipped(io.RawIOBase):
    """Ends where the damage begins, so that all before it is used."""

    def __init__(self, packed: IO[bytes], defects: Counter[str]) -> None:
        self._stream: gzip.GzipFile | None = gzip.GzipFile(fileobj=packed)
        self._defects = defects

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        try:
            return self._stream.readinto1(buffer) if self._stream else 0
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self._stream = None
            self._defects["unreadable_lines"] += 1
            return 0


def _lines(stream: IO[bytes]) -> Iterator[bytes]:
    while line := stream.readline(_PIECE_BYTES):
        if not line.endswith(b"\n"):
            line = _whole_line(line, stream)
        # Files that were joined with `cat` have a byte-order mark where each began.
        yield line.removeprefix(codecs.BOM_UTF8)


def _whole_line(start: bytes, stream: IO[bytes]) -> bytes:
    """One `readline` would hold a huge line twice: in pieces, and joined."""
    whole, piece = io.BytesIO(), start
    whole.write(start)
    while not piece.endswith(b"\n") and (piece := stream.readline(_PIECE_BYTES)):
        whole.write(piece)
        _check_size(whole.tell())
    return whole.getvalue()


def _documents(lines: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield each with the number of its first line.

    Each line is a document if one of the first is, since `tail -c` cuts the very first.
    """
    first: list[bytes] = []
    filled = 0
    for line in lines:
        first.append(line)
        if _is_document(line):
            numbered = enumerate(chain(first, lines), start=1)
            yield from ((number, text) for number, text in numbered if not text.isspace())
            return
        filled += not line.isspace()
        if filled == _LINES_TO_TELL or (filled == 1 and line.strip() == b"["):
            break
    whole = io.BytesIO()
    whole.writelines(first)
    for line in lines:
        whole.write(line)
        _check_size(whole.tell())
    if filled:
        yield 1, whole.getvalue()


def _is_document(line: bytes) -> bool:
    # An indented one is the only item of an array that spans lines.
    if line.startswith((b"{", b"[")):
        with suppress(*_NOT_JSON):
            msgspec.json.decode(line, type=msgspec.Raw)
            return True
    return False


def _check_size(length: int) -> None:
    if length > MAX_DOCUMENT_BYTES:
        raise OverflowError(f"a JSON document of more than {MAX_DOCUMENT_BYTES >> 30} GB")
