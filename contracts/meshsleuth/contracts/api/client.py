"""A client for the diagnoser's API, on the standard library so that commands start quickly."""

import json
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from meshsleuth.common.addresses import is_loopback
from meshsleuth.common.api_token import given_token, stored_token
from meshsleuth.common.errors import UserError

DEFAULT_PORT = 7070
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
_TIMEOUT_S = 60


class UnreachableError(UserError):
    """No diagnoser answered, or it cannot answer just now."""


class Client:
    def __init__(self, url: str = DEFAULT_URL) -> None:
        self.url = url.rstrip("/")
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
        self._opener = build_opener(ProxyHandler({} if local else None))

    def get(self, path: str, **query: object) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        return self._request("GET", f"{path}?{urlencode(given, doseq=True)}" if given else path)

    def post(self, path: str, body: Mapping[str, object]) -> Any:
        return self._request("POST", path, json.dumps(body).encode())

    def delete(self, path: str) -> Any:
        return self._request("DELETE", path)

    def _request(self, method: str, path: str, body: bytes | None = None) -> Any:
        request = Request(
            self.url + path, body, {"Content-Type": "application/json"}, method=method
        )
        if self.token:
            request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        stranger = f"{self.url} is not a meshsleuth diagnoser. Check --url or MESHSLEUTH_URL."
        try:
            with self._opener.open(request, timeout=_TIMEOUT_S) as response:
                return json.load(response)
        except HTTPError as error:
            if error.headers.get_content_type() != "application/problem+json":
                raise UserError(stranger) from None
            detail = json.load(error)["detail"]
            if error.code == 500:
                raise RuntimeError(detail) from None
            raise (UnreachableError if error.code == 503 else UserError)(detail) from None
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
        except (ValueError, HTTPException):
            raise UserError(stranger) from None
