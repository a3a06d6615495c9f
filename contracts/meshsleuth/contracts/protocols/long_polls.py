"""Recognise an HTTP request that asks its server to hold the answer until there is news.

Such a call waits on purpose, so its time says nothing. A call that is wrongly taken for one can
hang unnoticed, so each rule needs a sign that ordinary calls lack. `timeout=` alone is none.
"""

import re
from collections.abc import Mapping

type _Query = Mapping[str, str]

_HINT = re.compile(
    r"poll|wait|watch|index=|feed=|xhr|jsonp|comet|bayeux|getupdates|timeout=|block=|hub|signalr"
    r"|receive|listen"
)
"""Every rule for a target needs one of these, so most requests cost one search."""
_MAX_TARGET_LENGTH = 2048
_POLLING_PATH = re.compile(
    r"""
      [/._-]long[-_]?poll(?:ing)?(?:/poll|\.\w+)?\Z
    | :(?:poll|wait|watch)\Z
    | /(?:cometd|bayeux)(?:/[\d.]+)?/connect\Z
    | /\d{1,3}/[\w-]+/(?:xhr|xhr_streaming|jsonp)\Z         # SockJS
    | /apis?/(?:[\w.-]+/)?v\d\w*/watch/\w                   # Kubernetes, in its older form
    | /v3(?:alpha|beta)?/watch\Z                            # etcd's gateway
    | /containers/[^/]+/wait\Z                              # Docker
    | /cs/configs/listener\Z                                # Nacos
    """,
    re.VERBOSE,
)
_POLL_PATH = re.compile(r"/poll(?:ing)?(?:\.\w+)?\Z|/long[-_]?poll(?:ing)?/")
_SURVEY_PATH = re.compile(
    r"/(?:(?:post|topic|thread|article|statuse?)s?/[^/]+|create|new|add|edit|admin)/poll\Z"
)
_SYNC_PATH = re.compile(r"(?:/getupdates|/_matrix/client/.+/(?:sync|events)|/rest/events)\Z")
"""Telegram, Matrix and Syncthing, which wait if they are given a `timeout`."""
_BLOCKING_PATH = re.compile(
    r"/v1/(?:kv|health|catalog/(?:service|node)s?|session|event|coordinate|connect|config|acl|agent"
    r"|discovery-chain|(?:job|node|allocation|evaluation|deployment|service|var)s?)(?:/|\Z)"
)
"""Consul's and Nomad's, where `index` alone makes a query block. Elsewhere it may be a page."""
_FEED_PATH = re.compile(r"/(?:events|updates|changes|messages|notifications|sync|subscribe)\Z")
_CURSORS = ("since", "after", "cursor", "last_event_id", "lasteventid", "last_id")
_WAIT_PARAMETER = re.compile(
    r"wait(?:time)?(?:seconds|secs?|ms|millis|s)?|wait(?:for(?:changes?|updates?|index)|index)"
    r"|longpoll(?:ing)?(?:timeout)?|polltimeout"
)
_OFF = re.compile(r"(?:0+(?:\.0*)?[a-z]{0,2}|false|no|off|none)?")
_SIGNALR_TOKEN = re.compile(r"[\w-]{22}")
_PREFER_WAIT = re.compile(rb'(?:\A|[,;])\s*wait\s*=\s*"?0*[1-9]', re.IGNORECASE)
_IN_A_BODY = re.compile(rb'"channel"\s*:\s*"\\?/meta\\?/connect"|(?:\A|&)Action=ReceiveMessage\b')
_MAX_BODY_BYTES = 512
_WAITING_RPCS = (
    *("/Watch", "/Poll", "/LongPoll", "/StreamingPull"),
    *("/PollWorkflowTaskQueue", "/PollActivityTaskQueue", "/PollNexusTaskQueue"),  # Temporal
)
_AMAZON_POLLS = (
    b".ReceiveMessage",
    b".PollForActivityTask",
    b".PollForDecisionTask",
    b".GetActivityTask",
)


def is_long_poll(
    method: str, target: str, headers: Mapping[bytes, bytes], body: bytes | None = None
) -> bool:
    """`headers` have their names in lower case. `body` is given if all of it is at hand."""
    if method == "POST":
        if headers.get(b"x-amz-target", b"").endswith(_AMAZON_POLLS):
            return True
        if body and is_long_poll_body(body):
            return True
    elif method != "GET":
        return False
    # With `respond-async`, `wait` is the longest time that an ordinary call may take.
    prefer = headers.get(b"prefer")
    if prefer and _PREFER_WAIT.search(prefer) and (method == "GET" or b"async" not in prefer):
        return True
    target = target[:_MAX_TARGET_LENGTH].lower()
    if is_signalr := b"SignalR" in headers.get(b"user-agent", b""):
        target = f"/signalr{target}"
    return bool(is_signalr or _HINT.search(target)) and _asks_to_wait(method, target)


def is_long_poll_body(body: bytes | bytearray) -> bool:
    """CometD's, and that of SQS in its older form."""
    return len(body) <= _MAX_BODY_BYTES and bool(_IN_A_BODY.search(body))


def is_waiting_rpc(method: str) -> bool:
    return method.endswith(_WAITING_RPCS)


def _asks_to_wait(method: str, target: str) -> bool:
    path, _, text = target.partition("?")
    path = path.rstrip("/")
    query = {name: value for name, _, value in (pair.partition("=") for pair in text.split("&"))}
    if query.get("transport") == "polling":
        # Engine.IO sends with a POST, and its handshake, which has no session yet, does not wait.
        return method == "GET" and "sid" in query
    if query.get("transport") in ("longpolling", "long-polling"):
        return (
            path.endswith(("/poll", "/connect")) if "connectiontoken" in query else method == "GET"
        )
    if _POLLING_PATH.search(path):
        return True
    if _POLL_PATH.search(path) and not _SURVEY_PATH.search(path):
        # `POST /poll` may well create a vote.
        return method == "GET" or _names_a_wait(query, "timeout")
    if query.get("feed") in ("longpoll", "continuous", "eventsource"):
        return True
    if query.get("action") == "receivemessage" or (
        method == "POST" and path.endswith("/getupdates")
    ):
        return True
    if _is_on(query, "timeout") and _SYNC_PATH.search(path):
        return True
    return method == "GET" and _is_waiting_read(path, query)


def _is_waiting_read(path: str, query: _Query) -> bool:
    if query.get("index", "").isdigit() and _BLOCKING_PATH.match(path):
        return _is_on(query, "index")
    if query.get("watch") in ("true", "1") or query.get("block") == "true" or _names_a_wait(query):
        return True
    if _is_on(query, "timeout") and _FEED_PATH.search(path):
        return any(cursor in query for cursor in _CURSORS)
    is_hub = "hub" in path or "signalr" in path
    return is_hub and bool(_SIGNALR_TOKEN.fullmatch(query.get("id", "")))


def _names_a_wait(query: _Query, *others: str) -> bool:
    return any(
        _is_on(query, name)
        for name in query
        if name in others or _WAIT_PARAMETER.fullmatch(name.replace("_", "").replace("-", ""))
    )


def _is_on(query: _Query, name: str) -> bool:
    return not _OFF.fullmatch(query.get(name, ""))
