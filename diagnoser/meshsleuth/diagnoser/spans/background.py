"""Tell a trace that no request caused from one that belongs in a ranking."""

import re

from meshsleuth.contracts.naming.health_checks import is_health_check
from meshsleuth.diagnoser.spans.trees import Tree, is_sender

_STREAM_NS = 90 * 10**9
"""Longer than the 60 s after which nginx and AWS's load balancers give up on a request."""
_STREAM_NAME = re.compile(r"stream|watch|subscri|listen|event", re.IGNORECASE)


def is_background(tree: Tree) -> bool:
    """Whether it is a health check, or a stream that a service keeps open for its own use.

    Such a stream, as for feature flags, ends at its deadline and is opened again. A gateway's
    request also starts at a client span, but is soon over. At the server's end only the name
    tells a stream from a request that hung.
    """
    root = tree.root
    # A gRPC span's name lacks the slash with which its path begins.
    if is_health_check(root.name, b"") or is_health_check(f"/{root.name}", b""):
        return True
    is_lasting = root.end_ns - root.start_ns > _STREAM_NS and (root.status or 0) < 500
    return is_lasting and (is_sender(root.id) or bool(_STREAM_NAME.search(root.name)))
