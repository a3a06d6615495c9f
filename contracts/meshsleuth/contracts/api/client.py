"""A client for the diagnoser's API."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, overload
from urllib.parse import urlsplit

from meshsleuth.common.addresses import is_loopback
from meshsleuth.common.api_token import given_token, stored_token
from meshsleuth.common.errors import FieldError, UserError
from meshsleuth.common.http_client import NotHttpError, fetch, with_query

DEFAULT_PORT = 7070
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
_TIMEOUT_S = 60
_UPGRADE = "Run `meshsleuth attach` again, or restart the diagnoser."


class UnreachableError(UserError):
    """No diagnoser answered, or it cannot answer just now."""


class Client:
    def __init__(self, url: str = DEFAULT_URL, forwarded_to: str | None = None) -> None:
        """`forwarded_to` names the stack, if `url` is only this process's way to it."""
        self.url = url.rstrip("/")
        self.place = forwarded_to or self.url
        """The same in every process that reaches this diagnoser."""
        try:
            parts = urlsplit(self.url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise UserError(f"--url: {url!r} is not an address. Write it like {DEFAULT_URL}.")
        local = is_loopback(parts.hostname or "")
        # The stored token opens this machine's diagnosers, so it is never sent to another.
        self.token = given_token() or (stored_token() if local else None)
        self._is_local = local
        self.is_on_this_machine = local and not forwarded_to

    @overload
    def get(self, path: str, /, **query: object) -> Any: ...
    @overload
    def get[Answer](self, path: str, model: type[Answer], /, **query: object) -> Answer: ...
    def get(self, path: str, model: object = None, /, **query: object) -> Any:
        """Return the answer as a `model`, or with none as plain JSON. So do the other methods."""
        return self._as_model(self._request("GET", with_query(path, query)), model)

    @overload
    def post(self, path: str, body: Mapping[str, object]) -> Any: ...
    @overload
    def post[Answer](
        self, path: str, body: Mapping[str, object], model: type[Answer]
    ) -> Answer: ...
    def post(self, path: str, body: Mapping[str, object], model: object = None) -> Any:
        return self._as_model(self._request("POST", path, json.dumps(body).encode()), model)

    def put[Answer](self, path: str, body: Mapping[str, object], model: type[Answer]) -> Answer:
        answer: Answer = self._as_model(
            self._request("PUT", path, json.dumps(body).encode()), model
        )
        return answer

    @overload
    def delete(self, path: str) -> Any: ...
    @overload
    def delete[Answer](self, path: str, model: type[Answer]) -> Answer: ...
    def delete(self, path: str, model: object = None) -> Any:
        return self._as_model(self._request("DELETE", path), model)

    def now(self) -> datetime:
        """Windows go by the stack's clock, which need not agree with this machine's."""
        return datetime.fromisoformat(self.get("/readyz")["time"])

    def require_parameters(self, path: str, /, **query: object) -> None:
        """Refuse a diagnoser that does not know them, before long work that would need them."""
        try:
            self.get(path, **query)
        except FieldError:
            raise UserError(
                f"The diagnoser at {self.url} runs an older version of meshsleuth. {_UPGRADE}"
            ) from None

    def _as_model(self, answer: Any, model: Any) -> Any:
        if model is None:
            return answer
        # Imported late, because the sidecar's command comes this way too.
        from pydantic import TypeAdapter, ValidationError

        try:
            return TypeAdapter(model).validate_python(answer)
        except ValidationError:
            raise UserError(
                f"The diagnoser at {self.url} runs another version of meshsleuth, whose answer "
                f"this one cannot read. {_UPGRADE}"
            ) from None

    def _request(self, method: str, path: str, body: bytes | None = None) -> Any:
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        try:
            response = fetch(
                self.url + path,
                method=method,
                body=body,
                headers=headers,
                timeout_s=_TIMEOUT_S,
                use_proxy=not self._is_local,
            )
            if response.status < 300:
                return json.loads(response.body)
            if response.headers.get_content_type() == "application/problem+json":
                raise _error_of(response.status, json.loads(response.body))
        except (NotHttpError, json.JSONDecodeError, UnicodeError):
            pass
        except TimeoutError:
            raise UnreachableError(
                f"The diagnoser at {self.url} gave no answer in {_TIMEOUT_S} s. "
                "Ask about a shorter window, or look at its log."
            ) from None
        except OSError as error:
            raise UnreachableError(
                f"No diagnoser answers at {self.url} ({getattr(error, 'reason', error)}). "
                "Start one with `meshsleuth demo --keep` or `meshsleuth diagnoser`, or pass --url."
            ) from None
        raise UserError(f"{self.url} is not a meshsleuth diagnoser. Check --url or MESHSLEUTH_URL.")


def _error_of(status: int, problem: Mapping[str, str]) -> Exception:
    detail = problem["detail"]
    if field := problem.get("field"):
        return FieldError(field, detail.removeprefix(f"{field}: "))
    return {500: RuntimeError, 503: UnreachableError}.get(status, UserError)(detail)
