"""Recognise the requests that machines send to see whether a service is up."""

import re
from functools import lru_cache
from typing import Final

_OPERATION = re.compile(
    r"""
      (?:GET|HEAD)\ (?:/api|/v\d|/actuator|/q|/-)*
        /_{0,2}(?:health|healthz|healthy|health[-_]?check|ready|readyz|readiness|livez|liveness)_{0,2}
        (?:/live|/ready|/liveness|/readiness)?/?
    | /grpc\.health\.v1\.Health/\w+
    """,
    re.VERBOSE | re.IGNORECASE,
)
KUBELET_AGENT: Final = b"kube-probe/"
_AGENTS = (
    *(KUBELET_AGENT, b"ELB-HealthChecker/", b"GoogleHC/", b"Consul Health Check", b"Envoy/HC"),
    b"Prometheus/",
)


def is_health_check(operation: str, user_agent: bytes) -> bool:
    return user_agent.startswith(_AGENTS) or _looks_like_one(operation)


@lru_cache(maxsize=2048)
def _looks_like_one(operation: str) -> bool:
    return _OPERATION.fullmatch(operation) is not None
