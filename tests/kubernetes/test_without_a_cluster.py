"""What goes wrong before any cluster has answered."""

import json

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from meshsleuth.kubernetes.objects.chart import write_chart
from tests.support.harness import free_port, run_cli


def kubeconfig(**changes):
    server = {"server": f"https://127.0.0.1:{free_port()}"}
    return json.dumps(
        {
            "current-context": "home",
            "contexts": [{"name": "home", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": server}],
            "users": [{"name": "u", "user": {"token": "t"}}],
        }
        | changes
    )


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        pytest.param(None, [], "Cannot read a current context", id="missing"),
        pytest.param("", [], "Cannot read a current context", id="empty"),
        pytest.param("a: [", [], "Cannot read a current context", id="not-yaml"),
        pytest.param("just words", [], "Cannot read a current context", id="not-a-mapping"),
        pytest.param(kubeconfig(), ["--context=work"], "the context 'work'", id="no-such-context"),
        pytest.param(kubeconfig(), [], "(Connection refused)", id="down"),
        pytest.param(kubeconfig(), ["-n", "Shop/.."], "is no namespace's name", id="bad-name"),
        pytest.param(kubeconfig(), ["-n", ""], "--namespace is empty", id="empty-name"),
        pytest.param(kubeconfig(), ["--project=shop"], "Drop one", id="both-platforms"),
    ],
)
@pytest.mark.parametrize("command", ["attach", "rank"])
def test_one_message_names_the_cause(tmp_path, command, content, arguments, message):
    if content is not None:
        (tmp_path / "config").write_text(content)
    done = run_cli(command, "-n", "shop", *arguments, env={"KUBECONFIG": str(tmp_path / "config")})
    assert done.returncode == 2, done.stderr
    assert message in done.stderr.splitlines()[-1]


def test_a_chart_never_replaces_other_files(tmp_path):
    assert [run_cli("chart", tmp_path / "new").returncode for _ in range(2)] == [0, 0]
    (tmp_path / "values.yaml").write_text("mine")
    assert "holds other files" in run_cli("chart", tmp_path).stderr
    assert (tmp_path / "values.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("changes", "is_valid"),
    [
        pytest.param({}, True, id="defaults"),
        pytest.param({"only": ["web"], "skip": ["db"]}, True, id="lists"),
        pytest.param({"only": "web"}, False, id="text-for-a-list"),
        pytest.param({"skip": [404]}, False, id="number-for-a-name"),
    ],
)
def test_the_charts_schema_refuses_values_that_would_crash_an_attacher(tmp_path, changes, is_valid):
    write_chart(tmp_path)
    schema = json.loads((tmp_path / "values.schema.json").read_text())
    values = YAML(typ="safe").load(tmp_path / "values.yaml") | changes
    assert Draft7Validator(schema).is_valid(values) is is_valid


def test_a_command_logs_in_once(tmp_path):
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    (tmp_path / "answer").write_text(json.dumps(answer | {"status": {"token": "t"}}))
    login = {"apiVersion": answer["apiVersion"], "command": "sh"}
    login["args"] = ["-c", f"cd {tmp_path}; echo once >> logins; cat answer"]
    (tmp_path / "config").write_text(kubeconfig(users=[{"name": "u", "user": {"exec": login}}]))

    env = {"KUBECONFIG": str(tmp_path / "config")}
    done = run_cli("faults", "--clear", "-n", "shop", env=env)

    assert "Context: home" in done.stderr
    assert (tmp_path / "logins").read_text().split() == ["once"]
