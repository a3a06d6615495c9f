"""Ruby's backtraces, as the interpreter, Rails, Sinatra, Puma and Sidekiq print them."""

import re
from collections.abc import Sequence

from meshsleuth.contracts.logs.languages.base import Frame, Thrown, top_frame

_CLASS = r"(?:[A-Z]\w*+::)*+[A-Z]\w*+"
_FRAME = re.compile(r"(?<!\S)(\S+ \([\d.]+\w*\) )?([^\s:]++|<internal:\S+>):(\d+):in [`']([^']+)'")
_TEMPLATE = re.compile(r"(?<!\S)()(app/views/[^\s:]++):(\d+)()$")
_UNCAUGHT = re.compile(rf"(.*) \(({_CLASS})\)")
_PREFIX = r"(?:.{0,200}?(?:\]|:| -) +)??"
_HEADS = (
    re.compile(rf"{_PREFIX}({_CLASS}) \((.*?)(?:\):?)?"),  # Rails
    re.compile(rf".{{0,200}}#<({_CLASS}): ?(.*?)>?"),  # Puma
    re.compile(rf".{{0,40}} - ({_CLASS}) - (.*?):?"),  # Sinatra
    re.compile(rf"{_PREFIX}({_CLASS}): (.*)"),  # Sidekiq, and `logger.error`
)
_SIGN = re.compile(r"(?:Error|Exception|::[A-Z]\w*+)(?: \(|: | - )")
_LIBRARY = re.compile(r"/gems/|/lib/ruby/|(?:^|/)vendor/|^<internal:")
_ANSWERED_4XX = re.compile(
    r"ActiveRecord::(?:RecordNotFound|RecordInvalid|StaleObjectError)|AbstractController::Action"
    r"|ActionController::(?:Routing|Unknown|BadRequest|ParameterMissing|Invalid|MethodNotAllowed)"
)
_MAX_LINES_TO_FRAME = 12


def read(lines: Sequence[str], at: int) -> Thrown | None:
    line = lines[at]
    if ":in " in line and (raised := _FRAME.match(line)):
        return _uncaught(lines, at, raised)
    if not (head := _head_in(line)):
        return None
    frames, end = _frames(lines, at + 1)
    if not frames:
        return None
    fails = not _ANSWERED_4XX.match(head[1])
    return Thrown(head[1], head[2], top_frame(frames), end, fails_request=fails)


def _uncaught(lines: Sequence[str], at: int, raised: re.Match[str]) -> Thrown | None:
    rest = lines[at][raised.end() :]
    if not rest.startswith(": ") or not (named := _UNCAUGHT.fullmatch(rest, 2)):
        return None
    frames, end = _frames(lines, at + 1)
    return Thrown(named[2], named[1], top_frame([_frame(raised), *frames]), end)


def _head_in(line: str) -> re.Match[str] | None:
    if "::" not in line and "Error" not in line and "Exception" not in line:
        return None
    heads = filter(None, (head.fullmatch(line) for head in _HEADS)) if _SIGN.search(line) else ()
    return next((head for head in heads if _SIGN.search(f"{head[1]}: ")), None)


def _frames(lines: Sequence[str], start: int) -> tuple[list[Frame], int]:
    """Its causes follow with frames of their own, and are part of it."""
    frames: list[Frame] = []
    end, is_cause = start, False
    for at in range(start, len(lines)):
        line = lines[at]
        if found := (":in " in line and _FRAME.search(line)) or _TEMPLATE.search(line):
            frames.append(_frame(found))
            end, is_cause = at + 1, False
        elif "Caused by:" in line or "Causes:" in line:
            is_cause = True
        elif at - end >= _MAX_LINES_TO_FRAME or (not is_cause and _head_in(line)):
            break
    return frames, end


def _frame(found: re.Match[str]) -> Frame:
    gem, path, line, function = found.groups()
    return Frame(path, line, function or None, bool(gem or _LIBRARY.search(path)))
