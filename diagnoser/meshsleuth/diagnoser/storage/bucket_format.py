"""A tally as Redis holds it. A stored format.

It has three parts, so that a reader decodes only those that it needs.
"""

import zlib
from collections.abc import Iterable
from typing import Any, Final

import msgspec

from meshsleuth.diagnoser.counts.tallies import ROW, Operation, Tally, add_counts

MAX_ROWS: Final = 1000
"""Distinct matrix rows in one partition's bucket. Counts and Ochiai do not depend on rows."""
MAX_VALUES: Final = 2000
"""Of one histogram in a bucket. Times have far fewer, but statements and log lines need not."""

_encode = msgspec.msgpack.Encoder().encode
_decode_parts = msgspec.msgpack.Decoder(tuple[int, int, bytes, bytes, bytes]).decode
_decode_counts = msgspec.msgpack.Decoder(dict[Any, int]).decode
# With no type, msgspec makes a list of a key's array that has over 16 items, and then refuses it.
_decode_rows = msgspec.msgpack.Decoder(dict[tuple[str, str, tuple[Operation, ...]], int]).decode
_decode_histograms = msgspec.msgpack.Decoder(dict[Any, dict[Any, int]]).decode


def pack(tally: Tally, start_s: int, serial: int, most_rows: int | None = MAX_ROWS) -> bytes:
    """The two numbers keep equal tallies apart in a sorted set."""
    counts = {key: count for key, count in tally.items() if count and key[0] != ROW}
    rows = {key: count for key, count in tally.items() if count and key[0] == ROW}
    commonest = _commonest(rows, most_rows or len(rows))
    histograms = {series: _commonest(own, MAX_VALUES) for series, own in tally.histograms.items()}
    parts = (zlib.compress(_encode(part), 1) for part in (counts, commonest, histograms))
    return _encode((start_s, serial, *parts))


def _commonest[Value](counts: dict[Value, int], most: int) -> dict[Value, int]:
    if len(counts) <= most:
        return counts
    return dict(sorted(counts.items(), key=lambda item: -abs(item[1]))[:most])


def serial_of(bucket: bytes) -> int:
    return _decode_parts(bucket)[1]


def add_up(buckets: Iterable[bytes], *, rows: bool = True, histograms: bool = True) -> Tally:
    total = Tally()
    for bucket in buckets:
        _, _, counts_part, rows_part, histograms_part = _decode_parts(bucket)
        add_counts(total, _decode_counts(zlib.decompress(counts_part)))
        if rows:
            add_counts(total, _decode_rows(zlib.decompress(rows_part)))
        found = _decode_histograms(zlib.decompress(histograms_part)) if histograms else {}
        if total.histograms:
            for series, values in found.items():
                total.add_histogram(series, values)
        else:
            total.histograms = found
    return total


def add_rows(total: Tally, buckets: Iterable[bytes]) -> None:
    for bucket in buckets:
        add_counts(total, _decode_rows(zlib.decompress(_decode_parts(bucket)[3])))
