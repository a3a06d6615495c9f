"""`meshsleuth.yaml`. Everything in it is checked on load, so that no mistake waits for traffic."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from meshsleuth.common.errors import UserError
from meshsleuth.common.files.text_files import read_bytes, refuse_utf16
from meshsleuth.common.files.yaml_files import MAX_FILE_BYTES, read_document, read_model
from meshsleuth.common.yaml_models import Duration, Section, as_list, or_empty
from meshsleuth.contracts.naming.spelling import operation_name, service_name

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
MAX_DEADLINE_S = 600
_HTTP_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")


@dataclass
class Sources:
    """Where a configuration's relative paths start."""

    folder: Path
    files: list[Path] = field(default_factory=list)
    portable: bool = False
    """The files will be copied into containers, where an absolute path leads nowhere."""

    def find(self, name: str) -> Path:
        if self.portable and Path(name).is_absolute():
            raise ValueError("in an attached stack, write this path relative to this file")
        path = self.folder / name
        if not path.is_file():
            raise ValueError(f"there is no file {path}. Paths start at this file's folder")
        self.files.append(path)
        return path

    def find_python(self, name: str) -> Path:
        path = self.find(name)
        try:
            refuse_utf16(read_bytes(path, MAX_FILE_BYTES), path, "Python")
        except UserError as error:
            raise ValueError(str(error).rstrip(".")) from None
        return path

    def read(self, name: str) -> Any:
        try:
            return read_document(self.find(name))
        except UserError as error:
            raise ValueError(str(error).rstrip(".")) from None


def _sources(info: ValidationInfo) -> Sources:
    return info.context if isinstance(info.context, Sources) else Sources(Path.cwd())


def _expression(text: str) -> str:
    try:
        pending = [jmespath.compile(text).parsed]
    except (JMESPathError, RecursionError) as error:
        raise ValueError(
            f"not a JMESPath expression ({str(error).splitlines()[0].rstrip(':')}). "
            "Numbers go between backticks, as in response.body.price > `0`"
        ) from None
    while pending:
        node = pending.pop()
        if node["type"] == "function_expression" and not hasattr(
            Functions, f"_func_{node['value']}"
        ):
            raise ValueError(f"JMESPath has no function {node['value']}(). Check its spelling")
        pending.extend(child for child in node["children"] if isinstance(child, dict))
    return text


ServiceName = Annotated[str, AfterValidator(service_name)]
Operation = Annotated[str, AfterValidator(operation_name)]
Operations = Annotated[list[Operation], BeforeValidator(as_list)]
Status = Annotated[int, Field(ge=100, le=599)]


class ServiceConfig(Section):
    routes: Operations = []
    openapi: list[str] = []
    """Written as a file's name, and held as the routes in that file."""
    deadline: Duration | None = None
    skip: bool = False
    background: Operations = []
    add_traceparent: bool = True
    decline_tls: bool = False
    logs: bool = True
    learn_fields: bool = True
    metrics: str | None = None
    """Its Prometheus endpoint, held as a whole URL."""

    @field_validator("metrics", mode="before")
    @classmethod
    def _own_endpoint(cls, given: object) -> str:
        pattern = r"(?:http://)?(?:(?:localhost|127\.0\.0\.1)?:)?(\d{1,5})(/[!-~]*)?"
        found = re.fullmatch(pattern, str(given).strip(), re.IGNORECASE)
        if not found or not 0 < int(found[1]) < 2**16:
            raise ValueError("write the service's own port and path, such as 8080/metrics")
        return f"http://127.0.0.1:{found[1]}{found[2] or '/metrics'}"

    @field_validator("deadline")
    @classmethod
    def _within_limit(cls, seconds: float | None) -> float | None:
        if seconds and seconds > MAX_DEADLINE_S:
            raise ValueError(f"the longest deadline is {MAX_DEADLINE_S // 60}m. Shorten it")
        return seconds

    @field_validator("openapi", mode="before")
    @classmethod
    def _read_routes(cls, name: object, info: ValidationInfo) -> list[str]:
        document = _sources(info).read(str(name))
        try:
            server = (document.get("servers") or [{}])[0].get("url", "")
            base = (document.get("basePath") or urlsplit(server).path).rstrip("/")
            return [
                operation_name(f"{method} {base}{path}")
                for path, item in document["paths"].items()
                if path.startswith("/")
                for method in _HTTP_METHODS
                if method in item
            ]
        except (AttributeError, KeyError, TypeError):
            raise ValueError(f"{name} has no 'paths'. Name an OpenAPI document") from None


class Check(Section):
    service: ServiceName
    operation: Operation | None = None
    name: str | None = None
    status: Annotated[list[Status], BeforeValidator(as_list), Field(min_length=1)] | None = None
    holds: Annotated[str, AfterValidator(_expression)] | None = None
    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    max_latency: Duration | None = None
    state: str | None = None
    python: str | None = None

    @field_validator("json_schema", mode="before")
    @classmethod
    def _read_schema(cls, value: Any, info: ValidationInfo) -> Any:
        # Imported here, because it costs a sidecar several megabytes.
        from jsonschema import SchemaError, validators

        schema = _sources(info).read(value) if isinstance(value, str) else value
        if isinstance(schema, dict):
            try:
                validators.validator_for(schema).check_schema(schema)
            except SchemaError as error:
                raise ValueError(f"not a JSON Schema: {error.message[:200]}") from None
        return schema

    @field_validator("state")
    @classmethod
    def _probe_path(cls, text: str | None) -> str | None:
        if text is None:
            return None
        path = re.sub(r"^get +", "", text.strip(), flags=re.IGNORECASE)
        if not re.fullmatch(r"/[!-~]*", PLACEHOLDER.sub("", path)):
            raise ValueError("write the path of a GET to the same service, such as /wallets/{id}")
        for expression in PLACEHOLDER.findall(path):
            _expression(expression)
        return path

    @field_validator("python")
    @classmethod
    def _find_function(cls, text: str | None, info: ValidationInfo) -> str | None:
        if text is None:
            return None
        source, _, function = text.rpartition(":")
        if not source or not function.isidentifier():
            raise ValueError("write FILE:FUNCTION, such as checks.py:price_is_sane")
        file = source if source.endswith(".py") else f"{source.replace('.', '/')}.py"
        return f"{_sources(info).find_python(file).resolve()}:{function}"

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if self.state and not (self.holds or self.python):
            raise ValueError("nothing reads the 'state' probe's answer. Add 'holds' or 'python'")
        if not (self.status or self.holds or self.json_schema or self.max_latency or self.python):
            raise ValueError("it checks nothing. Add status, holds, schema, max_latency or python")
        return self


class Config(Section):
    version: Literal[1, "1"] = 1
    services: Annotated[
        dict[ServiceName, Annotated[ServiceConfig, BeforeValidator(or_empty)]],
        BeforeValidator(or_empty),
    ] = {}
    checks: Annotated[list[Check], BeforeValidator(as_list)] = []

    @property
    def service_names(self) -> set[str]:
        return {*self.services, *(check.service for check in self.checks)}

    def service(self, name: str) -> ServiceConfig:
        named = (config for key, config in self.services.items() if key.lower() == name.lower())
        return next(named, ServiceConfig())


def load_config(path: Path, sources: Sources | None = None) -> Config:
    return read_model(path, Config, sources or Sources(path.parent))
