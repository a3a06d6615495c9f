"""Turn a user's file into text. Every reader of such a file comes through here.

The rule is that of the WHATWG Encoding Standard, as `webencodings` implements it: a byte-order
mark names the encoding, and a file without one is UTF-8. That covers Notepad, PowerShell's `>`
and Excel's "CSV UTF-8" and "Unicode Text".

Nothing is guessed. Windows-1252 cannot be told from the other code pages, and libraries that
guess can take valid UTF-8 for one of them. A byte that is not UTF-8 is decoded to a lone
surrogate, which no real text holds, so that a reader can name its line or write it back.
"""

import io
import re
from collections.abc import Buffer
from pathlib import Path
from typing import IO, Any

import webencodings

from meshsleuth.common.errors import UserError

NOT_UTF8 = (
    "it has a character that is not in UTF-8, so it was probably saved in Windows-1252 or "
    "another older encoding. Save it as UTF-8."
)
_KEEP_BYTES = "surrogateescape"
_UNDECODED = re.compile("[\udc80-\udcff]")
_CHUNK_BYTES = 2**18


class NotTextError(UserError):
    def __init__(self, label: Path | str, cause: str, line: int | None = None) -> None:
        super().__init__(f"{label}:{line}: {cause}" if line else f"{label}: {cause}")
        self.cause = cause


def read_text(path: Path, max_bytes: int, *, ascii_only: bool = False) -> str:
    return decode(read_bytes(path, max_bytes), path, ascii_only=ascii_only)


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise NotTextError(path, f"{error.strerror}. Check the path.") from None
    if len(content) > max_bytes:
        raise NotTextError(path, f"the file is over {max_bytes >> 20} MiB. Give a smaller one.")
    return content


def decode(content: bytes, label: Path | str, *, ascii_only: bool = False) -> str:
    """Return the text, with `\\n` for each line end, or say why it is not text.

    With `ascii_only`, the caller needs only the file's ASCII, which all code pages share. A
    comment or a title in one of them then does not spoil the file: it gets U+FFFD marks.
    """
    text = decode_exactly(content, label).replace("\r\n", "\n").replace("\r", "\n")
    if ascii_only:
        return _UNDECODED.sub("\N{REPLACEMENT CHARACTER}", text)
    if undecoded := _UNDECODED.search(text):
        raise NotTextError(label, NOT_UTF8, text.count("\n", 0, undecoded.start()) + 1)
    return text


def decode_exactly(content: bytes, label: Path | str) -> str:
    """Drop only the byte-order mark. `encode` gives back the other bytes, unless in UTF-16."""
    text = _Decoder(label).decode(content, final=True)
    if "\0" in text:
        raise NotTextError(
            label,
            "not text. It may be a workbook, an archive, or UTF-16 without a byte-order mark. "
            "Save it as UTF-8 text.",
        )
    return text


def encode(text: str) -> bytes:
    return text.encode("utf-8", _KEEP_BYTES)


def refuse_utf16(content: bytes, label: Path | str, program: str) -> None:
    """For a file that another program will read, whose own complaint would not name the cause."""
    if b"\0" in content:
        raise NotTextError(
            label, f"it is binary or UTF-16, which {program} cannot read. Save it as UTF-8."
        )


def as_utf8(stream: IO[bytes], label: Path | str) -> IO[bytes]:
    """Re-encode a stream of any length as UTF-8 without a byte-order mark, a chunk at a time.

    Bytes that are not UTF-8 pass unchanged, so that one damaged line does not spoil the rest.
    The parser of that line will refuse it, and `NOT_UTF8` words the cause.
    """
    return io.BufferedReader(_Utf8Stream(stream, _Decoder(label)), _CHUNK_BYTES)


class _Decoder:
    def __init__(self, label: Path | str) -> None:
        self._label = label
        self._decoder: Any = webencodings.IncrementalDecoder("utf-8", _KEEP_BYTES)

    def decode(self, content: bytes, *, final: bool) -> str:
        try:
            return str(self._decoder.decode(content, final))
        except UnicodeDecodeError:
            raise NotTextError(
                self._label, "it starts as UTF-16, but is damaged or cut off. Save it again."
            ) from None


class _Utf8Stream(io.RawIOBase):
    def __init__(self, stream: IO[bytes], decoder: _Decoder) -> None:
        self._stream = stream
        self._decoder = decoder
        self._pending = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        while not (count := self._pending.readinto(buffer)):
            if not (chunk := self._stream.read(_CHUNK_BYTES)):
                break
            # Never final: a stream that is cut off within a character just ends before it.
            self._pending = io.BytesIO(encode(self._decoder.decode(chunk, final=False)))
        return count
