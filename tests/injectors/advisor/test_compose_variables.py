"""`meshsleuth advise` fills in a compose file's variables as Compose does."""

import pytest

from meshsleuth.compose.interpolation import Interpolation, read_variables
from meshsleuth.injectors.advisor.survey import survey


@pytest.fixture
def surveyed(tmp_path, monkeypatch):
    for name in ("DB_IMAGE", "BASE", "PORT", "START"):
        monkeypatch.delenv(name, raising=False)

    def run(tree, target="."):
        for name, content in tree.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return survey(tmp_path / target)

    return run


def clues(findings, indicator="images"):
    return {value for kind, value in findings.clues if kind == indicator}


def warnings(findings):
    return [f"{place}: {reason}" for place, reason in findings.skipped]


DB = "services:\n  db:\n    image: ${DB_IMAGE}\n"


@pytest.mark.parametrize(
    "dotenv",
    [
        "DB_IMAGE=postgres:17",
        'export DB_IMAGE = "postgres:17"  # pinned\n',
        "DB_IMAGE: postgres:17\n",
        "DB_IMAGE=mysql\nKEY='a\nb'\nNAME=postgres\nDB_IMAGE=${NAME}:${TAG:-17} # new\n",
        "DB_IMAGE=postgres:17\r\n".encode("utf-8-sig"),
        "DB_IMAGE=postgres:17\r\n".encode("utf-16"),
        "# café\nDB_IMAGE=postgres:17\n".encode("cp1252"),
    ],
)
@pytest.mark.parametrize("target", [".", "compose.yaml"])
def test_an_image_that_is_set_in_dotenv_is_read(surveyed, dotenv, target):
    findings = surveyed({"compose.yaml": DB, ".env": dotenv}, target)
    assert (clues(findings), warnings(findings)) == ({"postgres"}, [])


def test_the_shell_wins_over_dotenv(surveyed, monkeypatch):
    monkeypatch.setenv("DB_IMAGE", "redis")
    assert clues(surveyed({"compose.yaml": DB, ".env": "DB_IMAGE=postgres"})) == {"redis"}


@pytest.mark.parametrize(
    ("tree", "warning"),
    [
        ({"compose.yaml": DB}, "compose.yaml:3: ${DB_IMAGE} is not set"),
        ({"compose.yaml": DB.replace("}", "")}, "compose.yaml:3: only ${NAME}"),
        ({"compose.yaml": DB, ".env": "A=1\n\nDB_IMAGE='x\n"}, ".env:3: this line is not NAME="),
        ({"Dockerfile": "ARG BASE\nFROM ${BASE}\n"}, "Dockerfile:2: the image ${BASE} depends"),
        (
            {"a.yaml": "apiVersion: v1\nkind: Pod\nspec: {containers: [{image: $APP}]}"},
            "a.yaml:3: the image $APP depends",
        ),
    ],
)
def test_what_cannot_be_filled_in_is_reported(surveyed, tree, warning):
    assert warnings(surveyed(tree))[0].startswith(warning)


def test_a_variable_that_the_advice_does_not_need_may_be_unset(surveyed):
    compose = "services: {db: {image: postgres, environment: ['A=${BASE}']}}"
    assert warnings(surveyed({"compose.yaml": compose})) == []


def test_variables_reach_ports_commands_and_build_arguments(surveyed):
    findings = surveyed(
        {
            "compose.yaml": "services:\n  web:\n    ports: ['${PORT}:80']\n    command: $START\n"
            "    build: {args: [BASE, 'TOOL=${PORT:+golang}']}\n",
            ".env": "PORT=8001\nSTART=java -jar a.jar\nBASE=tomcat:10\n",
            "Dockerfile": "ARG BASE=debian\nARG TOOL\nFROM $TOOL\nFROM ${BASE}\n",
        }
    )
    assert findings.services[0].published_port == 8001
    assert any(command.startswith("java") for command in clues(findings, "commands"))
    assert (clues(findings), warnings(findings)) == ({"tomcat", "golang"}, [])


@pytest.mark.parametrize(
    ("include", "tree", "image"),
    [
        ("db/compose.yaml", {}, "postgres"),
        ("db/compose.yaml", {".env": "DB_IMAGE=mysql"}, "mysql"),
        ("{path: db/compose.yaml, env_file: ci.env}", {"ci.env": "DB_IMAGE=redis"}, "redis"),
    ],
)
def test_an_included_file_has_variables_of_its_own(surveyed, include, tree, image):
    included = {"db/compose.yaml": DB, "db/.env": "DB_IMAGE=postgres"}
    assert clues(surveyed({"compose.yaml": f"include: [{include}]", **included, **tree})) == {image}


def test_extended_services_and_inline_dockerfiles_are_read(surveyed):
    compose = (
        "services:\n  a: {extends: {file: base/db.yml, service: db}}\n  b: {extends: a}\n"
        "  c: {extends: c, build: {dockerfile_inline: FROM golang}}\n"
    )
    tree = {"compose.yaml": compose, "base/db.yml": DB, ".env": "DB_IMAGE=postgres"}
    findings = surveyed(tree, "compose.yaml")
    assert [service.image for service in findings.services] == ["postgres", "postgres", ""]
    assert clues(findings) == {"postgres", "golang"}


@pytest.mark.parametrize(
    ("written", "value", "unset"),
    [
        ("$A/${A}", "a/a", []),
        ("${EMPTY:-x}|${EMPTY-x}|${NO-x}|${EMPTY}", "x||x|", []),
        ("${A:+x}|${EMPTY:+x}|${EMPTY+x}|${NO+x}", "x||x|", []),
        ("${NO:-${NONE:-$A}} ${A:-$NO} ${A:?why}", "a a a", []),
        ("${NO:?set it}${EMPTY:?}${NONE}", "", ["NO", "EMPTY", "NONE"]),
        ("$$A $1 '$A' \\$A $", "$A $1 'a' \\a $", []),
    ],
)
def test_composes_forms_of_interpolation(written, value, unset):
    filled = Interpolation(written, {"A": "a", "EMPTY": ""})
    assert (filled.value, filled.unset) == (value, unset)


def test_single_quotes_in_dotenv_keep_a_dollar_sign(tmp_path):
    (tmp_path / ".env").write_text("A=1\nB='$A'\nC=\"$A\"\n")
    assert read_variables([tmp_path / ".env"], {}).values == {"A": "1", "B": "$A", "C": "1"}


@pytest.mark.parametrize("text", ["ARG HUB=\nFROM ${HUB}golang\n", "FROM ${HUB:-}golang\n"])
def test_an_empty_prefix_does_not_hide_an_image(surveyed, text):
    findings = surveyed({"Dockerfile": text})
    assert (clues(findings), warnings(findings)) == ({"golang"}, [])
