"""What the collectors that ask a server share."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from pydantic import Field

from meshsleuth.campaigns.plans.model import Url
from meshsleuth.common.errors import UserError
from meshsleuth.common.http_client import fetch, with_query
from meshsleuth.common.yaml_models import Pause, Section

_TIMEOUT_S = 60


class Server(Section):
    url: Url
    headers: dict[str, str] = {}
    wait: Pause = Field(5.0, le=600, description="After the run, for its data to arrive there.")

    def await_data(self, end: datetime) -> None:
        time.sleep(min(self.wait, max(0, end.timestamp() + self.wait - time.time())))

    def get(self, path: str, query: Mapping[str, Any] | None = None) -> Any:
        """Return the JSON of the answer, or None for a 404."""
        return next(iter(self.get_stream(path, query)), None)

    def get_stream(self, path: str, query: Mapping[str, Any] | None = None) -> list[Any]:
        """Return each JSON value of the answer."""
        url = self.url.rstrip("/") + path
        try:
            status, _, body = fetch(
                with_query(url, query or {}),
                headers=self.headers,
                timeout_s=_TIMEOUT_S,
                use_proxy=True,
            )
            if status == 404:
                return []
            if status >= 400:
                raise UserError(f"{url} answers {status}: {body[:300].decode(errors='replace')}")
            return msgspec.json.Decoder().decode_lines(body)
        except (OSError, ValueError) as error:
            raise UserError(f"No JSON from {url} ({type(error).__name__}). Check 'url'.") from None
