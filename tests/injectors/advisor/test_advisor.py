"""`meshsleuth advise`, called in-process on files that each test writes."""

import json
import textwrap
from pathlib import Path

import pytest
from typer import Typer
from typer.testing import CliRunner

from meshsleuth.campaigns.plans.preparation import prepare
from meshsleuth.campaigns.plans.source import PlanSource
from meshsleuth.cli.commands import advise as command
from meshsleuth.cli.main import app
from meshsleuth.common.errors import UserError
from meshsleuth.injectors.advisor import files
from meshsleuth.injectors.advisor.ansible import playbooks
from meshsleuth.injectors.advisor.catalogue import Injector, load_catalogue

JAVA_PLAY = """\
- hosts: workers
  tasks:
    - name: A runtime for the workers
      yum: name=java-1.7.0-openjdk state=present
"""
EC2_PLAY = """\
- hosts: localhost
  tasks:
    - amazon.aws.ec2_instance:
        name: worker
        region: eu-west-1
"""
COMPOSE = """\
services:
  web:
    image: registry.example:5000/library/tomcat:10
    ports: ["127.0.0.1:${PORT:-8000}:8080"]
  quotes:
    image: shop/quotes
  db:
    image: postgres:17
    ports: ["5432:5432"]
  shell:
    image: busybox
    profiles: [debug]
"""
DOCKERFILE = """\
ARG BASE=debian
FROM ${BASE}:13 AS build
RUN apt-get update && apt-get install -y \\
    # for the café's reports
    default-jre-headless=2:1.21-76
CMD ["cargo", "run"]
"""
MANIFESTS = """\
apiVersion: v1
kind: Service
metadata: {name: quotes, namespace: shop}
---
apiVersion: apps/v1
kind: Deployment
spec:
  template:
    metadata:
      labels: {sidecar.istio.io/inject: "true"}
    spec:
      containers:
        - image: mcr.microsoft.com/dotnet/aspnet:9.0
"""
TERRAFORM = """\
provider "aws" {
  region = var.region
}

resource "aws_instance" "worker" {
  tags = { Team = "$hop", Owner = var.owner }
  user_data = <<-EOT
    #!/bin/sh
    sudo dnf install -y java-21-amazon-corretto
  EOT
}
"""
FACTS = """\
down | UNREACHABLE! => {"changed": false, "msg": "No route", "unreachable": true}
worker | SUCCESS => {
    "ansible_facts": {
        "ansible_system": "Linux",
        "ansible_system_vendor": "Amazon EC2"
    }
}
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(tree):
    for name, content in tree.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def run(*arguments):
    # The whole program's options take longer to set up than the advice does.
    alone = Typer()
    alone.command()(command.advise)
    result = CliRunner().invoke(alone, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def advise(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def evidence(advice):
    return {target["name"]: target["evidence"] for target in advice["targets"]}


def injectors(advice):
    return {injector["name"] for injector in advice["injectors"]}


def play(*tasks, head=""):
    return "- hosts: all\n  tasks:\n" + "".join(f"    - {task}\n" for task in tasks) + head


def test_java_on_ec2_instances_yields_fate_and_java_alone_does_not():
    write({"site.yml": JAVA_PLAY + EC2_PLAY, "alone.yml": JAVA_PLAY})

    advice, alone = advise("site.yml"), advise("alone.yml")

    assert "FATE" in injectors(advice)
    assert "FATE" not in injectors(alone)
    assert "Byteman" in injectors(alone)
    assert evidence(advice) == {
        **{name: ["site.yml:4"] for name in ("java", "linux", "posix")},
        **{name: ["site.yml:7"] for name in ("ec2", "aws")},
    }
    runnable = [entry["name"] for entry in advice["injectors"] if entry["runnable"]]
    assert sorted(runnable) == ["AWS FIS", "meshsleuth Java agent"]


def test_the_table_shows_evidence_and_home_pages():
    write({"site.yml": JAVA_PLAY})

    shown = CliRunner().invoke(app, ["advise", "site.yml"]).stdout

    rows = [line.split() for line in shown.splitlines()]
    assert ["posix", "site.yml:4", "linux"] in rows
    assert ["Byte-Monkey", "https://github.com/mrwilson/byte-monkey"] in [
        [row[0], row[-1]] for row in rows if row
    ]


@pytest.mark.parametrize(
    ("needs", "suits"),
    [
        ({"all": ["a", "b"]}, True),
        ({"all": ["a", "c"]}, False),
        ({"any": ["c", "b"]}, True),
        ({"all": ["a"], "any": ["c"]}, False),
        ({"all": ["c"], "any": ["a"]}, False),
    ],
)
def test_an_injector_needs_all_of_one_set_and_any_of_the_other(needs, suits):
    injector = Injector.model_validate({"url": "u", "faults": ["x"], **needs}, context="abc")

    assert injector.suits({"a", "b"}) is suits


ROLE_TASKS = "- package: {name: '{{ runtime }}'}\n"
JAVA_TASK = "- apt: name=default-jre\n"
JAVA_CITED = {
    "command": ({"site.yml": play("shell: cd /app && sudo -u app ./mvnw test")}, ["site.yml:3"]),
    "loop": (
        {"site.yml": play("apt: name={{ item }}\n      loop:\n        - git\n        - maven")},
        ["site.yml:6"],
    ),
    "block": ({"site.yml": play("block: [{action: dnf name=maven}]")}, ["site.yml:3"]),
    "removed": ({"site.yml": play("apt: name=default-jre state=absent")}, None),
    "only-mentioned": ({"site.yml": play("shell: echo apt install maven")}, None),
    "javascript": ({"site.yml": play("apt: name=javascript-common")}, None),
    "second-document": ({"site.yml": f"---\n{EC2_PLAY}---\n{JAVA_PLAY}"}, ["site.yml:11"]),
    "imported-playbook": (
        {"site.yml": "- import_playbook: plays/app.yml\n", "plays/app.yml": JAVA_PLAY},
        ["plays/app.yml:4"],
    ),
    "include-by-template": (
        {"site.yml": play("include_tasks: on-{{ os }}.yml"), "on-Debian.yml": JAVA_TASK},
        ["on-Debian.yml:1"],
    ),
    "include-cycle": (
        {"site.yml": play("include_tasks: a.yml"), "a.yml": "- include: a.yml\n" + JAVA_TASK},
        ["a.yml:2"],
    ),
    "role-dependency-and-default": (
        {
            "site.yml": "- {hosts: all, roles: [app]}\n",
            "roles/app/meta/main.yml": "dependencies: [{role: base}]\n",
            "roles/base/tasks/main.yml": ROLE_TASKS,
            "roles/base/defaults/main.yml": "runtime: openjdk-{{ 8 + 9 }}-jre\n",
        },
        ["roles/base/defaults/main.yml:1", "roles/base/tasks/main.yml:1"],
    ),
    "default-overridden-by-a-group": (
        {
            "site.yml": "- {hosts: 'web:&live', roles: [base]}\n",
            "group_vars/web": "runtime: nodejs\n",
            "roles/base/tasks/main.yml": ROLE_TASKS,
            "roles/base/defaults/main.yml": "runtime: default-jre\n",
        },
        None,
    ),
    "role-of-a-collection": (
        {
            "site.yml": "- {hosts: all, roles: [acme.shop.base]}\n",
            "collections/ansible_collections/acme/shop/roles/base/tasks/main.yml": JAVA_TASK,
        },
        ["collections/ansible_collections/acme/shop/roles/base/tasks/main.yml:1"],
    ),
    "role-not-installed": ({"site.yml": "- {hosts: all, roles: [acme.java]}\n"}, ["site.yml:1"]),
    "joined-lists": (
        {"site.yml": play("apt: {name: '{{ a + b }}'}", head="  vars: {a: [git], b: [maven]}")},
        ["site.yml:4"],
    ),
    "list-by-family": (
        {"site.yml": play("apt: {name: '{{ a[os] }}'}", head="  vars: {a: {Debian: [maven]}}")},
        ["site.yml:4"],
    ),
    "string-in-a-condition": (
        {"site.yml": play("apt: {name: '{{ a if b else c }}'}", head="  vars: {b: java}")},
        None,
    ),
}


@pytest.mark.parametrize(("tree", "places"), JAVA_CITED.values(), ids=JAVA_CITED)
def test_a_playbook_is_followed_to_the_line_that_shows_a_target(tree, places):
    write(tree)

    assert evidence(advise("site.yml")).get("java") == places


def test_a_role_is_read_without_a_playbook():
    write({"tasks/main.yml": ROLE_TASKS, "vars/main.yml": "runtime: maven\n"})

    assert evidence(advise(".")) == {"java": ["tasks/main.yml:1", "vars/main.yml:1"]}


FORMATS = [
    ("site.yml", JAVA_PLAY + EC2_PLAY, {"java": 4, "ec2": 7}),
    ("compose.yaml", COMPOSE, {"java": 3, "datastore": 8}),
    ("Dockerfile", DOCKERFILE, {"docker": 2, "java": 5, "rust": 6}),
    ("app.yaml", MANIFESTS, {"istio": 10, "envoy": 10, "dotnet": 13}),
    ("main.tf", TERRAFORM, {"ec2": 5, "java": 9}),
]
SAVINGS = {
    "clean": lambda name, text: (name, text.encode()),
    "crlf-and-bom": lambda name, text: (name, text.replace("\n", "\r\n").encode("utf-8-sig")),
    "trailing-spaces": lambda name, text: (name, text.replace("\n", "  \n").encode()),
    "utf-16": lambda name, text: (name, text.encode("utf-16")),
    "latin-1-comment": lambda name, text: (name, f"{text}# café".encode("latin-1")),
    "capitals-and-no-last-newline": lambda name, text: (name.upper(), text.rstrip().encode()),
}


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
@pytest.mark.parametrize(("name", "text", "lines"), FORMATS, ids=[row[0] for row in FORMATS])
def test_each_format_cites_its_lines_however_it_was_saved(name, text, lines, save):
    name, content = save(name, text)
    write({name: content})

    found = evidence(advise("."))

    assert {target: found[target] for target in lines} == {
        target: [f"{name}:{line}"] for target, line in lines.items()
    }


def test_a_compose_file_leads_to_what_it_builds_and_includes():
    write(
        {
            "compose.yaml": "include: [more.yml]\nservices: {a: {build: {dockerfile: a.in}}}\n",
            "more.yml": "services: {cache: {image: redis}}\n",
            "a.in": "from golang\n",
        }
    )

    found = evidence(advise("compose.yaml"))

    assert (found["go"], found["datastore"]) == (["a.in:1"], ["more.yml:1"])


def test_a_folder_is_advised_on_despite_files_that_cannot_be_read():
    write(
        {
            "site.yml": JAVA_PLAY,
            "broken.yml": "a: b\n c: d\n",
            "chart/Chart.yaml": "name: shop\n",
            "chart/templates/pod.yaml": "{{- if .Values.on }}\n",
            "node_modules/x/Dockerfile": "FROM rust\n",
        }
    )

    result = run(".", "--json")

    advice = json.loads(result.stdout)
    assert set(evidence(advice)) == {"java", "kubernetes", "linux", "posix"}
    skipped = {(entry["file"], entry["line"]) for entry in advice["skipped"]}
    assert skipped == {("broken.yml", 2), ("chart/templates", None)}
    assert "Skipped broken.yml:2: not valid YAML" in result.stderr


def test_nothing_that_is_read_is_run():
    script = "#!/usr/bin/env python3\nopen('ran', 'w')\n"
    write(
        {
            "site.yml": play(
                "apt: {name: \"{{ lookup('pipe', 'touch ran') }}\"}",
                "debug: !!python/object/apply:os.system [touch ran]",
                "shell: touch ran",
                "apt: {name: maven, password: !vault abc}",
            ),
            "ansible.cfg": "[defaults]\ninventory = inventory.py\n",
            "inventory.py": script,
            "vars_plugins/plugin.py": script,
            "locustfile.py": script,
        }
    )
    Path("inventory.py").chmod(0o755)

    assert evidence(advise("."))["java"] == ["site.yml:6"]
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("content", "line"),
    [
        pytest.param(FACTS, 5, id="ad-hoc-output"),
        pytest.param(FACTS.encode("utf-16"), 5, id="redirected-in-powershell"),
        pytest.param('{\n"ansible_system_vendor": "Amazon EC2"}', 2, id="cache"),
        pytest.param('{"ansible_facts": {"system_vendor": "Amazon EC2"}}', 1, id="no-prefix"),
        pytest.param(
            json.dumps({"__payload__": '{"ansible_system_vendor": "Amazon EC2"}'}), 1, id="2.19"
        ),
    ],
)
def test_facts_from_a_file_show_targets(content, line):
    write({"site.yml": JAVA_PLAY, "facts/worker": content})

    advice = advise("site.yml", "--facts=facts")

    assert evidence(advice)["ec2"] == [f"facts/worker:{line}"]
    assert "FATE" in injectors(advice)


def test_gathering_asks_only_the_hosts_of_the_plays_and_runs_no_task(monkeypatch, tmp_path):
    monkeypatch.setenv("ANSIBLE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ANSIBLE_REMOTE_TMP", str(tmp_path / "remote"))
    local = "ansible_connection=local ansible_python_interpreter={{ansible_playbook_python}}"
    write(
        {
            "site.yml": f"- hosts: web\n  tasks: [{{shell: touch {tmp_path}/ran}}]\n",
            "hosts.ini": f"[web]\nhere {local}\n[db]\nother {local}\n",
        }
    )

    advice = advise("site.yml", "--gather-facts", "--inventory=hosts.ini")

    assert evidence(advice)["posix"] == ["facts of here"]
    assert not Path("ran").exists()


def test_a_kind_keeps_only_the_injectors_that_cause_it():
    write({"site.yml": JAVA_PLAY})

    assert injectors(advise(".", "--kind=Exception")) == {
        "Byteman",
        "Byte-Monkey",
        "Chaosd",
        "meshsleuth Java agent",
    }


def test_the_catalogue_has_thirty_injectors_of_others_and_each_can_be_reached():
    catalogue = load_catalogue()
    others = [one for one in catalogue.injectors.values() if one.url.startswith("http")]
    implied = {name for target in catalogue.targets.values() for name in target.implies}
    shown = {n for n, t in catalogue.targets.items() if t.model_fields_set - {"implies"}}

    assert len(others) >= 30
    for injector in catalogue.injectors.values():
        assert injector.description
        assert injector.suits(shown | implied)
        assert not injector.campaign or set(injector.campaign.faults) <= set(injector.faults)


def test_a_users_catalogue_adds_and_removes_entries():
    extension = """\
        targets:
          billing: {images: [shop/quo*], implies: [go]}
        injectors:
          Gremlins: {url: "https://wiki.example/g", faults: [Rounding], all: [billing, compose]}
          Pumba: null
        """
    write({"compose.yaml": COMPOSE, "ours.yaml": textwrap.dedent(extension)})

    advice = advise(".", "--catalogue=ours.yaml")

    assert evidence(advice)["billing"] == ["compose.yaml:6"]
    assert injectors(advice) & {"Gremlins", "failpoint", "Pumba"} == {"Gremlins", "failpoint"}
    assert injectors(advise(".", "--catalogue=ours.yaml", "--kind=rounding")) == {"Gremlins"}


def planned(*arguments):
    run(*arguments, "--plan=plan.yaml")
    return prepare(PlanSource.of_file(Path("plan.yaml")), None)


RUNNABLE = [one.campaign for one in load_catalogue().injectors.values() if one.campaign]


@pytest.mark.parametrize("kind", sorted({kind for one in RUNNABLE for kind in one.faults}))
def test_a_plan_of_each_kind_is_valid_and_uses_every_injector_that_has_it(kind):
    write({"compose.yaml": COMPOSE, "app.yaml": MANIFESTS, "site.yml": EC2_PLAY})

    prepared = planned(".", f"--kind={kind}")

    used = {fault.type for one in prepared.experiments for fault in one.faults}
    expected = {one.injector for one in RUNNABLE if kind in one.faults}
    assert used == expected - {"kubernetes"}, "with a compose file, the stack is that file's"


WORKLOADS = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: quotes}
spec: {template: {spec: {containers: [{image: "shop/quotes:2"}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec: {template: {spec: {containers: [{image: "postgres:17"}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate}
"""
DELETIONS = {"kubernetes delete_pod quotes", "kubernetes delete_pod db"}


