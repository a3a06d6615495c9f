"""Inject faults from pytest, and add meshsleuth's diagnosis to the report of a failing test.

    def test_an_order_survives_slow_quotes(inject_fault):
        with inject_fault("delay", "quotes", delay="2s"):
            assert place_order().status_code == 200

This file stands alone: it needs pytest and nothing else. MESHSLEUTH_URL and MESHSLEUTH_TOKEN say
where the diagnoser is and how to get in. On the diagnoser's own machine neither is needed.
"""

from __future__ import annotations

import ipaddress
import json
import os
import re
import secrets
import shlex
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import pytest

DEFAULT_URL = "http://127.0.0.1:7070"
LABEL = "pytest "
MARGIN_S = 0.1
"""`meshsleuth check` leaves out the time of each fault with this label, and so much around it."""
LEASE_S = 10.0
"""A fault lasts this long unless we renew it, so that it ends soon after pytest is killed."""
DURATIONS = ("delay", "jitter")

_HITS_ARRIVE_S = 2.0
"""Those in a Java method take a second."""
_RECORDS_ARRIVE_S = 5
_RECORD_DELAY_S = 0.05
_SUSPECTS_SHOWN = 3
_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_DURATION = re.compile(r"(\d{1,12}(?:\.\d{1,9})?) ?(ms|s|m|h|d) ?", re.ASCII)

# Wrapped, so that a test which freezes or mocks the time does not reach them.
_monotonic, _sleep = partial(time.monotonic), partial(time.sleep)


class DiagnoserError(Exception):
    """The message gives the cause and the fix."""


