"""The bases of what requests and responses hold. A client can import them without a server."""

from pydantic import BaseModel, ConfigDict


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class Page[Item](BaseModel):
    items: list[Item]
    next: str | None = None
