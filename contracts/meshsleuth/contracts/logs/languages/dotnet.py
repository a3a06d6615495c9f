"""Stack traces of .NET. A frame has a file only where the build's symbols were shipped."""

import re
from collections.abc import Sequence

from meshsleuth.contracts.logs.languages.at_frames import read_frames
from meshsleuth.contracts.logs.languages.base import Frame, Thrown

_FRAME = re.compile(r"\s+at ([^\s(]{1,500})\([^)]*+\)(?:\+\S+)?(?: in (.+):line (\d+))?")
_LIBRARY = re.compile(
    r"(?:System|Microsoft|Npgsql|MySql\w*|StackExchange|MongoDB|RabbitMQ|Newtonsoft|Grpc|Polly"
    r"|Dapper|Serilog|Swashbuckle|MediatR)\.|lambda_method"
)
_METHOD = re.compile(r"<([\w$]+)>[a-z]__|\.(\w+)(?:\[[^\]]*\])?$")
"""The compiler keeps the source's name of an async method or a lambda in angle brackets."""


def read(lines: Sequence[str], at: int) -> Thrown | None:
    return read_frames(lines, at, _frame_in)


def _frame_in(line: str) -> Frame | None:
    if not (found := _FRAME.fullmatch(line)):
        return None
    name, path, number = found.groups()
    method = _METHOD.search(name) if path else None
    function = method[1] or method[2] if method else name
    return Frame(path or "", number, function, bool(_LIBRARY.match(name)))
