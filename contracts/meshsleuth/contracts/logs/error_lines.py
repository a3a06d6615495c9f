"""Errors that are no exception, among them those of databases, brokers and web servers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from meshsleuth.contracts.logs.levels import level_in
from meshsleuth.contracts.protocols.error_messages import without_quoted_values

_POSTGRES = re.compile(
    r"(?:^|[\s:\]])(ERROR|FATAL|PANIC|LOG|DETAIL|HINT|STATEMENT|CONTEXT|QUERY|LOCATION"
    r"|(?<=\] )(?:WARNING|NOTICE)):  (?! )"
)
_POSITION = re.compile(r" at character \d+$")
_MYSQL = re.compile(r"[\d-]{10}[ T] ?[\d:.]+Z? \d+ \[ERROR\]")
_REDIS = re.compile(r"\d+:[MSCX] \d\d \w{3} \d{4} [\d:.]+ ([.*#-]) (.*)")
_REDIS_TROUBLE = re.compile(
    r"(?!warning).*?\b(?:error|fail|can't|cannot|unable|out of memory|oom|crash|denied|fatal)",
    re.IGNORECASE,
)
"""Its highest level is `#`, which it also gives to its greeting and to advice."""
_RABBITMQ = re.compile(r"\S+ \S+ \[\w+\] <\d+\.\d+\.\d+>")
_DOTNET_CATEGORY = re.compile(r"[\w.`+]+\[\d+\]")
_NGINX_CONTEXT = re.compile(r", (?:client|server): .*")
_NGINX_RELAYED = re.compile(r'^FastCGI sent in stderr: "(.*?)(?:" while .*)?$')
_PHP_MESSAGE = re.compile(r"(?:PHP message|^Primary script|^Access to|^Unable to open)\b.*")
_MAX_PREFIX = 160


class Plain(NamedTuple):
    """An entry that is no exception."""

    error: str | None
    """Its message, if it is an error."""
    end: int
    """The index of the first line after it."""


def postgres_entry_at(lines: Sequence[str], at: int) -> Plain | None:
    """Statements and details hold the users' data, which may itself look like any kind of line."""
    line = lines[at]
    if ":  " not in line or not (found := _POSTGRES.search(line, 0, _MAX_PREFIX)):
        return None
    if level_in(line[: found.start()]):
        return None  # An application quotes its database.
    end = at + 1
    while end < len(lines) and (lines[end][:1] == "\t" or not lines[end]):
        end += 1
    if found[1] not in ("ERROR", "FATAL", "PANIC"):
        return Plain(None, end)
    message = _POSITION.sub("", "\n".join([line[found.end() :], *lines[at + 1 : end]]).rstrip())
    return Plain(without_quoted_values(message).partition("\n")[0], end)


def plain_entry_at(lines: Sequence[str], at: int) -> Plain:
    line, end = lines[at], at + 1
    if redis := _REDIS.match(line):
        return Plain(redis[2] if redis[1] == "#" and _REDIS_TROUBLE.match(redis[2]) else None, end)
    if not (leveled := level_in(line)) or not leveled.is_error:
        return Plain(None, end)
    message = leveled.message
    if _MYSQL.match(line):
        message = without_quoted_values(message)
    elif prefix := _RABBITMQ.match(line):
        # Each line of an entry repeats its time and its process. The cause is on the second.
        while end < len(lines) and lines[end].startswith(prefix[0]):
            end += 1
        message = " ".join(one[prefix.end() :].strip() for one in lines[at:end][:2])
    elif _DOTNET_CATEGORY.fullmatch(message) and end < len(lines) and lines[end][:1] == " ":
        message, end = lines[end].strip(), end + 1
    elif relayed := _NGINX_RELAYED.match(message):
        # nginx logs a long message in pieces, and one may begin in the middle of a value.
        message = start[0] if (start := _PHP_MESSAGE.search(relayed[1])) else ""
    else:
        message = _NGINX_CONTEXT.sub("", message)
    return Plain(message or None, end)
