"""Send Locust's failures to meshsleuth, as verdicts on the transactions that they belong to.

This file stands alone: it needs Locust and nothing else. Name it after your own locustfile:

    locust -f locustfile.py,meshsleuth_hook.py

MESHSLEUTH_URL and MESHSLEUTH_TOKEN say where the diagnoser is and how to get in. On the
diagnoser's own machine neither is needed.
"""

from __future__ import annotations

import functools
import http.client
import inspect
import json
import logging
import os
import re
import secrets
import sys
import time
import traceback
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import gevent
import gevent.local
import gevent.lock
from locust import events
from locust.clients import HttpSession
from locust.contrib.fasthttp import FastHttpSession
from locust.exception import StopUser
from locust.runners import WorkerRunner

logger = logging.getLogger("meshsleuth")

URL = os.environ.get("MESHSLEUTH_URL", "http://127.0.0.1:7070").rstrip("/")
# `meshsleuth load` and campaigns set these three. A progress file of `-` is the standard output.
REQUEST_LIMIT = int(os.environ.get("MESHSLEUTH_LOAD_REQUESTS", "0"))
WORKERS = int(os.environ.get("MESHSLEUTH_LOAD_WORKERS", "1"))
PROGRESS_FILE = os.environ.get("MESHSLEUTH_LOAD_PROGRESS")

IS_LOCAL = urlsplit(URL).hostname in ("127.0.0.1", "localhost", "::1")
SEND_EVERY_S = 0.25
GIVE_UP_WITHOUT_REQUESTS_S = 30
WORKER_SILENCE_S = 7
# How long a locustfile may take to judge an answer, after it has stopped the request's clock.
JUDGING_S = 0.5
TRACE_ID = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")
# What differs between failures of one kind: a query, an id, a number that is no error status.
VARYING = re.compile(
    r"(?<=\?)\S+|\b[0-9a-f][0-9a-f-]{15,}\b|(?<=/)\d+\b|\b(?![45]\d\d\b)\d+(?:\.\d+)*\b"
)
URL_ORIGIN = re.compile(r"\bhttps?://[^/\s]+(?=/)")
MAX_FAILURE_KINDS = 500
COMMON_FAILURES = 5

waiting: deque[dict[str, str]] = deque(maxlen=100_000)
counts: Counter[str] = Counter()
troubles: dict[str, str] = {}
latencies_ms: Counter[str] = Counter()
failure_kinds: Counter[tuple[str, str]] = Counter()
in_flight_since: dict[object, float] = {}
workers_counts: dict[str, Counter[str]] = {}
workers_latencies_ms: dict[str, Counter[str]] = {}
workers_failure_kinds: dict[str, Counter[tuple[str, str]]] = {}
environments: list[Any] = []
sending = gevent.lock.Semaphore()
latest = gevent.local.local()
"""`latest.sent` is the `traceparent` and the time of the last request that this greenlet sent."""


def own_request_limit() -> int:
    index = max(0, getattr(environments[0].runner, "worker_index", 0)) if environments else 0
    return (REQUEST_LIMIT + index) // WORKERS


def enforce_request_limit() -> None:
    """Past the limit no task goes on, but users still log out and listeners still store results."""
    if counts["begun"] < own_request_limit():
        counts["begun"] += 1
        return
    # Locust keeps no record of whether a user is in a task or in its `on_stop`.
    callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(inspect.currentframe())}
    if "on_stop" in callers or (counts["stopping"] and "execute_task" not in callers):
        counts["past_limit"] += 1
        return
    counts["users_at_limit"] += 1
    raise StopUser


def own_counts() -> Counter[str]:
    # Not the length of `waiting`, which drops the oldest when it is full.
    unsent = counts["failures"] - counts["unlinked_failures"] - counts["verdicts"]
    return counts + Counter(unsent_verdicts=unsent)


def total_counts() -> Counter[str]:
    return sum(workers_counts.values(), own_counts())


