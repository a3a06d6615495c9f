"""Say why Redis failed us, and what mends it.

A Redis that answers and refuses is not "out of reach", and starting it again does not help.
"""

import re
from typing import Final

from redis.exceptions import AuthenticationError, MovedError, NoPermissionError, ResponseError

CLUSTER_SUFFIX: Final = "+cluster"
_REFUSALS = (
    ("MISCONF", "cannot write to its disk, which may be full. Make room on that disk"),
    ("'maxmemory'", "is out of memory. Raise its maxmemory"),
    ("read only replica", "is a read-only replica. Give --redis the primary's address"),
    ("NOREPLICAS", "has too few replicas to accept writes. Start its replicas"),
)
"""By their words, since an error inside a script or a pipeline loses its code."""
_PIPELINE_PREFIX = re.compile(r"^Command # .* of pipeline caused error: ", re.DOTALL)


def public_url(url: str) -> str:
    return re.sub(r"(?<=//).*@|\?.*", "", url)


def explain(error: Exception, url: str | None = None) -> str:
    """Return the cause and the fix, in whole sentences."""
    redis = f"Redis at {public_url(url)}" if url else "Redis"
    words = _PIPELINE_PREFIX.sub("", str(error)).rstrip(".") or "no answer"
    if isinstance(error, MovedError):
        return f"{redis} is a cluster. Add {CLUSTER_SUFFIX} before the URL's '://'."
    if isinstance(error, AuthenticationError) or isinstance(error.__cause__, AuthenticationError):
        return f"{redis} refuses the login ({words}). Check the user and password in --redis."
    if not isinstance(error, ResponseError):
        return f"Cannot reach {redis} ({words}). Start it, or check --redis."
    for sign, cause in _REFUSALS:
        if sign in words:
            return f"{redis} {cause}."
    if isinstance(error, NoPermissionError) or "ACL" in words or "user executing" in words:
        return (
            f"{redis} denies our user a right ({words}). "
            "Grant it: ~meshsleuth:* &meshsleuth:* +@all -@admin."
        )
    return f"{redis} refuses a command ({words}). It must be Redis 6.2 or later, or Valkey."
