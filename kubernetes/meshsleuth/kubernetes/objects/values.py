"""What differs between one attachment's objects and another's."""

from dataclasses import dataclass
from typing import Any, Final, Literal

from meshsleuth.kubernetes import names

REDIS_PORT: Final = 6379
CLAIMED_VOLUME: Final = {"name": "data", "persistentVolumeClaim": {"claimName": names.CLAIM}}
EMPTY_VOLUME: Final = {"name": "data", "emptyDir": {}}

type Condition = Literal["always", "own_redis", "claim", "expose", "secret"]


@dataclass(frozen=True)
class Values:
    """For the chart each is a mark that stands for a template, so no object may branch on one."""

    watched: str
    own: str
    """Our namespace."""
    image: str
    pull_policy: str
    pull_secrets: Any
    workers: Any
    redis_volume: Any
    secret_data: Any
    config_data: Any
    redis_fingerprint: str
    secret_fingerprint: str


def own_redis_url(own: str, password: str) -> str:
    return f"redis://:{password}@redis.{own}.svc:{REDIS_PORT}"
