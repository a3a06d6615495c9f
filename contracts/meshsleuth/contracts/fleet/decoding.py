"""Read lists that other processes wrote to Redis, and which a later version may have written."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec


def readable[Item](documents: Iterable[bytes | msgspec.Raw], kind: type[Item]) -> list[Item]:
    """Decode JSON documents, and leave out those that do not fit, so that one spoils no other."""
    items = []
    for document in documents:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            items.append(msgspec.json.decode(document, type=kind))
    return items
