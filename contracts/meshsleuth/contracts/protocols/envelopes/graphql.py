"""GraphQL. Its operation is the document's type and name, or else its first field."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from meshsleuth.contracts.protocols.envelopes.base import (
    Envelope,
    Verdict,
    objects_among,
    objects_in,
    worst_of,
)
from meshsleuth.contracts.protocols.error_messages import without_values

_NAME = r"[A-Za-z_]\w{0,99}"
_IGNORED = re.compile(r'"""(?:.*?"""|.*)|"(?:[^"\\]|\\.)*+"?|#[^\n]*', re.DOTALL)
_VARIABLES = re.compile(r"\([^()]*\)")
_OPERATION = re.compile(
    rf"(?:\A|(?<=}}))\s*+(?:(query|mutation|subscription)\b\s*+({_NAME})?(?:\s*+@\w+)*+\s*+)?"
    rf"{{[\s,]*+(?:{_NAME}\s*+:\s*+)?({_NAME}|\.\.\.)",
    re.ASCII,
)
_MAX_DOCUMENT_LENGTH = 2**17
_SERVER_ERROR = re.compile(
    r"internal|unexpected|unknown|unavailable|timeout|timed_out|downstream|subrequest|gateway"
    r"|datafetchingexception|nullvalueinnonnullablefield|server_error|postgres-error|\A5\d\d\Z",
    re.IGNORECASE,
)
_CODE = re.compile(r"[\w.-]{1,60}")


def in_json(request: Mapping[str, Any], path: str) -> Envelope | None:
    wanted, document = request.get("operationName"), request.get("query")
    name = wanted if isinstance(wanted, str) and re.fullmatch(_NAME, wanted, re.ASCII) else None
    if isinstance(document, str):
        return in_document(document, name, path)
    # A persisted query comes as its hash, which does not show its type.
    is_persisted = "persistedQuery" in str(request.get("extensions"))
    return Envelope(name and f"query {name}", judge) if is_persisted else None


def in_query_string(target: str) -> Envelope | None:
    path, _, query = target.partition("?")
    return in_json(dict(parse_qsl(query)), path)


def in_document(document: str, wanted: str | None, path: str) -> Envelope | None:
    code = _VARIABLES.sub(" ", _IGNORED.sub(" ", document[:_MAX_DOCUMENT_LENGTH])).strip()
    # A search form also has a `query`, and what its users type must not become a name.
    may_be_anonymous = "graph" in path.lower() or "gql" in path.lower() or code.count("{") > 1
    if not (
        code.endswith("}") and code.startswith(("query", "mutation", "subscr", "fragment", "{"))
    ):
        return None
    for kind, name, field in _OPERATION.findall(code):
        if wanted in (None, name) and (kind or may_be_anonymous):
            name = name or field.strip(".")
            return Envelope(f"{kind or 'query'} {name}" if name else None, judge)
    return None


def judge(body: bytes) -> Verdict | None:
    responses = objects_in(body) if b'"errors"' in body else []
    errors = (error for one in responses for error in objects_among(one.get("errors")))
    return worst_of([*map(_verdict, errors)])


def _verdict(error: dict[str, Any]) -> Verdict:
    extensions = error.get("extensions")
    details = extensions if isinstance(extensions, dict) else {}
    given = details.get("code") or details.get("classification") or details.get("errorType")
    code = str(given) if given and _CODE.fullmatch(str(given)) else None
    # With no code, an error at a path is a resolver's exception. One with none is a bad document.
    if not (_SERVER_ERROR.search(code) if code else error.get("path")):
        return Verdict(code, None)
    return Verdict(code, f"{code or 'GraphQL error'}: {without_values(str(error.get('message')))}")
