import jsonschema
import pytest
from ruamel.yaml import YAML

from meshsleuth.campaigns.plans.catalog import plan_schema
from meshsleuth.campaigns.plans.preparation import keep_only, prepare
from meshsleuth.campaigns.plans.source import PlanSource
from meshsleuth.campaigns.storage.stored_plans import add_plan
from meshsleuth.common.errors import UserError

HEAD = """version: 1
workload: {command: "true", duration: 30s}
experiments:
  - name: one
"""
FULL = """
version: 1
name: everything
workload: {image: "load:1", replicas: 2, workers: east, duration: 1m, env: {RATE: 5}}
workers: {east: {host: east.example, user: load}}
expect: {error_share: {max: 0.01}}
injectors: {netem: {type: pumba, tc_image: tc}}
collect: [meshsleuth, {type: jaeger, url: "http://127.0.0.1:16686"}]
stacks: {shop: {project: shop, connector: docker, health: "http://127.0.0.1:8080/"}}
experiments:
  - name: slow
    matrix: {service: [quotes, orders], delay: [100ms, 1s]}
    faults:
      - {injector: mesh, kind: delay}
      - {injector: docker, kind: pause, service: db, after: 5s, for: 2s, delay: null}
"""


def prepared(text, tmp_path):
    return prepare(PlanSource(text, "plan.yaml", tmp_path), None)


def with_fault(fault):
    return f"{HEAD}    faults:\n      - {fault}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"plan.yaml:1: this is no plan"),
        ("a: [", r"not valid YAML"),
        (HEAD, r":4: .*faults: is missing"),
        (HEAD.replace("workload", "workloads"), r":2: .*Did you mean 'workload'"),
        (with_fault("{kind: melt, service: a}"), r":6: .*should be one of abort"),
        (with_fault("{injector: dokcer, kind: kill}"), r":6: .*Did you mean 'docker'"),
        (with_fault("{injector: docker, kind: kill}"), r":6: .*either a 'service'"),
        (with_fault("{injector: pumba, kind: pause, service: ''}"), r":6: .*service"),
        (with_fault("{kind: kill, service: 'a; rm b'}"), r":6: .*service"),
        (with_fault("{kind: abort, service: a, stauts: 500}"), r":6: .*Did you mean 'status'"),
        (with_fault("{injector: mesh, kind: delay, service: a}"), r":6: .*delay_ms"),
        (with_fault("{kind: abort, service: a, after: 30s}"), r":6: .*workload is over"),
        (with_fault("{kind: abort, service: a, after: 3}"), r":6: .*after"),
        (with_fault("{kind: delay, container: a, delay: 0.4ms, injector: pumba}"), r"1ms or more"),
        (with_fault("{injector: pumba, kind: delay, service: a, delay: 1s, jitter: 2s}"), "Lower"),
        (
            with_fault("{kind: action, action: a, resource_type: r, arns: [a, b, c, d, e, f]}"),
            r":6: .*at most 5",
        ),
        (with_fault("{run: touch x}"), r":6: .*undo: is missing"),
        (with_fault("{kind: abort, service: '${UNSET_NAME}'}"), r":6: .*UNSET_NAME} is not set"),
        (with_fault("{kind: abort}") + "    matrix: {service: []}", r":7: "),
        (with_fault("{kind: abort, service: a}") + "expect: {error_share: {max: 5}}", r"fraction"),
        (with_fault("{kind: abort, service: a}") + "collect: [jaeger]", r":7: .*url: is missing"),
        (with_fault("{kind: abort, service: a}") + "    stack: b", r":7: .*no such stack"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        prepared(text, tmp_path)


@pytest.mark.parametrize(
    ("fault", "injector"),
    [
        ("{kind: abort, service: a}", "mesh"),
        ("{kind: kill, service: a}", "docker"),
        ("{kind: delay, container: a, delay: 1s}", "pumba"),
        ("{kind: abort, service: a, namespace: shop}", "istio"),
        ("{kind: template, template: EXT1}", "aws-fis"),
        ("{run: a, undo: b}", "command"),
    ],
)
def test_the_injector_follows_from_the_fault_and_its_target(fault, injector, tmp_path):
    assert prepared(with_fault(fault), tmp_path).experiments[0].faults[0].type == injector


def test_the_plans_own_settings_are_chosen_first(tmp_path):
    text = with_fault("{kind: kill, service: a}") + "injectors: {mine: {type: pumba, program: p}}"
    (fault,) = prepared(text, tmp_path).experiments[0].faults
    assert (fault.type, fault.settings) == ("pumba", {"program": "p"})


def test_a_matrix_gives_each_key_to_the_faults_that_take_it(tmp_path):
    plan = prepared(FULL.replace(", delay: null", ""), tmp_path)
    assert [one.name for one in plan.experiments] == [
        f"slow [{service}, {delay}]"
        for service in ("quotes", "orders")
        for delay in ("100ms", "1s")
    ]
    slow, paused = plan.experiments[-1].faults
    assert slow.options == {"kind": "delay", "service": "orders", "delay": "1s"}
    assert (paused.options, paused.after_s, paused.lasts_s) == (
        {"kind": "pause", "service": "db"},
        5,
        2,
    )
    keep_only(plan, ["slow [orders, 1s]"])
    assert len(plan.experiments) == 1
    with pytest.raises(UserError, match="no experiment 'fast'"):
        keep_only(plan, ["fast"])


def test_the_schema_takes_a_full_plan_and_refuses_a_misspelt_key():
    schema = plan_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    jsonschema.validate(YAML().load(FULL.replace(", delay: null", "")), schema)
    with pytest.raises(jsonschema.ValidationError, match="'delay' was unexpected"):
        jsonschema.validate(YAML().load(FULL), schema)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_reads_the_same_as_windows_saves_it(encoding, tmp_path):
    text = with_fault("{kind: abort, service: a}").replace("one", "café").replace("\n", "\r\n")
    (path := tmp_path / "plan.yaml").write_bytes(text.encode(encoding))
    assert prepare(PlanSource.of_file(path), None).experiments[0].name == "café"


def test_a_plan_with_a_written_secret_is_not_kept(tmp_path):
    text = with_fault("{run: a, undo: b}") + "stacks: {a: {token: hunter22}}"
    with pytest.raises(UserError, match=r":7: .*Write \$\{TOKEN\}"):
        add_plan(PlanSource(text, "plan.yaml", tmp_path))


@pytest.mark.parametrize(
    ("key", "text", "hidden"),
    [
        ("", "shop-postgres-1", "shop-postgres-1"),
        ("service", "postgres", "postgres"),
        ("token", "postgres", "${TOKEN}"),
        ("", "token=postgres", "token=${TOKEN}"),
        ("", "postgres://u:postgres@db", "postgres://u:${PASSWORD}@db"),
        ("", "pg://u:pa$s@db $HOME", "pg://u:${PASSWORD_2}@db $$HOME"),
    ],
)
def test_a_written_secret_is_hidden_only_where_it_stands(key, text, hidden, tmp_path):
    plan = "{token: postgres, a: 'postgres://u:postgres@db', b: 'pg://u:pa$$s@db'}"
    assert PlanSource(plan, "plan.yaml", tmp_path).secrets.unexpand(text, key) == hidden


@pytest.mark.parametrize("value", ["hunter22", "'hunter22'", ">-\n  hunter22", "&a hunter22"])
def test_a_kept_text_has_no_written_secret_however_it_is_spelt(value, tmp_path):
    text = PlanSource(f"token: {value}\n", "plan.yaml", tmp_path).text_without_secrets()
    assert YAML().load(text) == {"token": "${TOKEN}"}
