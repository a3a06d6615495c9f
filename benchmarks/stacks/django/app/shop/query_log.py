"""Write down each request's and each task's own calls to PostgreSQL and Redis, in $QUERY_LOG.

A line holds the request's trace id or the task's id, and `[server, verb, start, end]` for each
call, on the monotonic clock. Nothing is added to what goes over the network.
"""

import json
import os
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import psycopg
import redis
from celery import signals

_calls: list[tuple[str, str, float, float]] = []
_published: list[str] = []


def _log_calls(owner: object, method: str, server: str, verbs_of: Callable[..., list[str]]) -> None:
    original = getattr(owner, method)

    @wraps(original)
    def logged(*arguments: Any, **options: Any) -> Any:
        verbs, start = verbs_of(*arguments), time.monotonic()
        try:
            return original(*arguments, **options)
        finally:
            _calls.extend((server, verb, start, time.monotonic()) for verb in verbs)

    setattr(owner, method, logged)


def _verbs_of_execute(cursor: psycopg.Cursor[Any], query: str, *_: object) -> list[str]:
    is_idle = cursor.connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
    begins = is_idle and not cursor.connection.autocommit
    return ["BEGIN"] * begins + [query.split(maxsplit=1)[0]]


_log_calls(psycopg, "connect", "db", lambda *_: ["connect"])
_log_calls(psycopg.Cursor, "execute", "db", _verbs_of_execute)
_log_calls(psycopg.Connection, "commit", "db", lambda _: ["COMMIT"])
_log_calls(redis.Redis, "execute_command", "redis", lambda _, command, *__: [command])


def _write(**identity: str) -> None:
    with Path(os.environ["QUERY_LOG"]).open("a") as log:
        log.write(json.dumps({**identity, "calls": _calls, "published": _published}) + "\n")
    _calls.clear()
    _published.clear()


def middleware(view: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def answer_and_log(request: Any) -> Any:
        response = view(request)
        _write(trace=request.headers.get("traceparent", "")[3:35])
        return response

    return answer_and_log


@signals.after_task_publish.connect
def _note_task(headers: dict[str, str], **_: object) -> None:
    _published.append(headers["id"])


@signals.task_postrun.connect
def _log_task(task_id: str, **_: object) -> None:
    _write(task=task_id)
