"""All that a program can rely on, one fact a line: commands, routes and Python names.

`python -m tests.compatibility.surface` adds what is new to the snapshot. It never removes a line.
"""

import inspect
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer

from meshsleuth.campaigns import plugins
from meshsleuth.campaigns.api import server
from meshsleuth.cli.main import app
from meshsleuth.common.web.openapi import openapi_document
from meshsleuth.diagnoser.api.app import ROUTES

SNAPSHOT = Path(__file__).with_name("surface.txt")
DEMAND = " (required)"
"""A line that ends so is a demand on callers. One may go, and none may be added to an old name."""


def choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for part in get_args(annotation) for choice in choices(part)]


def commands(command=None, path="meshsleuth"):
    command = command or typer.main.get_command(app)
    yield path
    for one in (one for one in command.params if not getattr(one, "hidden", False)):
        for spelling in (*one.opts, *one.secondary_opts) if one.opts[0][0] == "-" else ["ARGUMENT"]:
            yield f"{path}: {spelling}"
            yield from (f"{path}: {spelling}={c}" for c in choices(one.type_descriptor.annotation))
            if one.required:
                yield f"{path}: {spelling}{DEMAND}"
    for name, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from commands(child, f"{path} {name}")


def fields(schema, schemas, path, is_input, seen=()):
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name not in seen:
            yield from fields(schemas[name], schemas, path, is_input, (*seen, name))
        return
    if is_input:
        yield from (f"{path}={value}" for value in schema.get("enum", ()))
    if "type" in schema:
        yield f"{path} {schema['type']}"
    for part in schema.get("anyOf", ()):
        yield from fields(part, schemas, path, is_input, seen)
    if isinstance(items := schema.get("items"), dict):
        yield from fields(items, schemas, f"{path}[]", is_input, seen)
    for name, part in schema.get("properties", {}).items():
        yield from fields(part, schemas, f"{path}.{name}", is_input, seen)
        if is_input and not seen[1:] and name in schema.get("required", ()):
            yield f"{path}.{name}{DEMAND}"


def routes(server_name, served):
    document = openapi_document(server_name, served)
    schemas = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield (route := f"{server_name} {method.upper()} {path}")
            for one in operation["parameters"]:
                yield from fields(one["schema"], schemas, f"{route}: ?{one['name']}", True)
                if one["required"]:
                    yield f"{route}: ?{one['name']}{DEMAND}"
            status, reply = next(iter(operation["responses"].items()))
            for label, part in (("body", operation.get("requestBody", {})), (status, reply)):
                schema = part.get("content", {}).get("application/json", {}).get("schema", {})
                yield from fields(schema, schemas, f"{route}: {label}", label == "body")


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


def surface():
    served = [*routes("diagnoser", ROUTES), *routes("campaigns", server.ROUTES)]
    return {*commands(), *served, *python_names()}


def released():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(released() | surface())))
