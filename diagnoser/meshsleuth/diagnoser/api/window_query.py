"""The stretch of time that a request asks about."""

import re
from datetime import datetime
from typing import Annotated, Self

from aiohttp import web
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from meshsleuth.common.durations import parse_duration
from meshsleuth.common.errors import UserError
from meshsleuth.common.web.models import Input
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.storage.windows import Window, read_window

DEFAULT_WINDOW = "5m"
_LATEST_S = 2**35


def _positive_duration(text: str) -> str:
    if parse_duration(text) <= 0:
        raise ValueError("should be longer than zero")
    return text


def rfc_3339(text: str) -> datetime:
    try:
        # In a query string, the '+' of an offset arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (?=\d\d)", r"\1+", text.upper()))
        if moment.tzinfo and 0 <= moment.timestamp() < _LATEST_S:
            return moment
    except ValueError:
        pass
    raise ValueError("should be an RFC 3339 time with its zone, such as 2030-01-31T12:00:00Z")


Moment = Annotated[datetime, BeforeValidator(rfc_3339)]


class WindowQuery(Input):
    window: Annotated[str, AfterValidator(_positive_duration)] | None = Field(
        None, description=f"A length with its unit. {DEFAULT_WINDOW} by default."
    )
    start: Moment | None = None
    end: Moment | None = Field(None, description="Now, by default.")

    @model_validator(mode="after")
    def _is_one_window(self) -> Self:
        if self.window and self.start and self.end:
            raise ValueError("window: start and end already give its length. Leave one out")
        return self

    def bounds(self, now_s: float) -> tuple[float, float]:
        length_s = parse_duration(self.window or DEFAULT_WINDOW)
        end_s = self.end.timestamp() if self.end else now_s
        if self.start is None:
            return max(0, end_s - length_s), end_s
        start_s = self.start.timestamp()
        if self.window:
            return start_s, min(start_s + length_s, _LATEST_S)
        if start_s >= end_s:
            raise UserError(f"start: should be before {'end' if self.end else 'now'}.")
        return start_s, end_s

    async def read(self, request: web.Request, *, rows: bool = False) -> Window:
        redis = request.app[REDIS]
        now_s = await store.now_s(redis)
        return await read_window(
            redis, *self.bounds(now_s), now_s, needs_rows=lambda _: rows, histograms=False
        )


class ServiceQuery(WindowQuery):
    service: str