def on_report_to_master(data: dict[str, Any], **_: Any) -> None:
    data["meshsleuth"] = [dict(own_counts()), troubles, latencies_ms, list(failure_kinds.items())]


def on_worker_report(client_id: str, data: dict[str, Any], **_: Any) -> None:
    theirs, their_troubles, latencies, kinds = data.get("meshsleuth", ({}, {}, {}, ()))
    workers_counts[client_id] = Counter(theirs)
    troubles.update(their_troubles)
    workers_latencies_ms[client_id] = Counter(latencies)
    workers_failure_kinds[client_id] = Counter({(name, why): n for (name, why), n in kinds})


def new_traceparent() -> str:
    return f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"


def note_sent(traceparent: str) -> None:
    latest.sent = traceparent, time.monotonic()


def with_trace_id(session_class: Any) -> None:
    """Give each request a `traceparent`, so that we know its transaction's id beforehand."""
    send = session_class.request
    names = list(inspect.signature(send).parameters)[1:]

    @functools.wraps(send)
    def request(session: Any, *args: Any, **kwargs: Any) -> Any:
        if REQUEST_LIMIT:
            enforce_request_limit()
        if counts["test_stopping"]:
            # Locust kills a user that is between tasks, and the user may wake before that lands.
            # Its request would then be cut off, and look like one that got no answer.
            gevent.sleep(0)
        kwargs.update({names[place]: value for place, value in enumerate(args)})
        headers = dict(kwargs.get("headers") or {})
        client = getattr(session, "client", None)
        standing = getattr(session, "headers", None) or getattr(client, "default_headers", {})
        if "traceparent" not in (str(name).lower() for name in (*headers, *standing)):
            headers["traceparent"] = new_traceparent()
        in_flight_since[ticket := object()] = time.monotonic()
        counts["sent"] += 1
        try:
            return send(session, **{**kwargs, "headers": headers})
        finally:
            del in_flight_since[ticket]

    session_class.request = request


def trace_http_client() -> None:
    """For a locustfile's own client: requests, urllib3 and urllib all send through this class."""
    connection_class: Any = http.client.HTTPConnection
    put_header, end_headers = connection_class.putheader, connection_class.endheaders

    def putheader(connection: Any, header: Any, *values: Any) -> None:
        if values and as_text(header).lower() == "traceparent":
            connection.meshsleuth_traceparent = as_text(values[0])
        put_header(connection, header, *values)

    def endheaders(connection: Any, *args: Any, **kwargs: Any) -> None:
        if not (traceparent := vars(connection).pop("meshsleuth_traceparent", None)):
            put_header(connection, "traceparent", traceparent := new_traceparent())
        note_sent(traceparent)
        end_headers(connection, *args, **kwargs)

    connection_class.putheader, connection_class.endheaders = putheader, endheaders


def as_text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def trace_httpx(httpx: Any) -> None:
    send = httpx.HTTPTransport.handle_request

    def handle_request(transport: Any, request: Any) -> Any:
        note_sent(request.headers.setdefault("traceparent", new_traceparent()))
        return send(transport, request)

    httpx.HTTPTransport.handle_request = handle_request


def trace_grpc(grpc: Any) -> None:
    """Only plain channels, since a sidecar cannot read the metadata of the others."""

    def intercept(_: Any, proceed: Any, details: Any, request: Any) -> Any:
        metadata = list(details.metadata or ())
        if not (traceparent := dict(metadata).get("traceparent")):
            metadata.append(("traceparent", traceparent := new_traceparent()))
        note_sent(traceparent)
        return proceed(details._replace(metadata=metadata), request)

    kinds = [(sent, got) for sent in ("Unary", "Stream") for got in ("Unary", "Stream")]
    interceptor = type(
        "TraceparentInterceptor",
        tuple(getattr(grpc, f"{sent}{got}ClientInterceptor") for sent, got in kinds),
        {f"intercept_{sent}_{got}".lower(): intercept for sent, got in kinds},
    )()
    open_channel = grpc.insecure_channel

    def insecure_channel(*args: Any, **kwargs: Any) -> Any:
        return grpc.intercept_channel(open_channel(*args, **kwargs), interceptor)

    grpc.insecure_channel = insecure_channel