@pytest.mark.parametrize(
    ("more", "other"),
    [
        pytest.param({}, "mesh abort quotes", id="our-sidecars"),
        pytest.param({"istio.yaml": MANIFESTS}, "istio abort quotes.shop", id="another-mesh"),
    ],
)
def test_a_plan_for_manifests_breaks_their_workloads(more, other):
    write({"app.yaml": WORKLOADS, **more})

    prepared = planned(".")

    assert {experiment.name for experiment in prepared.experiments} == {*DELETIONS, other}
    assert "--namespace" in Path("plan.yaml").read_text()


@pytest.mark.parametrize(
    ("files", "kind", "notes"),
    [
        pytest.param({"app.yaml": WORKLOADS}, None, 1, id="two-injectors"),
        pytest.param({"app.yaml": WORKLOADS}, "crash", 1, id="pods"),
        pytest.param({"app.yaml": WORKLOADS}, "delay", 1, id="sidecars"),
        pytest.param({"app.yaml": WORKLOADS, "compose.yaml": COMPOSE}, "delay", 0, id="compose"),
    ],
)
def test_a_plan_for_workloads_asks_once_for_their_namespace(files, kind, notes):
    write(files)

    planned(".", *([f"--kind={kind}"] if kind else []))

    assert Path("plan.yaml").read_text().count("--namespace") == notes


