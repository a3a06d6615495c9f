import json
import subprocess
import sys

import pytest

from meshsleuth.compose.attacher.log_watch import timed_lines
from meshsleuth.compose.attacher.stack_traces import StackTraces

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PYTHON = """Traceback (most recent call last):
  File "/app/shop.py", line 7, in price
    return table[name]
           ~~~~~^^^^^^
KeyError: 'pear'
"""
JAVA = """java.lang.IllegalStateException: no price
\tat shop.Prices.find(Prices.java:31) ~[shop.jar:1.0]
\tat java.base/java.lang.Thread.run(Thread.java:840)
Caused by: java.io.IOException: closed
\tat shop.Store.read(Store.java:9)
\t... 2 more
"""
NODE = """TypeError: Cannot read properties of undefined (reading 'id')
    at find (/app/shop.js:4:18)
    at /app/node_modules/router/index.js:284:15
"""
GO = """2030/01/31 12:00:00 http: panic serving 172.18.0.3:40122: assignment to entry in nil map
goroutine 34 [running]:
net/http.(*conn).serve.func1()
\t/usr/local/go/src/net/http/server.go:1898 +0xbe
"""
KEY, STATE = "KeyError: 'pear'", "java.lang.IllegalStateException: no price"
TYPE = "TypeError: Cannot read properties of undefined (reading 'id')"


def found_in(log):
    traces = StackTraces()
    reports = (traces.feed(line, 0) for line in log.splitlines(keepends=True))
    return [(report.reason, report.trace) for report in reports if report]


@pytest.mark.parametrize(
    ("log", "reason", "trace"),
    [
        (PYTHON, KEY, None),
        (f"ERROR [trace_id={TRACE} span_id=00f067aa0ba902b7] failed\n{PYTHON}", KEY, TRACE),
        (f"INFO trace_id={TRACE} done\nERROR failed\n{PYTHON}", KEY, None),
        (f"{PYTHON}\nDuring handling of the above exception, another:\n\n{PYTHON}", KEY, None),
        (f'Exception in thread "main" {JAVA}', STATE, None),
        (f"ERROR 1 --- [exec-1] [{TRACE}-00f067aa0ba902b7] shop : no\n\n{JAVA}", STATE, TRACE),
        (f"\x1b[31m{NODE}\x1b[0m", TYPE, None),
        (f"traceparent: 00-{TRACE}-00f067aa0ba902b7-01 {NODE}", TYPE, TRACE),
        (f"request_id={'a' * 32} trace_id={TRACE} failed\n{PYTHON}", KEY, TRACE),
        (
            "[Recovery] panic recovered:\nno price\n/app/main.go:9 (0x4f1)\n",
            "panic: no price",
            None,
        ),
        (GO, "panic: assignment to entry in nil map", None),
        ("panic: no price\n\ngoroutine 1 [running]:\nmain.main()\n", "panic: no price", None),
        (json.dumps({"level": "ERROR", "exc_info": PYTHON, "otelTraceID": TRACE}), KEY, TRACE),
        (json.dumps({"level": 50, "err": {"stack": NODE}, "trace.id": TRACE}), TYPE, TRACE),
        (json.dumps({"msg": "no price", "stacktrace": "main.f\n\t/a.go:1"}), "no price", None),
        (PYTHON.replace("'pear'", "http://me:pw@db/x?key=1"), "KeyError: http://db/x", None),
    ],
)
def test_a_stack_trace_is_reported_once_with_its_trace_id(log, reason, trace):
    assert found_in(f"starting\n{log}\nand on it goes\n") == [(reason, trace)]


@pytest.mark.parametrize(
    "program",
    ["raise ExceptionGroup('both', [KeyError(1)])", "import json; json.loads('')", "1 +* 1/0"],
)
def test_pythons_own_tracebacks_are_recognised(program):
    command = [sys.executable, "-c", f"exec({program!r})"]
    ((reason, _),) = found_in(subprocess.run(command, capture_output=True, text=True).stderr)

    assert reason.partition(":")[0].endswith(("Error", "ExceptionGroup"))


@pytest.mark.parametrize(
    "log",
    [
        "ERROR could not reach the cache: ConnectionError",
        "  at 12:00 the job starts",
        "Error report scheduled\n  at 2030-01-31 10:30",
        "(node:1) DeprecationWarning: old\n    at find (/app/shop.js:4:18)",
        '"main" #1 prio=5\n   java.lang.Thread.State: RUNNABLE\n\tat a.B.c(B.java:3)',
        json.dumps({"msg": "deployed", "stack": ["web", "api"]}),
        json.dumps({"level": "warn", "err": {"stack": NODE}}),
        "GET /search?q=Traceback (most recent call last): 200",
        json.dumps({"level": "error", "msg": "not found", "stack": "production"}),
        json.dumps({"level": "info", "exception": None}),
        "{" + '"a":{' * 5000 + "}",
    ],
    ids=lambda log: log[:20],
)
def test_other_lines_are_no_exception(log):
    assert found_in(f"starting\n{log}\nand on it goes\n") == []


def test_lines_are_put_together_from_dockers_pieces():
    stamp = b"1970-01-01T00:00:01.500000000Z "
    terminal = [bytes([byte]) for byte in stamp + b"a b\n"]

    lines = timed_lines([stamp + b"long ", stamp + b"line\n", *terminal])

    assert list(lines) == [(1.5, "long line\n"), (1.5, "a b\n")]
