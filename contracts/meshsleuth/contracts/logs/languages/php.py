"""PHP's fatal errors, bare or as php-fpm, Apache and nginx wrap them, and Laravel's exceptions."""

import re
from collections.abc import Sequence

from meshsleuth.contracts.logs.languages.base import Frame, Thrown, top_frame

_FATAL = re.compile(r"(?:^|PHP )((?:Fatal|Parse|Recoverable fatal|Catchable fatal) error): +")
_PLACE = r"(?P<path>\S{1,500}?)(?::| on line )(?P<line>\d+)"
_UNCAUGHT = re.compile(r"Uncaught (?:exception ')?([\w\\]+)(?:' with message|:)? ?")
_MESSAGE = re.compile(rf"(?P<message>.*?) ?\bin {_PLACE}(?=$|[\n\";,]|\s*(?:Stack|PHP))", re.DOTALL)
_LOGGED_OBJECT = re.compile(
    rf"\[object\] \((?P<type>[\w\\]+)\(code: \w+\): (?P<message>.*?) at {_PLACE}\)"
)
_CALL = re.compile(r"#\d+ (?:([^\s(]{1,500})\((\d+)\)|\[internal function\]): ([^\s(]+)")
_FROM_WORKER = re.compile(r'.{0,120}? said into std(?:err|out): "(.*?)"?(?:, pipe is closed)?')
_CONTINUATION = re.compile(
    r'Stack trace:|#\d+ |  thrown in |Next [\w\\]+|\[stacktrace\]|\[previous exception\]|"\}'
)
_UPSTREAM = re.compile(r'upstream: "fastcgi://(unix:|127\.|\[::1\])?')
_LIBRARY = re.compile(r"/vendor/|/wp-(?:includes|admin)/|^/usr/(?:share|local/lib)/php/")
_MAX_MESSAGE_LINES = 4
_MAX_READ = 16_384


def read(lines: Sequence[str], at: int) -> Thrown | None:
    line = lines[at]
    if "[object] (" in line and (logged := _LOGGED_OBJECT.search(line)):
        text, end = _entry(lines, at)
        kind = logged["type"].replace("\\\\", "\\")
        return Thrown(kind, logged["message"], _top_frame(logged, text), end)
    if " error: " not in line or not (fatal := _FATAL.search(line)):
        return None
    text, end = _entry(lines, at)
    rest = text.partition(fatal[0])[2]
    uncaught = _UNCAUGHT.match(rest)
    if not (found := _MESSAGE.match(rest, uncaught.end() if uncaught else 0)):
        return None
    is_from_nginx = "FastCGI sent in stderr" in line
    upstream = _UPSTREAM.search(lines[end - 1])
    return Thrown(
        uncaught[1] if uncaught else fatal[1],
        found["message"].partition("\n")[0],
        _top_frame(found, rest.partition("\nNext ")[0]),
        end,
        # Where PHP has a container of its own, the error is not nginx's.
        fails_request=not is_from_nginx or bool(upstream and upstream[1]),
        channel="nginx" if is_from_nginx else "log" if "PHP " in fatal[0] else "page",
    )


def _entry(lines: Sequence[str], start: int) -> tuple[str, int]:
    end = start + 1
    for at in range(end, len(lines)):
        if _CONTINUATION.match(_unwrapped(lines[at])):
            end = at + 1
        elif at - end >= _MAX_MESSAGE_LINES or " error: " in lines[at] or "[object]" in lines[at]:
            break
    text = "\n".join(map(_unwrapped, lines[start:end]))[:_MAX_READ]
    # Apache escapes the line breaks.
    return re.sub(r"\\n(?=Stack trace:|#\d|  thrown)", "\n", text), end


def _unwrapped(line: str) -> str:
    return wrapped[1] if (wrapped := _FROM_WORKER.fullmatch(line)) else line


def _top_frame(thrown_at: re.Match[str], text: str) -> Frame | None:
    """A line of the trace names a call and its place, so a place's function is on the next."""
    calls = _CALL.findall(text)
    places = [(thrown_at["path"], thrown_at["line"]), *(call[:2] for call in calls)]
    functions = [*(call[2].rpartition("\\")[2] for call in calls), None]
    return top_frame(
        Frame(path, line, function, bool(_LIBRARY.search(path)))
        for (path, line), function in zip(places, functions, strict=True)
        if path
    )
