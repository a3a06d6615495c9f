"""Log records beside spans: how they are read, tied to calls, and what a ranking makes of them."""

import json
from itertools import product
from string import ascii_lowercase

import pytest

from meshsleuth.common.errors import UserError
from meshsleuth.diagnoser.counts.logs import LINES, errors_in
from meshsleuth.diagnoser.counts.tallies import profile_of
from meshsleuth.diagnoser.ranking.evidence import Question
from meshsleuth.diagnoser.trace_files import log_store
from meshsleuth.diagnoser.trace_files.diagnosis import diagnose_traces, read_traces
from tests.diagnoser.trace_files.test_trace_files import otlp, visits
from tests.support.harness import run_cli

VISITS = 120
QUOTES = "GET /quotes/{id}"
USUAL = ["Looking up quote 7", "Found it", "Counted the visit"]
FAILED = "ERROR Cache is unreachable"
STACK = 'Traceback (most recent call last):\n  File "/app/q.py", line 9, in get\n    x\nKeyError: 1'
EXCEPTION = [
    {"key": f"exception.{key}", "value": {"stringValue": value}}
    for key, value in {"type": "OSError", "message": "token=s3cr3t", "stacktrace": STACK}.items()
]


def record(trace, text, service="quotes", place=0, **fields):
    body = {
        "traceId": f"{trace:032x}",
        "spanId": f"{4 if service == 'quotes' else 1:016x}",
        "timeUnixNano": str((17 * 10**14 + trace * 10**6 + 2000 + place) * 1000),
        "body": {"stringValue": text},
    }
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": service}}]}
    return {"resource": resource, "scopeLogs": [{"logRecords": [body | fields]}]}


def logs(quotes=lambda _: USUAL, web=lambda _: ["Page served"], **fields):
    """Each function gives the lines of one visit."""
    return [
        record(trace, text, service, place, **fields)
        for trace, (service, lines) in product(
            range(1, VISITS + 1), {"quotes": quotes, "web": web}.items()
        )
        for place, text in enumerate(lines(trace))
    ]


@pytest.fixture
def read(tmp_path):
    def read(records, spans=None):
        document = otlp(spans or visits(VISITS)) | {"resourceLogs": records}
        (tmp_path / "file").write_text(json.dumps(document))
        return read_traces(tmp_path / "file")

    return read


@pytest.fixture
def rows(read):
    def rows(incident, baseline=None, spans=None):
        usual = read(logs() if baseline is None else baseline).tally()
        ranking = diagnose_traces(read(incident, spans), usual, Question(hints=True))
        return [(e.service, e.operation, e.symptom, e.role) for e in ranking.ranking]

    return rows


def errors_of(traces):
    return [(service, *rest) for service, _, *rest in errors_in(profile_of(traces.tally()))]


@pytest.mark.parametrize(
    ("fields", "is_error"),
    [
        ({"severityNumber": 17}, True),
        ({"severityNumber": "21"}, True),
        ({"severityNumber": "SEVERITY_NUMBER_ERROR2"}, True),
        ({"severityNumber": 0, "severityText": "Severe"}, True),
        ({"severityNumber": 17, "traceId": "", "spanId": ""}, True),
        ({"severityNumber": 17, "traceId": "f" * 32}, True),
        ({"severityNumber": 17, "timeUnixNano": "-6795364578871345152"}, True),
        ({"body": {"stringValue": "12:00:01 ERROR Out of stock"}}, True),
        ({"severityNumber": 13, "severityText": "ERROR"}, False),
        ({"severityText": "WARN", "attributes": EXCEPTION}, False),
        ({}, False),
    ],
)
def test_an_error_counts_for_its_service_and_fails_nothing(read, fields, is_error):
    traces = read([record(1, "Out of stock", **fields)])

    found = [(service, error.message, count) for service, error, count in errors_of(traces)]
    assert found == [("quotes", "Out of stock", 1)] * is_error
    assert {transaction.outcome for transaction in traces.transactions} == {"passed"}


@pytest.mark.parametrize("span", ["4", "3", "2", "", "99"])
def test_an_exception_fails_the_call_of_its_service(read, span):
    traces = read([record(1, "", spanId=span, severityNumber=17, attributes=EXCEPTION)])

    (call,) = (call for one in traces.transactions for call in one.calls.values() if call.phase)
    assert (call.operation, call.exception) == (QUOTES, "OSError: token=***")
    assert "q.py" in call.frame
    assert [error.type for _, error, _ in errors_of(traces)] == ["OSError"]


def test_lines_are_paired_in_order_of_time_and_once_a_request(read):
    message = {"key": "message", "value": {"stringValue": "b 17"}}
    records = [record(1, "a", place=place) for place in (3, 2, 1)]
    records.insert(0, record(1, "", place=4, body={"kvlistValue": {"values": [message]}}))

    pairs = read(records).tally().histogram((LINES, "quotes", QUOTES, None))

    assert pairs == {("", "a"): 1, ("a", "a"): 1, ("a", "b *"): 1, ("b *", ""): 1}


def test_a_bad_record_and_errors_of_another_time_are_left_out_with_a_warning(read):
    traces = read([record(1, "a", traceId=[]), record(9999, FAILED)])

    assert not errors_of(traces)
    assert "a log record cannot be read" in traces.warnings[0]
    assert "1 logged errors are left out" in traces.warnings[1]


def test_a_flood_keeps_its_count_in_bounded_memory(read, monkeypatch):
    for limit in ("MAX_TEXTS_PER_SERVICE", "MAX_HELD_RECORDS", "MAX_ERROR_COUNTS"):
        monkeypatch.setattr(log_store, limit, 30)
    words = ["".join(letters) for letters in product(ascii_lowercase, repeat=2)]

    traces = read([record(1 + n % VISITS, f"ERROR no {word}") for n, word in enumerate(words)])

    assert len(errors_of(traces)) == 31
    assert sum(count for *_, count in errors_of(traces)) == len(words)
    assert not [series for series in traces.tally().histograms if series[0] == LINES]