class Diagnoser:
    def __init__(self) -> None:
        """Read the environment now: a test may change it."""
        self.is_named = bool(os.environ.get("MESHSLEUTH_URL"))
        self.url = (os.environ.get("MESHSLEUTH_URL") or DEFAULT_URL).rstrip("/")
        self.flags = "" if self.url == DEFAULT_URL else f" --url {shlex.quote(self.url)}"
        """What a command needs to find this diagnoser."""
        if flags := os.environ.get("MESHSLEUTH_STACK_FLAGS", "").strip():
            self.flags = f" {flags}"
        self._given_token = os.environ.get("MESHSLEUTH_TOKEN", "").strip()
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (it never raises)
        self._token_file = Path(state, "meshsleuth", "token")

    def ask(self, method: str, path: str, body: object = None, timeout_s: float = 30) -> Any:
        is_local = self._is_local()
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, {"Content-Type": "application/json"})
        request.method = method
        if token := self._token(is_local):
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        opener = build_opener(ProxyHandler({} if is_local else None))
        try:
            try:
                with opener.open(request, timeout=timeout_s) as response:
                    return json.load(response)
            except HTTPError as error:
                with error:
                    raise DiagnoserError(json.load(error)["detail"]) from None
        except OSError as error:
            raise DiagnoserError(
                f"No diagnoser answers at {self.url} ({getattr(error, 'reason', error)}). "
                "Start the stack with `meshsleuth up`, or set MESHSLEUTH_URL."
            ) from None
        except (HTTPException, ValueError, LookupError, TypeError):
            raise DiagnoserError(
                f"{self.url} is not a meshsleuth diagnoser. Check MESHSLEUTH_URL."
            ) from None

    def _is_local(self) -> bool:
        with suppress(ValueError):
            parts = urlsplit(self.url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                with suppress(ValueError):
                    return ipaddress.ip_address(parts.hostname).is_loopback
                return parts.hostname == "localhost"
        raise DiagnoserError(
            f"MESHSLEUTH_URL: {self.url!r} is not an address. Write it like {DEFAULT_URL}."
        )

    def _token(self, is_local: bool) -> str:
        """The stored token opens this machine's diagnosers, so it is never sent to another."""
        if not (self._given_token.isascii() and self._given_token.isprintable()):
            raise DiagnoserError(
                "MESHSLEUTH_TOKEN has to fit in a header. Use printable ASCII characters."
            )
        if is_local and not self._given_token:
            with suppress(OSError):
                return self._token_file.read_text().strip()
        return self._given_token


class Fault:
    """What `with inject_fault(...) as fault` gives. `hits` is known once the block has ended."""

    def __init__(self, diagnoser: Diagnoser, spec: dict[str, Any]) -> None:
        self.id = ""
        self.hits = 0
        self._diagnoser = diagnoser
        self._spec = {**spec, "ttl_s": LEASE_S, "label": LABEL + secrets.token_hex(8)}
        self._last: dict[str, Any] = {}
        self._is_over = threading.Event()
        self._renewing = threading.Thread(target=self._keep_renewing, daemon=True)

    def begin(self) -> None:
        self._last = self._diagnoser.ask("POST", "/api/v1/faults", self._spec)
        self.id = self._last["id"]
        self._renewing.start()

    def end(self) -> None:
        self._is_over.set()
        if not self.id:
            # We may only have missed the reply, or the request may still be on its way.
            path = f"/api/v1/fault-groups/{quote(self._spec['label'])}"
            with suppress(DiagnoserError):
                self._diagnoser.ask("DELETE", path, timeout_s=2)
            return
        if self._spec.get("max_count") and self._ask("GET")["state"] == "spent":
            # A spent fault ends at its last hit, so only its lease can show the block's end.
            if self._renewing.is_alive():
                self._renewing.join()
            with suppress(DiagnoserError):
                self._ask("PATCH", {"remaining_s": MARGIN_S})
        self._ask("DELETE")

    def problem(self) -> str | None:
        """Say why the block did not test what it was meant to."""
        give_up = _monotonic() + _HITS_ARRIVE_S
        while not self.hits and _monotonic() < give_up:
            self._ask("GET")  # It answers after a tenth of a second.
        target = (self._last[name] for name in ("service", "operation", "point"))
        name = f"The fault ({self._last['effect']}, at {' '.join(filter(None, target))})"
        if self._last["state"] == "expired":
            return f"{name} ended before its block did: it could not be renewed for {LEASE_S:g} s."
        if not self.hits:
            fix = self._last["warning"] or "Make the calls that it should hit inside the block."
            return f"{name} hit no call, so the test has shown nothing. {fix}"
        return None

    def _ask(self, method: str, body: object = None) -> Any:
        self._last = self._diagnoser.ask(method, f"/api/v1/faults/{self.id}", body)
        self.hits = self._last["matched"]
        return self._last

    def _keep_renewing(self) -> None:
        path, lease = f"/api/v1/faults/{self.id}", {"remaining_s": LEASE_S}
        while not self._is_over.wait(LEASE_S / 5):
            with suppress(DiagnoserError):
                self._diagnoser.ask("PATCH", path, lease, timeout_s=LEASE_S / 4)


def _spec_of(kind: str, service: str, options: dict[str, Any]) -> dict[str, Any]:
    for name in options.keys() & {"ttl_s", "label"}:
        raise DiagnoserError(f"{name}: the plug-in sets it. A fault lasts as long as its block.")
    spec = {"kind": kind, "service": service, **options}
    if "caller" in spec:
        spec["from"] = spec.pop("caller")
    for name in DURATIONS:
        if (given := spec.pop(name, None)) is not None:
            spec[f"{name}_ms"] = _in_ms(name, given)
    try:
        json.dumps(spec, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise DiagnoserError(f"{error}. Give text, finite numbers, lists or dicts.") from None
    return spec


def _in_ms(name: str, given: object) -> float:
    if isinstance(given, timedelta):
        return given.total_seconds() * 1000
    text = str(given).strip().lower()
    if not text or _DURATION.sub("", text):
        raise DiagnoserError(
            f'{name}: {given!r} is not a duration. Write it with a unit, such as "500ms" or "2s".'
        )
    return sum(float(number) * _UNIT_MS[unit] for number, unit in _DURATION.findall(text))


class Turns:
    """Under pytest-xdist, a fault would hit the other workers' tests. So they wait for it.

    Each test holds a shared lock, and a fault an exclusive one. Both pass through a second lock,
    or a stream of tests could keep a fault waiting for ever.
    """

    def __init__(self, run_id: str | None) -> None:
        self._files: list[IO[bytes]] = []
        self._faults = 0
        self._is_in_test = False
        self._changing = threading.Lock()
        if run_id and os.name == "posix":
            with suppress(OSError):
                self._files = [path.open("ab") for path in self.paths(run_id)]

    @staticmethod
    def paths(run_id: str) -> list[Path]:
        folder = Path(tempfile.gettempdir())
        return [folder / f"pytest-meshsleuth-{run_id}.{name}" for name in ("queue", "lock")]

    def close(self) -> None:
        while self._files:
            self._files.pop().close()

    @contextmanager
    def test(self) -> Iterator[None]:
        self._change(is_in_test=True)
        try:
            yield
        finally:
            self._change(is_in_test=False)

    @contextmanager
    def fault(self) -> Iterator[None]:
        try:
            self._change(faults=1)
            yield
        finally:
            self._change(faults=-1)

    def _change(self, faults: int = 0, is_in_test: bool | None = None) -> None:
        if not self._files:
            return
        import fcntl  # Windows has none.

        with self._changing:
            had_fault, (queue, lock) = self._faults > 0, self._files
            self._faults += faults
            self._is_in_test = self._is_in_test if is_in_test is None else is_in_test
            if had_fault and self._faults:
                return
            fcntl.flock(lock, fcntl.LOCK_UN)
            if self._faults or self._is_in_test:
                fcntl.flock(queue, fcntl.LOCK_EX)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX if self._faults else fcntl.LOCK_SH)
                finally:
                    fcntl.flock(queue, fcntl.LOCK_UN)


def diagnose(diagnoser: Diagnoser, began_s: float, ended_s: float) -> list[str]:
    """Describe the transactions that began between two readings of our monotonic clock."""

    def clock_s_zero() -> datetime:
        reading = diagnoser.ask("GET", "/readyz", timeout_s=2)["time"]
        # Python before 3.11 cannot read the Z.
        return datetime.fromisoformat(reading.replace("Z", "+00:00")) - timedelta(0, _monotonic())

    zero = max(clock_s_zero() for _ in range(3))
    query = {
        "exact": "true",
        "start": (zero + timedelta(0, began_s)).isoformat(),
        "end": (zero + timedelta(0, ended_s + _RECORD_DELAY_S)).isoformat(),
        "wait": f"{_RECORDS_ARRIVE_S}s",
    }
    ranking = diagnoser.ask("GET", f"/api/v1/ranking?{urlencode(query)}")
    return list(_lines_of(ranking, diagnoser.flags))


def _lines_of(ranking: dict[str, Any], flags: str) -> Iterator[str]:
    quality = ranking["quality"]
    is_hidden = quality["is_pending"] or quality["silent_services"] or quality["redis_problem"]
    if not (ranking["ranking"] or any(ranking["transactions"].values()) or is_hidden):
        yield "The stack got no request during this test."
        return
    yield f"{ranking['status']}: {ranking['summary']}"
    for entry in [one for one in ranking["ranking"] if one["score"]][:_SUSPECTS_SHOWN]:
        yield f"{entry['rank']}. {entry['why']}"
        for fact in entry["evidence"]:
            yield f"   {fact['kind'].capitalize()}: {fact['text']}"
        for example in entry["examples"][:1]:
            yield f"   Example: meshsleuth show {example}{flags}"


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        self._diagnoser = Diagnoser()
        self._run_id = getattr(config, "workerinput", {}).get("testrunuid")
        self._turns = Turns(self._run_id)
        self._run_ids: set[str] = set()
        self._began_s = _monotonic()
        self._problems: list[str] = []
        """Of blocks that ended with an exception of their own, which had to go first."""
        self._silent_until_s = 0.0

    @contextmanager
    def inject(self, kind: str, service: str, **options: Any) -> Iterator[Fault]:
        __tracebackhide__ = True
        with _as_failure():
            fault = Fault(self._diagnoser, _spec_of(kind, service, options))
        with self._turns.fault():
            # The test's requests before and after the block must lie outside the margins.
            _sleep(2 * MARGIN_S)
            try:
                with _as_failure():
                    fault.begin()
                yield fault
            except BaseException as error:
                is_quitting = isinstance(error, (KeyboardInterrupt, SystemExit))
                if problem := self._finish(fault, is_quitting):
                    self._problems.append(problem)
                raise
            if problem := self._finish(fault, is_quitting=False):
                pytest.fail(_message(problem), pytrace=False)

    def _finish(self, fault: Fault, is_quitting: bool) -> str | None:
        try:
            fault.end()
            if is_quitting or not fault.id:
                return None
            _sleep(1.5 * MARGIN_S)
            return fault.problem()
        except DiagnoserError as error:
            return f"The fault was not cleared, and ends by itself within {LEASE_S:g} s. {error}"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, None]:
        with self._turns.test():
            self._began_s = _monotonic()
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        ended_s = _monotonic()
        report = (yield).get_result()
        problems, self._problems = self._problems, []
        if problems and report.passed:
            # Something like `pytest.raises` has caught the block's exception.
            report.outcome, report.longrepr = "failed", _message(problems.pop(0))
        if report.failed and (lines := problems + self._diagnosis(ended_s)):
            _add_section(report, "\n".join(map(_printable, lines)))

    def _diagnosis(self, ended_s: float) -> list[str]:
        if ended_s < self._silent_until_s:
            return []
        try:
            lines = diagnose(self._diagnoser, self._began_s, ended_s)
        except (Exception, pytest.fail.Exception) as error:  # A test may have mocked any socket.
            # So that a diagnoser which hangs takes a tenth of the time at most.
            self._silent_until_s = _monotonic() + 10 * (_monotonic() - ended_s)
            return [f"No diagnosis. {error}"] if self._diagnoser.is_named else []
        others = ["This includes the requests of tests that ran in other workers meanwhile."]
        return lines + others if self._run_id and len(lines) > 1 else lines

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._run_ids.add(node.workerinput["testrunuid"])

    def pytest_unconfigure(self) -> None:
        self._turns.close()
        for path in (path for run_id in self._run_ids for path in Turns.paths(run_id)):
            with suppress(OSError):
                path.unlink()


