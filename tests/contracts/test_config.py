import pytest

from meshsleuth.common.durations import parse_duration
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.config import load_config

CLEAN = """\
version: 1
services:
  quotes:
    routes: ["GET /search/{text}"]
    deadline: 30s
checks:
  - service: quotes
    operation: GET /quotes/{id}
    status: [200]
"""


def load(tmp_path, content):
    path = tmp_path / "meshsleuth.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.encode("utf-8-sig"), id="bom"),
        pytest.param(CLEAN.encode("utf-16"), id="utf-16"),
        pytest.param("# My checks\n\n---\n" + CLEAN, id="title"),
        pytest.param(CLEAN.replace("GET /", "get  /"), id="lower-case-method"),
        pytest.param(CLEAN.replace("[200]", "200"), id="one-status"),
        pytest.param(CLEAN.replace("30s", "30 S"), id="spaced-unit"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "deadline",
            "dedline",
            ":5: services.quotes.dedline: unknown key. Did you mean 'deadline'",
        ),
        ("checks", "Checks", ":6: Checks: unknown key. Did you mean 'checks'"),
        ("- service:", "- servce:", ":7: checks[0].servce: unknown key. Did you mean 'service'"),
        ("30s", "30", ":5: services.quotes.deadline: '30' is not a duration"),
        ("30s", "2h", "the longest deadline is 10m"),
        ("version: 1", "version: 2", ":1: version: should be 1"),
        ("GET /quotes/{id}", "/quotes/{id}", ":8: checks[0].operation: '/quotes/{id}' is not an"),
        ("status: [200]", "status: [2000]", ":9: checks[0].status[0]"),
        ("status: [200]", "holds: response.status > 0", ":9: checks[0].holds: not a JMESPath"),
        ("status: [200]", "holds: lenght(response.body)", "no function lenght()"),
        ("status: [200]", "schema: {type: numbr}", ":9: checks[0].schema: not a JSON Schema"),
        ("status: [200]", "python: nowhere.py:check", "there is no file"),
        ("status: [200]", "state: /wallet", "nothing reads the 'state' probe"),
        ("status: [200]", "name: idle", ":7: checks[0]: it checks nothing"),
        ("    deadline", "\tdeadline", ":5: not valid YAML"),
        ("deadline: 30s", "routes: []", "duplicate key"),
        ("deadline: 30s", "openapi: meshsleuth.yaml", "has no 'paths'"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, expected):
    with pytest.raises(UserError) as caught:
        load(tmp_path, CLEAN.replace(old, new))
    assert expected in str(caught.value)


def test_an_empty_file_and_empty_sections_mean_the_defaults(tmp_path):
    assert load(tmp_path, "") == load(tmp_path, "version: 1\nservices:\nchecks:\n")


def test_openapi_gives_routes_under_its_base_path(tmp_path):
    (tmp_path / "api.yaml").write_text(
        "servers: [{url: 'http://quotes/v1'}]\npaths:\n  /q/{symbol}: {get: {}, put: {}, x-a: 1}\n"
    )
    config = load(tmp_path, "services: {quotes: {openapi: api.yaml}}")
    assert config.services["quotes"].openapi == ["GET /v1/q/{symbol}", "PUT /v1/q/{symbol}"]


def test_anchors_that_multiply_are_refused(tmp_path):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(UserError, match="expands to over"):
        load(tmp_path, "\n".join(["a0: &a0 [1]", *lines]))


@pytest.mark.parametrize(("text", "seconds"), [("500ms", 0.5), ("1m30s", 90), ("1.5h", 5400)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-5s", "5 minutes", "1,5s", "nan", None])
def test_a_duration_needs_a_number_and_a_unit(text):
    with pytest.raises(ValueError, match="such as 500ms"):
        parse_duration(text)


def test_a_python_check_in_utf16_is_refused_with_that_cause(tmp_path):
    (tmp_path / "checks.py").write_text("def sane(call): return True\n", "utf-16")
    (tmp_path / "a.yaml").write_text("checks: [{service: web, python: 'checks.py:sane'}]")
    with pytest.raises(UserError, match="UTF-16, which Python cannot read"):
        load_config(tmp_path / "a.yaml")
