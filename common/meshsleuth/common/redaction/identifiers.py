"""Tell the ids and tokens in paths and host names from the names around them."""

import re
from hashlib import blake2b
from urllib.parse import unquote

from meshsleuth.common.redaction.randomness import is_random

PATH_BITS = 20
"""The excess at which `benchmarks/names.py` takes hardly a real route's segment for a token."""
SHORTEST_TOKEN = 8
"""Shorter text has too few letters to tell chance from a name. See `docs/security.md`."""
_LONGEST_NAME = 100
_SHORTEST_TOKEN_IN_HOST = 12
_ID = re.compile(
    r"""
      [-+]?\d[\d.,:_\ TZ+-]*                            # a number, a time or an address
    | (?=.*\d)[0-9a-f]{7,} | [0-9a-f]{12,}              # a hash
    | [0-9a-f]{0,4}(?:[:-][0-9a-f]{0,4}){5,7}           # an IPv6 or a hardware address
    | .+@(?!v?\d+(?:\.[\dx]+){0,2}$|\dx\.\w+$).+        # an e-mail address, but no icon@2x.png
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_HOLDS_ID = re.compile(
    r"""
      [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}       # a UUID
    | (?<![a-z0-9])(?=[a-f]*\d)[0-9a-f]{8,}(?![a-z0-9]) # a hash between other words
    | (?<![\dv])\d{6}                                   # a serial number, but no v20240101
    | [\x00-\x1f\ufffd].*[\x00-\x1f\ufffd]              # bytes that are no text
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII | re.DOTALL,
)
_ASSIGNMENT = re.compile(r"[^=]=[^=]")


def is_identifier(path_segment: str) -> bool:
    """Say whether a segment is a value, which may be secret, and no part of a route's name."""
    text = unquote(unquote(path_segment)) if "%" in path_segment else path_segment
    return bool(
        len(text) > _LONGEST_NAME
        or _HOLDS_ID.search(text)
        or _ID.fullmatch(text)
        or _ASSIGNMENT.search(text)
        or "://" in text
        or (len(text) >= SHORTEST_TOKEN and is_random(text, PATH_BITS))
    )


def host_without_tokens(host: str) -> str:
    """Replace a random label, which is all that guards a tunnel or a webhook, with a short digest.

    The digest keeps two such hosts apart, and is too short to give the label away.
    """
    return ".".join(
        f"id-{blake2b(label.encode(), digest_size=2).hexdigest()}" if _is_token(label) else label
        for label in host.split(".")
    )


def _is_token(label: str) -> bool:
    is_long = max(map(len, label.split("-"))) >= _SHORTEST_TOKEN_IN_HOST
    return is_long and not label.startswith("xn--") and is_identifier(label)