def test_a_plan_loads_the_entry_point_and_breaks_what_is_behind_it():
    write({"shop/compose.yaml": COMPOSE, "shop/locustfile.py": ""})

    prepared = planned("shop")

    assert [experiment.name for experiment in prepared.experiments] == [
        *("docker stop quotes", "docker stop db"),
        "mesh exception web [covered points]",
        "mesh abort quotes",
        *("pumba loss quotes", "pumba loss db"),
    ]
    workload = prepared.plan.workload
    assert workload.host == "http://127.0.0.1:8000"
    assert workload.locustfile.samefile("shop/locustfile.py")


@pytest.mark.parametrize(
    ("tree", "region", "tags"),
    [
        ({"site.yml": EC2_PLAY}, "eu-west-1", {"Name": "worker"}),
        ({"main.tf": TERRAFORM}, None, {"Team": "$hop", "meshsleuth": "target"}),
    ],
)
def test_a_plan_picks_instances_by_name_or_by_an_opt_in_tag(tree, region, tags):
    write(tree)

    (experiment,) = planned(".").experiments

    (fault,) = experiment.faults
    assert (fault.settings["region"], fault.options["tags"]) == (region, tags)


ANCHORS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
SITE = {"site.yml": JAVA_PLAY}
BAD_INPUT = [
    ({}, "nowhere", "nowhere: there is no such file"),
    ({"notes.yml": "a: b\n", "empty.yml": ""}, ".", "found no Ansible, compose"),
    ({"a.yml": "- hosts: all\n\ttasks: []\n"}, "a.yml", "a.yml:2: not valid YAML"),
    ({"a.yml": b"\x7fELF\2\1\1\0\0"}, "a.yml", "a.yml: not text"),
    ({"a.yml": "{{- if .Values.on }}\na: b\n"}, "a.yml", "helm template"),
    ({"a.yml": b"#" * (2**20 + 1)}, "a.yml", "over 1 MiB"),
    ({"a.yml": "- " * 102 + "x"}, "a.yml", "nested over 100 deep"),
    ({"a.yml": "- " * 100_000 + "x"}, "a.yml", "nested over 100 deep"),
    ({"a.yml": "[" * 500_000}, "a.yml", "nested over 100 deep"),
    ({"a.yml": "&a [*a]"}, "a.yml", "nested over 100 deep"),
    ({"a.yml": ANCHORS}, "a.yml", "over 200,000 values"),
    ({"Dockerfile": "RUN true\n"}, ".", "needs a FROM"),
    ({"a.tf": 'resource "a" "b" {\n  c = = 1\n}\n'}, "a.tf", "a.tf:2: not valid Terraform"),
    (SITE, ". --kind=latency", "no kind 'latency'. Use one of: bandwidth"),
    (SITE, ". --facts=site.yml", "holds no facts"),
    (SITE | {"f": FACTS[:-9]}, ". --facts=f", "f:5: not valid JSON"),
    (SITE, ". --inventory=hosts", "Add --gather-facts"),
    (SITE, ". --gather-facts --inventory=hosts", "there is no hosts"),
    ({"site.yml": JAVA_PLAY}, ". --kind=disk --plan=p.yaml", "can run none of the injectors"),
    (SITE, ". --plan=- --json", "both print"),
    ({"Dockerfile": DOCKERFILE}, ". --plan=-", "nothing for .*Pumba to act on"),
    ({"compose.yaml": COMPOSE}, ". --plan=compose.yaml", "compose.yaml exists"),
    (
        SITE | {"c": "injectors:\n  X:\n    {url: u, faults: [x], all: [jav]}\n"},
        ". --catalogue=c",
        "c:3: .*no target 'jav'",
    ),
]


@pytest.mark.parametrize(("tree", "arguments", "message"), BAD_INPUT, ids=[r[2] for r in BAD_INPUT])
def test_bad_input_is_refused_with_its_cause(tree, arguments, message):
    write(tree)

    with pytest.raises(UserError, match=message):
        run(*arguments.split())


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_TOTAL_BYTES"])
def test_a_folder_with_too_much_to_read_is_refused(monkeypatch, limit):
    monkeypatch.setattr(files, limit, 1)
    write({"a.yml": JAVA_PLAY, "b.yml": JAVA_PLAY})

    with pytest.raises(UserError, match="Name a subfolder"):
        run(".")


def test_includes_that_multiply_do_not_keep_later_plays_from_being_read(monkeypatch):
    monkeypatch.setattr(playbooks, "MAX_REREAD_STEPS", 100)
    write({f"{n}.yml": f"- include_tasks: {n + 1}.yml\n" * 3 for n in range(30)})
    write({"site.yml": play("include_tasks: 0.yml") + JAVA_PLAY})

    advice = advise("site.yml")

    assert evidence(advice)["java"] == ["site.yml:7"]
    assert [entry["reason"] for entry in advice["skipped"]] == [
        "includes are over 20 deep. Flatten them."
    ]
