"""A recorded build, as `/api/v1/runs` lists it."""

from pydantic import BaseModel


class Build(BaseModel):
    build: str
    runs: int