def take_trace_id(response: Any, response_time_ms: float) -> str | None:
    """Return the id of the transaction that a `request` event is about, if it can be known."""
    traceparent, sent_at = vars(latest).pop("sent", (None, 0))
    # An older request was not what the event timed, and must not be blamed for it.
    if time.monotonic() - sent_at > response_time_ms / 1000 + JUDGING_S:
        traceparent = None
    # Prefer what the response says was sent, since the locustfile may have set its own.
    with suppress(AttributeError, KeyError, RuntimeError, TypeError):
        traceparent = response.request.headers["traceparent"]
    match = TRACE_ID.match(str(traceparent))
    return match[1] if match else None


def on_request(exception: BaseException | None = None, response: Any = None, **more: Any) -> None:
    counts["requests"] += 1
    response_time_ms = more.get("response_time") or 0
    latencies_ms[f"{response_time_ms:.2g}"] += 1
    trace_id = take_trace_id(response, response_time_ms)
    if not exception:
        return
    counts["failures"] += 1
    cause = (str(exception) or repr(exception))[:900].encode(errors="replace").decode()
    request = f"{more.get('request_type')} {more.get('name')}".encode(errors="replace").decode()
    count_failure(request, cause)
    if trace_id:
        reason = f"the load test says: {cause}"
        waiting.append({"transaction": trace_id, "verdict": "fail", "reason": reason})
        return
    counts["unlinked_failures"] += 1
    if "unlinked_failure" not in troubles:
        troubles["unlinked_failure"] = f"{request}: {cause}"
        logger.warning(
            "This failure cannot reach meshsleuth's ranking, because the request's traceparent is "
            "not known. Send it with self.client, requests, httpx or grpc. %r",
            troubles["unlinked_failure"],
        )


def count_failure(request: str, cause: str) -> None:
    name, error = (
        VARYING.sub("?", URL_ORIGIN.sub("", text)).replace("??", "?")[:200]
        for text in (request, cause)
    )
    if (name, error) not in failure_kinds and len(failure_kinds) >= MAX_FAILURE_KINDS:
        # The rarest makes room, so that a failure which begins late can still be the commonest.
        del failure_kinds[min(failure_kinds, key=failure_kinds.__getitem__)]
    failure_kinds[name, error] += 1


def on_user_error(exception: BaseException, tb: Any, **_: Any) -> None:
    counts["task_errors"] += 1
    lines = traceback.format_exception(type(exception), exception, tb)
    troubles.setdefault("task_error", "".join(lines[-3:]))


def token() -> str:
    if given := os.environ.get("MESHSLEUTH_TOKEN"):
        return given.strip()
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    stored = state / "meshsleuth/token"
    return stored.read_text().strip() if IS_LOCAL and stored.exists() else ""


def send_verdicts() -> None:
    """Also wait for those under way, or a worker's last report would count them as unsent."""
    with sending:
        post_waiting_verdicts()


def post_waiting_verdicts() -> None:
    while waiting and URL:
        items = [waiting.popleft() for _ in range(min(len(waiting), 1000))]
        try:
            headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token()}"}
            post = Request(f"{URL}/api/v1/verdicts", json.dumps({"items": items}).encode(), headers)
            build_opener(ProxyHandler({} if IS_LOCAL else None)).open(post, timeout=5).close()
        except Exception as error:
            waiting.extendleft(reversed(items))
            if "send_error" not in troubles:
                troubles["send_error"] = f"{URL}: {error}"
                logger.warning(
                    "Cannot send verdicts to %s. Check MESHSLEUTH_URL and MESHSLEUTH_TOKEN.",
                    troubles["send_error"],
                )
            return
        counts["verdicts"] += len(items)


