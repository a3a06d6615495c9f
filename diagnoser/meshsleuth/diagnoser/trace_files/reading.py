"""Read a trace file, or a folder of them: one JSON document or one on each line, plain or gzip."""

import codecs
import gzip
import io
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Buffer, Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

import msgspec

from meshsleuth.common.errors import UserError
from meshsleuth.common.files import text_files
from meshsleuth.contracts.records import Span
from meshsleuth.contracts.spans.reader import Reading
from meshsleuth.diagnoser.trace_files.formats import Found, Unreadable, records_in
from meshsleuth.diagnoser.trace_files.log_records import LogRecord
from meshsleuth.diagnoser.trace_files.log_store import LogStore

MAX_DOCUMENT_BYTES = 2**31
MAX_SPANS = 20_000_000
_GZIP = b"\x1f\x8b"
_FORMATS = "Give OTLP/JSON, Jaeger JSON or Zipkin JSON, plain or gzip."
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_NO_RECORDS = "has no spans under 'resourceSpans', 'data' or 'spans'"
_NAMED_FILES = 5
_RECORDS_PER_REPORT = 10_000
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
class Contents:
    """Of one file, or of all the files in a folder."""

    traces: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    spans: int = 0
    to_name: list[Reading] = field(default_factory=list)
    """The spans that a `SpanNamer` may change or learn from."""
    logs: LogStore = field(default_factory=LogStore)
    defects: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    @property
    def records(self) -> int:
        return self.spans + self.logs.records


@dataclass
class _Damage:
    """What was left out of one file."""

    defects: Counter[str] = field(default_factory=Counter)
    first: str = ""
    """Where that began, and why."""
    not_utf8: list[int] = field(default_factory=list)
    """The line of each one that was left out for its encoding."""

    def leave_out(self, what: str, line: int, error: Exception) -> None:
        self.defects["unreadable_spans" if what == "span" else "unreadable_lines"] += 1
        if _is_about_encoding(error):
            self.not_utf8.append(line)
        self.first = self.first or f"line {line:,}: {_cause(what, error)}"


class _NoRecordsError(UserError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} {cause}. {_FORMATS}")
        self.cause = cause


def _is_about_encoding(error: Exception) -> bool:
    """msgspec has no error class of its own for this."""
    return isinstance(error, UnicodeDecodeError) or "Invalid UTF-8" in str(error)


def _cause(what: str, error: Exception) -> str:
    if _is_about_encoding(error):
        return text_files.NOT_UTF8.removesuffix(".")
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    words = _POSITION.sub("", str(error))[:200]
    if what != "line":
        return f"a {what} cannot be read ({words})"
    if "truncated" in words:
        return "the JSON is cut off"
    if isinstance(error, msgspec.ValidationError):
        return f"the JSON is not that of traces ({words})"
    return f"{words}. JSON allows no comments, no NaN and no comma before a closing bracket"


def read_trace_file(path: Path, progress: Progress, leave_out: Collection[Path] = ()) -> Contents:
    """Of a folder's files, those in `leave_out` are not read."""
    found = Contents()
    try:
        if path.is_dir():
            _read_folder(path, found, progress, {other.resolve() for other in leave_out})
        else:
            _read_file(path, found, progress)
    except OSError as error:
        cause = f"{error.filename or path}: {error.strerror or error}"
        raise UserError(f"Cannot read {cause}. Check the path.") from None
    except OverflowError as error:
        raise UserError(f"{path} has {error}. Export a shorter stretch of time.") from None
    if not found.spans:
        # The spans may be in what was left out.
        advice = " ".join(found.warnings) or "Give a folder that has the files of both."
        raise UserError(f"{path} has log records but no spans, and a ranking needs both. {advice}")
    return found