@contextmanager
def _as_failure() -> Iterator[None]:
    """`pytest.fail` also gets past a `pytest.raises(Exception)` around the block."""
    try:
        yield
    except DiagnoserError as error:
        raise pytest.fail.Exception(_message(error), pytrace=False) from None


def _message(problem: object) -> str:
    """It may name an operation, and so hold text from traffic."""
    return _printable(f"meshsleuth: {problem}")


def _printable(line: str) -> str:
    return "".join(character if character.isprintable() else " " for character in line)


def _add_section(report: Any, text: str) -> None:
    """JUnit shows only what is part of the failure itself."""
    if hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection("meshsleuth", text)
    else:
        report.longrepr = f"{report.longrepr}\n{' meshsleuth ':-^40}\n{text}"


def pytest_configure(config: pytest.Config) -> None:
    # A project may have a copy of this file under another name, too.
    if not config.pluginmanager.has_plugin("meshsleuth-session"):
        config.pluginmanager.register(Plugin(config), "meshsleuth-session")


@pytest.fixture(scope="session")
def inject_fault(pytestconfig: pytest.Config) -> Callable[..., Any]:
    """Keep a fault in force for a block: `with inject_fault("abort", "quotes", status=500):`.

    The keywords are the flags of `meshsleuth inject`, with `caller` for `--from`.
    The test fails if the fault hit no call.
    """
    plugin: Any = pytestconfig.pluginmanager.get_plugin("meshsleuth-session")
    inject: Callable[..., Any] = plugin.inject
    return inject