def every(nth, lines, usual=USUAL):
    return lambda trace: usual if trace % nth else lines


@pytest.mark.parametrize(
    ("quotes", "web", "symptom", "role"),
    [
        pytest.param(every(2, [*USUAL, FAILED]), [], "log_errors", "culprit", id="new-error"),
        pytest.param(every(15, [*USUAL, FAILED]), [], "log_errors", "hint", id="few-errors"),
        pytest.param(every(1, USUAL[:1]), [], "changed_logs", "culprit", id="stops-short"),
        pytest.param(every(1, USUAL[1:]), [], "changed_logs", "hint", id="line-dropped"),
        pytest.param(every(1, USUAL[::-1]), [], "changed_logs", "hint", id="other-order"),
        pytest.param(every(1, ["A", "B", "C"]), [], "changed_logs", "hint", id="reworded"),
        pytest.param(every(1, USUAL[1:]), [FAILED], "changed_logs", "culprit", id="caller-reacts"),
    ],
)
def test_a_departure_is_put_down_to_the_deepest_service(rows, quotes, web, symptom, role):
    first, *others = rows(logs(quotes, lambda _: [*web, "Page served"]))

    assert first == ("quotes", QUOTES, symptom, role)
    assert [other[::3] for other in others] == [("web", "bystander")] * len(web)


def test_a_callee_whose_lines_change_explains_its_callers_failures(rows):
    spans = [span._replace(error=span.id == 1) for span in visits(VISITS)]

    found = rows(logs(lambda _: USUAL[1:], lambda _: [FAILED]), spans=spans)

    assert [row[::3] for row in found] == [("quotes", "culprit"), ("web", "bystander")]


def test_errors_go_into_the_row_of_the_slow_service_that_causes_them(rows):
    found = rows(logs(web=lambda _: [FAILED]), spans=visits(VISITS, quotes_ms=900))

    assert found[0] == ("quotes", QUOTES, "slow", "culprit")
    assert "culprit" not in [role for *_, role in found[1:]]


def test_errors_with_no_trace_name_their_service(rows):
    incident = logs() + logs(lambda _: [FAILED], lambda _: [], traceId="", spanId="")

    assert rows(incident) == [("quotes", None, "log_errors", "culprit")]


@pytest.mark.parametrize(
    ("incident", "baseline"),
    [
        pytest.param(logs(every(1, [FAILED])), logs(every(1, [FAILED])), id="always"),
        pytest.param(logs(every(2, [FAILED])), logs(every(5, [FAILED])), id="another-mix"),
        pytest.param(logs(every(2, [FAILED])), [], id="baseline-without-logs"),
        pytest.param([], logs(), id="incident-without-logs"),
        pytest.param(logs()[:100], logs(), id="logs-end-early"),
    ],
)
def test_the_usual_raises_nothing(rows, incident, baseline):
    assert rows(incident, baseline) == []


def test_with_no_baseline_an_error_that_begins_late_is_not_learned(read):
    traces = read(logs(lambda trace: USUAL if trace < 50 else [*USUAL, FAILED]))

    (entry,) = diagnose_traces(traces, None, Question()).ranking

    assert (entry.service, entry.symptom) == ("quotes", "log_errors")
    assert entry.since.timestamp() == pytest.approx(17 * 10**8 + 50, abs=2)
    assert ("log", "Cache is unreachable", 71) in [tuple(dict(f).values()) for f in entry.evidence]


def test_a_folder_is_one_incident(tmp_path):
    spans = visits(VISITS)
    for name, records in {"good": logs(), "bad": logs(every(2, [FAILED]))}.items():
        (folder := tmp_path / name).mkdir()
        (folder / "a.json").write_text(json.dumps({"resourceLogs": records}))
        (folder / "b.json").write_text(json.dumps(otlp(spans[::2])))
        (folder / "c.json").write_text(json.dumps(otlp(spans[1::2])))
        (folder / "truth.json").write_text('{"service": "web"}')
        (folder / "README").write_text("# Notes\n")
        (folder / "graph.png").write_bytes(b"\x89PNG\0\xff")
        (folder / "older").mkdir()

    run = run_cli("diagnose", tmp_path / "bad", "--baseline", tmp_path / "good", "--json")

    ranking = json.loads(run.stdout)
    assert [entry["service"] for entry in ranking["ranking"]] == ["quotes"]
    assert ranking["transactions"]["passed"] == VISITS
    assert ranking["quality"]["unreadable_lines"] == ranking["quality"]["missing_parents"] == 0
    assert all(name in run.stderr for name in ("truth.json", "README", "graph.png", "older"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "is an empty folder"),
        ({"a.json": '{"resourceSpans": ['}, r"no file of traces \(a.json .* cut off"),
        ({"a.json": json.dumps({"resourceLogs": logs()[:1]})}, "log records but no spans"),
    ],
)
def test_a_folder_with_no_spans_says_why(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    with pytest.raises(UserError, match=message):
        read_traces(tmp_path)


def test_a_callee_that_returns_early_explains_its_callers_errors(read):
    spans = visits(VISITS)
    below = [s._replace(id=5, parent=3, service="bank", took_us=9) for s in spans if s.id == 3]
    usual = read(logs(), [*spans, *below]).tally()

    ranking = diagnose_traces(read(logs(web=lambda _: [FAILED])), usual, Question())

    found = [(entry.service, entry.symptom, entry.role) for entry in ranking.ranking]
    assert found == [("quotes", "early_return", "culprit"), ("web", "log_errors", "bystander")]
