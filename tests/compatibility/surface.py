"""What a program can rely on, one fact a line: all that the product offers and the manual shows.

A name counts as shown if the README or a page of `docs/` has it as code.
`python -m tests.compatibility.surface` adds what is new to the snapshot. It never removes a line.
"""

import inspect
import re
from pathlib import Path
from typing import Literal, NamedTuple, get_args, get_origin

import typer

from meshsleuth.campaigns import plugins
from meshsleuth.campaigns.api import server
from meshsleuth.campaigns.collectors.base import COLLECTORS
from meshsleuth.campaigns.plans.model import Plan
from meshsleuth.cli.main import app
from meshsleuth.common.web.openapi import openapi_document
from meshsleuth.contracts.config import Config
from meshsleuth.contracts.metrics.names import STANDARD
from meshsleuth.contracts.protocols.registry import PROTOCOLS
from meshsleuth.diagnoser.api.app import ROUTES
from meshsleuth.diagnoser.export.gauges import GAUGES
from meshsleuth.diagnoser.export.prometheus import metric_name
from meshsleuth.injectors.registry import CONNECTORS, INJECTORS

ROOT = Path(__file__).parents[2]
SNAPSHOT = Path(__file__).with_name("surface.txt")
DEMAND = " (required)"
"""A line that ends so is a demand on callers. One may go, and none may be added to an old name."""


class Fact(NamedTuple):
    line: str
    names: tuple[str, ...] = ()
    """All that the manual must show for this fact to be promised."""

    def add(self, text, *names):
        return Fact(self.line + text, (*self.names, *names))


def choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for part in get_args(annotation) for choice in choices(part)]


def commands(command, path):
    yield path
    for one in command.params:
        for spelling in (*one.opts, *one.secondary_opts) if one.opts[0][0] == "-" else [None]:
            flag = path.add(f": {spelling}", spelling) if spelling else path.add(": ARGUMENT")
            yield flag
            yield from (flag.add(f"={c}", c) for c in choices(one.type_descriptor.annotation))
            if one.required:
                yield Fact(flag.line + DEMAND, path.names)
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, path.add(f" {name}", name))


def fields(schema, schemas, path, is_input, seen=()):
    """Only a field's own name must be shown, since pages name it without what encloses it."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name not in seen:
            yield from fields(schemas[name], schemas, path, is_input, (*seen, name))
        return
    yield from (path.add(f"={value}", str(value)) for value in schema.get("enum", ()))
    if schema.get("type") not in (None, "null", "object"):
        yield path.add(f" {schema['type']}")
    for part in schema.get("anyOf", ()):
        yield from fields(part, schemas, path, is_input, seen)
    for key, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from fields(schema[key], schemas, path.add(step), is_input, seen)
    for name, part in schema.get("properties", {}).items():
        field = Fact(f"{path.line}.{name}", (*path.names[:1], name))
        yield from fields(part, schemas, field, is_input, seen)
        if is_input and not seen[1:] and name in schema.get("required", ()):
            yield Fact(field.line + DEMAND, path.names[:1])


def routes(server_name, served):
    """The fields of a record that several routes give are listed under the first of them."""
    document, listed = openapi_document(server_name, served), set()
    schemas = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            short = path.removeprefix("/api/v1").replace("/{id}", "")
            yield (route := Fact(f"{server_name} {method.upper()} {path}", (short,)))
            for one in (one for one in operation["parameters"] if one["in"] == "query"):
                parameter = route.add(f": ?{one['name']}", one["name"])
                yield from fields(one["schema"], schemas, parameter, True)
                if one["required"]:
                    yield Fact(parameter.line + DEMAND, route.names)
            status, reply = next(iter(operation["responses"].items()))
            for label, part in (("body", operation.get("requestBody", {})), (status, reply)):
                schema = part.get("content", {}).get("application/json", {}).get("schema", {})
                if (record := schema.get("$ref")) not in listed:
                    listed.add(record)
                    yield from fields(schema, schemas, route.add(f": {label}"), label == "body")


def file_keys():
    models = {"meshsleuth.yaml": Config, "plan": Plan}
    for name in INJECTORS.names:
        models |= {
            f"{name} fault": INJECTORS[name].Fault,
            f"{name} settings": INJECTORS[name].Settings,
        }
    for registry, kind in ((COLLECTORS, "collector"), (CONNECTORS, "connector")):
        models |= {f"{name} {kind}": registry[name].Settings for name in registry.names}
    for name, model in models.items():
        schema = model.model_json_schema()
        yield (file := Fact(f"file {name}", ("version",)))
        yield from fields(schema, schema.get("$defs", {}), file.add(": "), True)


def names_in_the_source():
    """Variables, and values that no schema lists."""
    sources = [*ROOT.glob("*/meshsleuth/**/*.py"), *ROOT.glob("java-agent/src/**/*.java")]
    for name in re.findall(r'"(MESHSLEUTH_[A-Z_]+)"', "".join(map(Path.read_text, sources))):
        yield Fact(f"variable {name}", (name,))
    detectors = "".join(path.read_text() for path in sources if path.parent.name == "detectors")
    row = re.search(r"^\| `symptom` (.*)", (ROOT / "docs/diagnosis.md").read_text(), re.MULTILINE)
    for name in re.findall(r"`(\w+)`", row[1]):
        if f'"{name}"' in detectors:
            yield Fact(f"symptom {name}", (name,))
    yield from (Fact(f"protocol {name}", (name,)) for name in PROTOCOLS)
    yield from (Fact(f"series {name}", (name,)) for name in STANDARD)


def prometheus_names():
    for gauge in GAUGES:
        name = metric_name(gauge)
        yield (metric := Fact(f"prometheus {name}", (name.removeprefix("meshsleuth_"),)))
        yield from (metric.add(f": {label}", label) for label in gauge.labels)


def python_names():
    for name in plugins.__all__:
        yield (owner := f"python {name}")
        value = getattr(plugins, name)
        classes = [
            c for c in getattr(value, "__mro__", ()) if c.__module__.startswith("meshsleuth")
        ]
        for member in {m for c in classes for m in (*vars(c), *inspect.get_annotations(c))}:
            if member.startswith(("_", "model_")):
                continue
            found = getattr(value, member, None)
            yield f"{owner}: {member}"
            if getattr(found, "__isabstractmethod__", False):
                yield f"{owner}: {member}{DEMAND}"
            if inspect.isfunction(found):
                for place, parameter in enumerate(inspect.signature(found).parameters):
                    yield f"{owner}: {member} takes {parameter} at {place}"


def offered():
    return {
        *commands(typer.main.get_command(app), Fact("meshsleuth")),
        *routes("diagnoser", ROUTES),
        *routes("campaigns", server.ROUTES),
        *file_keys(),
        *names_in_the_source(),
        *prometheus_names(),
        *map(Fact, python_names()),
    }


def shown():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    # Page by page, so that a stray backtick cannot turn the later pages inside out.
    spans = re.compile(r"```.*?```|``.+?``|`[^`]+`", re.DOTALL)
    code = " ".join(span for page in pages for span in spans.findall(page.read_text()))
    words = {*re.findall(r"\w+", code), *re.findall(r"(?<![\w-])[\w-]+", code)}
    paths = re.sub(r"/api/v1|/\{\w+\}", "", code)
    words |= set(re.findall(r"(?<![\w/])/[\w./-]*", paths))
    return {fact.line for fact in offered() if words.issuperset(fact.names)}


def released():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(released() | shown())))