def _read_folder(folder: Path, found: Contents, progress: Progress, leave_out: set[Path]) -> None:
    # Folders inside it are not read: each may well be an incident of its own.
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    skipped = []
    for done, path in enumerate(paths):
        before = found.records
        if path.resolve() in leave_out:
            skipped.append(f"{path.name} is given by itself")
        elif not path.is_file():
            skipped.append(f"{path.name} is {'a folder' if path.is_dir() else 'not a file'}")
        else:
            try:
                _read_file(path, found, partial(_report_part, progress, done, len(paths)))
            except _NoRecordsError as error:
                is_json = {".json", ".jsonl", ".ndjson", ".gz"} & set(path.suffixes)
                skipped.append(f"{path.name} {error.cause if is_json else _NO_RECORDS}")
            except text_files.NotTextError:
                if found.records > before:
                    raise
                skipped.append(f"{path.name} is not UTF-8 text")
    more = [f"{len(skipped) - _NAMED_FILES:,} more"] if len(skipped) > _NAMED_FILES else []
    causes = "; ".join([*skipped[:_NAMED_FILES], *more])
    if not found.records:
        cause = f"has no file of traces ({causes})" if skipped else "is an empty folder"
        raise _NoRecordsError(folder, cause)
    if skipped:
        found.warnings.append(f"Skipped in {folder}: {causes}.")


def _report_part(progress: Progress, done: int, parts: int, share: float) -> None:
    progress((done + share) / parts)


def _read_file(path: Path, found: Contents, progress: Progress) -> None:
    size, before, damage = path.stat().st_size, found.records, _Damage()
    with path.open("rb") as raw:
        is_gzip = raw.peek(2).startswith(_GZIP)
        stream = io.BufferedReader(_Unzipped(raw, damage.defects)) if is_gzip else raw
        for line, document in _documents(_lines(text_files.as_utf8(stream, path))):
            for item in _readable_in(line, document, damage):
                _take(item, found)
                if size and found.records % _RECORDS_PER_REPORT == 0:
                    progress(raw.tell() / size)
    if len(damage.not_utf8) > _STRAY_BYTES_SHARE * (found.records - before):
        raise text_files.NotTextError(path, text_files.NOT_UTF8, damage.not_utf8[0])
    if found.records == before:
        if damage.first:
            raise _NoRecordsError(path, f"cannot be read at {damage.first}")
        if damage.defects:
            raise _NoRecordsError(path, "is a damaged gzip file")
        raise _NoRecordsError(path, _NO_RECORDS if size else "is empty")
    found.defects.update(damage.defects)
    if unread := damage.defects.total():
        first = f" The first is at {damage.first}." if damage.first else ""
        found.warnings.append(f"{path}: {unread:,} lines or spans could not be read.{first}")


def _take(item: tuple[str, Reading] | LogRecord, found: Contents) -> None:
    if isinstance(item, LogRecord):
        found.logs.add(item)
        return
    trace, (span, raw_path) = item
    found.traces[trace].append(span)
    if raw_path or span.peer or span.kind == "server":
        found.to_name.append(item[1])
    found.spans += 1
    if found.spans > MAX_SPANS:
        raise OverflowError(f"more than {MAX_SPANS:,} spans")


def _readable_in(
    line: int, document: bytes, damage: _Damage
) -> Iterator[tuple[str, Reading] | LogRecord]:
    try:
        for item in _records_in_each(document):
            if isinstance(item, Unreadable):
                damage.leave_out(item.what, line, item.error)
            else:
                yield item
    except _NOT_JSON as error:
        if position := _POSITION.search(str(error)):
            line += document.count(b"\n", 0, int(position[1]))
        damage.leave_out("line", line, error)


def _records_in_each(text: bytes) -> Iterator[Found]:
    """Documents may follow each other with no line of their own, as after `jq .`."""
    try:
        yield from records_in(text)
    except msgspec.DecodeError as error:
        if "trailing characters" not in str(error):
            raise
        for document in _decode_several(text):
            yield from records_in(document)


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
