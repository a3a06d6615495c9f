"""Name a span's operation, as far as one span shows it."""

import re
import sys
from functools import lru_cache
from typing import NamedTuple

from meshsleuth.common.redaction import redact
from meshsleuth.contracts.naming import path_of, without_ids
from meshsleuth.contracts.naming.spelling import MAX_OPERATION_LENGTH, OTHER_OPERATION
from meshsleuth.contracts.spans.attributes import MAX_TEXT_LENGTH, Attributes, first_of
from meshsleuth.contracts.spans.peers import rpc_service_in

_METHODS = "GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|CONNECT|TRACE|QUERY"
_BARE_METHOD = re.compile(r"(?:HTTP )?[A-Z]{3,7}", re.IGNORECASE)
_LEADING_METHOD = re.compile(rf"(?:HTTP )?({_METHODS})\b", re.IGNORECASE)
_TARGETS = ("url.path", "http.target", "http.path", "url.full", "http.url")
_REQUEST = re.compile(rf"(?:(?:HTTP )?({_METHODS}) )?((?:/|https?://)\S*)", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"/[:<*]|\{")
_SQL = re.compile(
    r"\s*(?:SELECT|INSERT|UPDATE|DELETE|MERGE|REPLACE|WITH|CALL|EXEC|SET|CREATE|ALTER|GRANT)\s",
    re.IGNORECASE,
)
_SQL_LITERAL = re.compile(r"(?:'(?:[^'\\]|\\.)*'?)+|(?<![\w$.])\d[\w.]*", re.DOTALL)
_WITH_PLAIN_ARGUMENTS = ("redis", "valkey", "memcached")


class RawPath(NamedTuple):
    """A request that no route describes. Only other requests can show which segments vary."""

    method: str
    """Empty if the span does not say."""
    path: str


class Operation(NamedTuple):
    name: str
    raw_path: RawPath | None = None


def operation_of(name: str, attributes: Attributes) -> Operation:
    method = first_of(attributes, "http.request.method", "http.method").upper()
    if route := first_of(attributes, "http.route", "url.template"):
        named = _LEADING_METHOD.match(name)
        return _routed(method or (named[1].upper() if named else ""), route)
    if method and _BARE_METHOD.fullmatch(name) and (target := first_of(attributes, *_TARGETS)):
        return _requested(method, path_of(target))
    if method and name.startswith("/") and not rpc_service_in(name):
        return operation_named(f"{method} {name}")
    if first_of(attributes, "db.system.name", "db.system") in _WITH_PLAIN_ARGUMENTS:
        is_statement = name == first_of(attributes, "db.query.text", "db.statement")
        return operation_named(name.partition(" ")[0] if is_statement else name)
    return operation_named(name)


@lru_cache(maxsize=2**14)
def operation_named(name: str) -> Operation:
    """For a span that has only its name to go by."""
    name = name[:MAX_TEXT_LENGTH]
    if (request := _REQUEST.fullmatch(name)) and not rpc_service_in(name):
        method, path = (request[1] or "").upper(), path_of(request[2])
        if not _PLACEHOLDER.search(path):
            return _requested(method, path)
        name = f"{method} {path}".lstrip()
    elif _SQL.match(name):
        name = _SQL_LITERAL.sub("?", name)
    return Operation(_storable(without_ids(name)))


@lru_cache(maxsize=2**14)
def _routed(method: str, route: str) -> Operation:
    name = f"{method} {route}".lstrip()
    # With no placeholder it may be the path itself, which some libraries give for want of a route.
    return Operation(_storable(name if _PLACEHOLDER.search(route) else without_ids(name)))


@lru_cache(maxsize=2**14)
def _requested(method: str, path: str) -> Operation:
    return Operation(_storable(without_ids(f"{method} {path}".lstrip())), RawPath(method, path))


@lru_cache(maxsize=2**14)
def _storable(name: str) -> str:
    return sys.intern(redact(name)[:MAX_OPERATION_LENGTH] or OTHER_OPERATION)