def write_progress() -> None:
    progress = {**total_counts(), **troubles}
    if PROGRESS_FILE == "-":
        ages_s = [round(time.monotonic() - since, 1) for since in in_flight_since.values()]
        details = {"latencies_ms": latencies_ms, "waiting_s": ages_s[:1000]}
        print(f"meshsleuth progress {json.dumps(progress | details)}", flush=True)
    elif PROGRESS_FILE:
        kinds = sum(workers_failure_kinds.values(), failure_kinds).most_common(COMMON_FAILURES)
        details = {
            "latencies_ms": sum(workers_latencies_ms.values(), latencies_ms),
            "common_failures": [{"request": r, "error": e, "count": n} for (r, e), n in kinds],
        }
        draft = Path(f"{PROGRESS_FILE}.{os.getpid()}")
        draft.write_text(json.dumps(progress | details))
        draft.replace(PROGRESS_FILE)


def keep_reporting() -> None:
    while not counts["quitting"]:
        gevent.sleep(SEND_EVERY_S)
        send_verdicts()


def keep_watch(environment: Any) -> None:
    """With a number of requests in place of a duration, Locust itself would never stop."""
    requests, progressed = 0, time.monotonic()
    while not counts["quitting"]:
        gevent.sleep(0.1)
        write_progress()
        if (total := total_counts()["requests"]) > requests:
            requests, progressed = total, time.monotonic()
        idle_s = time.monotonic() - progressed
        hopeless = not requests and idle_s > (2 if troubles else GIVE_UP_WITHOUT_REQUESTS_S)
        # Workers take a moment to start, and report only every few seconds.
        quiet = idle_s > 1 if WORKERS == 1 else bool(workers_counts) and idle_s > WORKER_SILENCE_S
        # A shape may have no users for a while, and then bring more.
        may_be_a_pause = environment.shape_class and not total_counts()["users_at_limit"]
        deserted = quiet and not environment.runner.user_count and not may_be_a_pause
        is_done = requests - total_counts()["past_limit"] >= REQUEST_LIMIT
        if REQUEST_LIMIT and (is_done or hopeless or deserted):
            stop(environment)
            return


def stop(environment: Any) -> None:
    shape = environment.shape_class
    # One with `use_common_options` reads the run time itself, and was about to end.
    if shape and not getattr(shape, "use_common_options", False):
        counts["shapes_cut_short"] = 1
    counts["stopping"] = 1
    environment.runner.quit()


def limit_shape(environment: Any, **_: Any) -> None:
    """Locust ignores --run-time if the locustfile has a LoadTestShape."""
    if environment.shape_class and (seconds := environment.parsed_options.run_time):
        gevent.spawn_later(seconds, stop, environment)


def on_init(environment: Any, **_: Any) -> None:
    reporter = gevent.spawn(keep_reporting)
    environments.append(environment)
    is_worker = isinstance(environment.runner, WorkerRunner)
    if is_worker:
        # Before its last report, so that the master's count of verdicts is complete.
        events.test_stop.add_listener(lambda **_: send_verdicts())
    elif PROGRESS_FILE:
        gevent.spawn(keep_watch, environment)
        events.test_start.add_listener(limit_shape)

    def on_quit(**_: Any) -> None:
        counts["quitting"] = 1
        reporter.join()
        send_verdicts()
        if not is_worker:
            write_progress()

    events.quit.add_listener(on_quit)
    events.test_stopping.add_listener(lambda **_: counts.update(test_stopping=1))


with_trace_id(HttpSession)
with_trace_id(FastHttpSession)
trace_http_client()
# Locust has loaded the locustfile by now. What that does not import, we need not import either.
if "httpx" in sys.modules:
    trace_httpx(sys.modules["httpx"])
if "grpc" in sys.modules:
    trace_grpc(sys.modules["grpc"])
events.init.add_listener(on_init)
events.report_to_master.add_listener(on_report_to_master)
events.worker_report.add_listener(on_worker_report)
# First, since a listener of the locustfile's may send requests too, such as to store results.
events.request._handlers.insert(0, on_request)
events.user_error.add_listener(on_user_error)
