"""The answer of `/api/v1/login-codes`."""

from pydantic import BaseModel, Field


class LoginCode(BaseModel):
    code: str = Field(description="Open /#login=CODE in a browser. It works once.")
    expires_in_s: int
