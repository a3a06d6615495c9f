"""Put a container's log together from the pieces in which Docker or a kubelet sends it."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime

MAX_LINE_BYTES = 2**17
_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+Z")


def timed_lines(chunks: Iterable[bytes]) -> Iterator[tuple[float, str]]:
    """Yield each line's time and text. No piece may hold more than one line."""
    held = bytearray()
    for chunk in chunks:
        stamp, _, rest = chunk.partition(b" ")
        # Docker cuts a long line into pieces, and stamps each. From a terminal, bytes come singly.
        held += rest if held and rest and _STAMP.fullmatch(stamp) else chunk
        if chunk.endswith(b"\n") or len(held) > MAX_LINE_BYTES:
            moment, _, text = held.decode(errors="replace").partition(" ")
            held.clear()
            try:
                yield datetime.fromisoformat(moment).timestamp(), text
            except ValueError:
                continue  # The rest of a line that was too long.
