"""Take out of a request's target what one look shows to be a value, and no part of a name."""

import re
from functools import lru_cache
from urllib.parse import quote

from meshsleuth.common.redaction import is_identifier, redact
from meshsleuth.common.redaction.credentials import without_credentials
from meshsleuth.contracts.naming.shapes import is_action
from meshsleuth.contracts.naming.spelling import MAX_OPERATION_LENGTH, OTHER_OPERATION

PLACEHOLDER = "{id}"
_ORIGIN = re.compile(r"[a-zA-Z][\w+.-]*://[^/]*")
_METHOD = re.compile(r"[A-Za-z_-]{1,20}")
_GRPC_METHOD = re.compile(r"/[\w.]+/\w+", re.ASCII)
_PATH_PARAMETERS = re.compile(r";[^/]*")


def path_of(target: str) -> str:
    """Strip what may hold a secret: the query, a proxy request's user, and `;jsessionid=`."""
    path = target.partition("?")[0].partition("#")[0]
    if not path.startswith("/") and (origin := _ORIGIN.match(path)):
        path = path[origin.end() :] or "/"
    return _PATH_PARAMETERS.sub("", path) if ";" in path else path


def template_of(method: str, path: str) -> str:
    if not _METHOD.fullmatch(method) or _segment(method) == PLACEHOLDER:
        return OTHER_OPERATION
    if not path.startswith("/"):
        return f"{method} *"
    segments = [PLACEHOLDER if one.isdigit() else _segment(one) for one in path.split("/")]
    return f"{method} {'/'.join(segments)}"


@lru_cache(maxsize=4096)
def _segment(text: str) -> str:
    value, _, verb = text.rpartition(":")
    if value and is_action(verb) and is_identifier(value) and not is_identifier(verb):
        return f"{PLACEHOLDER}:{verb}"  # As in Google's /jobs/7:cancel.
    if is_identifier(text):
        return PLACEHOLDER
    # A sidecar reads bytes as Latin-1. A trace file holds text, which was UTF-8 on the wire.
    encoding = "latin-1" if max(text, default="") <= "\xff" else "utf-8"
    return quote(text, safe="!$%&'()*+,:=@", encoding=encoding, errors="replace")


def grpc_method(target: str) -> str:
    is_name = len(target) <= MAX_OPERATION_LENGTH and _GRPC_METHOD.fullmatch(target)
    return target if is_name and redact(target) == target else OTHER_OPERATION


def without_ids(name: str) -> str:
    """Take the ids and secrets out of a name that an application chose, such as a span's."""
    first, *segments = without_credentials(name).split("/")
    if segments:
        segments = "/".join(segments).partition("?")[0].split("/")
    return redact("/".join([first, *map(_named_segment, segments)]))


def _named_segment(text: str) -> str:
    """A framework's placeholder stays, and so do the words after the path."""
    segment, space, words = text.partition(" ")
    name = segment if segment.startswith(("{", ":", "<", "(")) else _segment(segment)
    return f"{name}{space}{words}" if name.startswith(PLACEHOLDER) else text
