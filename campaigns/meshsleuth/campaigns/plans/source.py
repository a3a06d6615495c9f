"""A plan's text, which turns every later finding into a message with its line."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from meshsleuth.campaigns.plans.model import Plan
from meshsleuth.campaigns.plans.secrets import (
    MissingVariableError,
    Secrets,
    texts_in,
    variables_in,
    with_keyed_texts,
    with_texts,
    written_out,
)
from meshsleuth.common.errors import UserError
from meshsleuth.common.files.text_files import decode, read_text
from meshsleuth.common.files.yaml_files import MAX_FILE_BYTES, parse_document, with_line
from meshsleuth.common.validation import Location, Problem, first_problem


class PlanSource:
    def __init__(self, text: str, label: str, folder: Path) -> None:
        self.text = text
        self.label = label
        self.folder = folder.resolve()
        self.secrets = Secrets()
        self._document = parse_document(text, label)
        if not isinstance(self._document, dict):
            raise UserError(f"{label}:1: this is no plan. `meshsleuth campaign init` writes one.")
        self.secrets_written_out = list(written_out(self._document))
        for secret in self.secrets_written_out:
            self.secrets.add_written(secret)

    @classmethod
    def of_file(cls, path: Path) -> Self:
        return cls(read_text(path, MAX_FILE_BYTES), str(path), path.parent)

    @classmethod
    def of_bytes(cls, content: bytes, label: str, folder: Path) -> Self:
        return cls(decode(content, label), label, folder)

    def text_without_secrets(self) -> str:
        if not self.secrets_written_out:
            return self.text
        text = self.secrets.hide(self.text)
        if not any(written_out(parse_document(text, self.label))):
            return text
        # YAML can part a value from its key, as with an alias or a block. The layout must go.
        return json.dumps(
            with_keyed_texts(self._document, self.secrets.hide), indent=2, default=str
        )

    def plan(self) -> Plan:
        for location, text in texts_in(self._document):
            try:
                self.secrets.expand(text)
            except MissingVariableError as missing:
                fix = f"Export it, or write $${{{missing}}} for the text itself"
                raise self.error(location, f"${{{missing}}} is not set. {fix}") from None
        return self.checked(Plan, with_texts(self._document, self.secrets.expand), ())

    def checked[Model: BaseModel](self, model: type[Model], given: Any, at: Location) -> Model:
        try:
            return model.model_validate(given, context=self.folder)
        except ValidationError as error:
            location, message = first_problem(error, model)
        location = (*at, *location)
        # The message may quote a part of the value, which `hide` would not recognise.
        if names := variables_in(dict(texts_in(self._document)).get(location, "")):
            message = f"is not valid with the value of ${{{names[0]}}}. Check that variable"
        for secret in self.secrets_written_out:
            if secret.location == location:
                message = message.replace(secret.value, f"${{{secret.name}}}")
        raise self.error(location, message)

    def error(self, location: Location, message: str) -> UserError:
        problem = Problem(location, message.rstrip("."))
        return UserError(self.secrets.hide(with_line(problem, self.text, self.label)))

    @contextmanager
    def blaming(self, location: Location) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise self.error(location, str(error)) from None
