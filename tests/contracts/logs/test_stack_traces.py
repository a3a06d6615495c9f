import json
import shutil
import subprocess
import sys

import pytest

from meshsleuth.contracts.logs.reader import LogReader
from tests.contracts.logs.reading import entries_in, errors_in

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
    return [(one.report.reason, one.report.trace) for one in entries_in(log) if one.report]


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


def shown(log):
    return [(error.type, error.message, error.frame) for error in errors_in(log)]


PROGRAMS = {
    "shop.py": (
        [sys.executable],
        "import json\ndef price():\n    json.loads('')\nprice()",
        ("json.decoder.JSONDecodeError", "shop.py:3 in price"),
    ),
    "chain.py": (
        [sys.executable],
        "def price():\n    return {}['a']\ntry:\n    price()\nexcept KeyError:\n    raise OSError",
        ("KeyError", "chain.py:2 in price"),
    ),
    "shop.js": (
        ["node"],
        "function price() {\n  require('fs').readFileSync('/none')\n}\nprice()",
        ("Error", "shop.js:2 in price"),
    ),
    "shop.rb": (
        ["ruby"],
        "require 'json'\ndef price\n  JSON.parse('{x')\nend\nprice",
        ("JSON::ParserError", "shop.rb:3 in price"),
    ),
    "shop.php": (
        ["php", "-dlog_errors=1", "-ddisplay_errors=1", "-derror_log="],
        "<?php\nfunction price() {\n  throw new RangeException('no');\n}\nprice();",
        ("RangeException", "shop.php:3 in price"),
    ),
    "memory.php": (
        ["php", "-dlog_errors=1", "-derror_log=", "-dmemory_limit=4M"],
        "<?php\nstr_repeat('x', 10 ** 8);",
        ("Fatal error", "memory.php:2"),
    ),
    "Shop.java": (
        ["java"],
        'class Shop {\n  public static void main(String[] a) {\n    Integer.parseInt("x");\n  }\n}',
        ("java.lang.NumberFormatException", "Shop.java:3 in main"),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_real_crash_is_one_error_with_the_programs_own_frame(name, tmp_path):
    command, source, expected = PROGRAMS[name]
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    (tmp_path / name).write_text(source)

    run = subprocess.run([*command, name], cwd=tmp_path, capture_output=True, text=True)

    assert [(kind, frame) for kind, _, frame in shown(run.stderr + run.stdout)] == [expected]


PHP = """PHP Fatal error:  Uncaught Error: Call to undefined share() in /app/vendor/a/b.php:9
Stack trace:
#0 /app/Cart.php(48): A\\B->draw()
#1 /app/index.php(3): Shop\\Cart->show('ann')
#2 {main}
  thrown in /app/vendor/a/b.php on line 9"""
PHP_ERROR = ("Error", "Call to undefined share()", "Cart.php:48 in Cart->show")
FPM = '[31-Jan-2030 12:00:00] WARNING: [pool www] child 7 said into stderr: "{}"'
NGINX = (
    f'2030/01/31 12:00:00 [error] 7#7: *1 FastCGI sent in stderr: "PHP message: {PHP}" while '
    'reading upstream, client: 10.0.0.1, request: "GET / HTTP/1.1", upstream: "fastcgi://{}"'
).replace("{main}", "{{main}}")
CELERY = (
    "[2030-01-31 12:00:00,123: ERROR/ForkPoolWorker-2] Task shop.send_receipt"
    "[0b9c1c1e-5d0e-4a57-9d5b-0d8f3a3c1f11] raised unexpected: KeyError('pear')"
)
RAILS = """F, [2030-01-31T12:00:00.005347 #8] FATAL -- : [5f1c]
[5f1c] {} (no cart 17):
[5f1c]
[5f1c] activerecord (7.1.0) lib/active_record/core.rb:253:in `find'
[5f1c] app/controllers/carts_controller.rb:20:in `show'"""
DOTNET = """fail: Microsoft.AspNetCore.Server.Kestrel[13]
      Connection id "0HN1", Request id "0HN1:01": An unhandled exception.
      System.InvalidOperationException: Sequence contains no elements
       ---> System.IO.IOException: closed
         at System.Linq.ThrowHelper.ThrowNoElementsException()
         --- End of inner exception stack trace ---
         at Shop.Carts.<Show>d__4.MoveNext() in C:\\src\\Carts.cs:line 38
         at Microsoft.AspNetCore.Routing.EndpointMiddleware.Invoke(HttpContext context)"""
GO_PANIC = """panic: runtime error: index out of range [5] with length 3

goroutine 1 [running]:
main.guard.func1()
\t/app/main.go:5 +0x1d
panic({0x4a1, 0xc00})
\t/usr/local/go/src/runtime/panic.go:770 +0x132
github.com/a/b.Get(...)
\t/go/pkg/mod/github.com/a/b@v1.0.0/b.go:3
shop/cart.(*Cart).Show(0xc000010000, {0x1, 0x2})
\t/app/cart/cart.go:17 +0x1d"""
KEY_ERROR = ("KeyError", "'pear'", "shop.py:7 in price")
LAYOUTS = {
    "headed": (f"[2030-01-31 12:00:00 +0000] [7] [ERROR] Error handling /a\n{PYTHON}", KEY_ERROR),
    "interleaved": (PYTHON.replace("\n  F", "\nINFO: 10.0.0.1 - GET / 200\n  F"), KEY_ERROR),
    "celery": (f"{CELERY}\n{PYTHON}", KEY_ERROR),
    "celery-bare": (CELERY, ("KeyError", "pear", None)),
    "library-cause": (
        PYTHON.replace("/app", "/venv/site-packages").replace("Key", "Index")
        + f"\nThe above exception was the direct cause of the following exception:\n\n{PYTHON}",
        KEY_ERROR,
    ),
    "cython": (
        PYTHON.replace("KeyError", '  File "asyncpg/protocol.pyx", line 197, in bind\nKeyError'),
        KEY_ERROR,
    ),
    "spring": (
        f"12:00:00 ERROR 1 --- [exec-1] a.B : threw IOException\n\n{JAVA}",
        ("java.lang.IllegalStateException", "no price", "Prices.java:31 in find"),
    ),
    "node": (NODE, ("TypeError", TYPE.partition(": ")[2], "shop.js:4 in find")),
    "php-fpm": ("\n".join(map(FPM.format, f"NOTICE: PHP message: {PHP}".split("\n"))), PHP_ERROR),
    "nginx": (NGINX.format("10.0.0.2:9000"), PHP_ERROR),
    "apache": ("[Thu Jan 31 12:00:00 2030] [php:error] " + PHP.replace("\n", "\\n"), PHP_ERROR),
    "laravel": (
        '[2030-01-31 12:00:00] production.ERROR: no {"exception":"[object] (App\\\\Gone(code: 0): '
        'no at /app/Cart.php:4)\n[stacktrace]\n#0 /app/index.php(3): show()\n#1 {main}\n"}',
        ("App\\Gone", "no", "Cart.php:4 in show"),
    ),
    "rails": (
        RAILS.format("KeyError"),
        ("KeyError", "no cart ?", "carts_controller.rb:20 in show"),
    ),
    "sinatra": (
        "2030-01-31 12:00:00 - Shop::Gone - no cart:\n\t/app/shop.rb:5:in 'block in <main>'",
        ("Shop::Gone", "no cart", "shop.rb:5 in block in <main>"),
    ),
    "dotnet": (
        DOTNET,
        (
            "System.InvalidOperationException",
            "Sequence contains no elements",
            "Carts.cs:38 in Show",
        ),
    ),
    "go": (
        GO_PANIC,
        (
            "panic",
            "runtime error: index out of range [?] with length ?",
            "cart.go:17 in cart.(*Cart).Show",
        ),
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_exception_counts_once_whatever_wraps_it(name):
    log, expected = LAYOUTS[name]

    assert shown(f"{log}\nINFO on it goes\n{log}") == [expected, expected]


@pytest.mark.parametrize(
    ("log", "operations"),
    [
        pytest.param(f"{CELERY}\n{PYTHON}", ["task shop.send_receipt"], id="celery"),
        pytest.param(
            json.dumps({"level": "ERROR", "message": CELERY, "exc_info": PYTHON}),
            ["task shop.send_receipt"],
            id="celery-json",
        ),
        pytest.param(NGINX.format("unix:/run/php.sock:"), [None], id="php-beside-nginx"),
        pytest.param(NGINX.format("10.0.0.2:9000"), [], id="php-in-another-container"),
        pytest.param(RAILS.format("ActiveRecord::RecordNotFound"), [], id="rails-404"),
    ],
)
def test_which_call_an_exception_may_fail(log, operations):
    assert [one.report.operation for one in entries_in(log) if one.report] == operations


def test_a_traceback_that_is_printed_slowly_waits_for_its_last_line():
    reader, entries = LogReader(), []
    for number, line in enumerate(PYTHON.splitlines()):
        entries += reader.feed(line, number * 0.2)
        entries += reader.flush(number * 0.2 + 0.1)

    assert [entry.report.reason for entry in entries] == [KEY]
