"""Tell a generated token from a name that a person chose.

Two models say how many bits it takes to write a text. One expects names: words that can be
pronounced, joined as programmers join them. The other draws every character evenly from an
alphabet. Where the first needs far more bits than the second, the text is random.
`getUserByID` is cheap as a name, and `kXq9TzbW` is not. `benchmarks/names.py` measures both errors.
"""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from meshsleuth.common.redaction.letter_costs import LETTER_COSTS

_HALF_BITS = bytes(ord(letter) - ord("a") for letter in LETTER_COSTS if letter != "\n")
_SYMBOLS = 27
_RUN = re.compile(r"[a-z]\d\d?[a-z](?=[A-Z][a-z]{3})|[A-Za-z0-9]+")
"""Letters and digits between punctuation. In `i18nRegions`, the numeronym is a run of its own."""
_PIECE = re.compile(r"([A-Z]+(?![a-z]))|([A-Z][a-z]+)|([a-z]+)|([0-9]+)")
_HEX = re.compile(r"[0-9a-f]+|[0-9A-F]+")
_START, _CAPITALS, _CAPITALISED, _LOWER, _DIGITS = range(5)
_JOIN_BITS = (
    # Capitals, capitalised, lower case, digits. These are estimates: camelCase is cheap, and
    # letters straight after digits are rare.
    (3, 2, 1, 3),  # At the start, or after punctuation
    (0, 3, 0, 4),  # After capitals
    (5, 1, 0, 5),  # After a capitalised word
    (5, 1, 0, 4),  # After a word in lower case
    (6, 3, 5, 0),  # After digits
)
_DIGIT_BITS = math.log2(10) + 1
"""One more bit says whether the number goes on."""
_SHORT_RUN, _MOST_BITS_IN_SHORT_RUN = 7, 2
"""Abbreviations such as `gdpr` and `x509` look random, so their characters count little."""
_CONVENTIONAL = re.compile(r"[vV]\d{1,3}(?:p\d)?(?:(?:alpha|beta)\d*)?|[a-z]\d\d?[a-z]|\d+x\d+")
"""Versions, numeronyms and sizes: `v1p1beta1`, `k8s`, `180x180`."""
_END_OF_TOKEN_BITS = 16
"""A token has ended once the text after it looks this much more like a name."""
_LONG, _LONG_BITS = 16, 10
"""Names are dear only in places, so a long stretch that is dear all along needs fewer bits."""
_CHOPPY = 2.5
"""No long name has so few characters to a word. Most tokens do, and need no costly sum."""


class Stretch(NamedTuple):
    start: int
    end: int
    excess_bits: float
    """How many more bits it costs as a name than as a token."""


def is_random(text: str, least_bits: float) -> bool:
    is_mixed = len(text) >= _LONG and text.isalnum() and not (text.islower() or text.isupper())
    if is_mixed and len(text) <= _CHOPPY * len(_PIECE.findall(text)):
        return True
    return any(_random_among(_dear_stretches(text, least_bits), text, least_bits))


def random_stretches(text: str, least_bits: float) -> Iterator[Stretch]:
    """Judge stretches, and not the whole, to find a token behind a prefix or before `.pdf`."""
    return _random_among(_dear_stretches(text, math.inf), text, least_bits)


def _random_among(stretches: Iterator[Stretch], text: str, least_bits: float) -> Iterator[Stretch]:
    for stretch in stretches:
        part = text[stretch.start : stretch.end]
        is_long = len(part) >= _LONG and (part.isalnum() or not (part.islower() or part.isupper()))
        if stretch.excess_bits >= (min(least_bits, _LONG_BITS) if is_long else least_bits):
            yield stretch


def _dear_stretches(text: str, enough_bits: float) -> Iterator[Stretch]:
    """Find the stretches whose pieces have the highest sums, in one pass. Stop at `enough_bits`."""
    start = end = 0
    total = best = 0.0
    for piece_start, piece_end, bits in _pieces(text):
        start = start if total else piece_start
        total += bits
        if total > best:
            best, end = total, piece_end
            if best >= enough_bits:
                break
        elif total <= 0 or total < best - _END_OF_TOKEN_BITS:
            if best:
                yield Stretch(start, end, best)
            total = best = 0.0
    if best:
        yield Stretch(start, end, best)


def _pieces(text: str) -> Iterator[tuple[int, int, float]]:
    for run in _RUN.finditer(text):
        if _CONVENTIONAL.fullmatch(run[0]):
            continue
        if len(run[0]) > _SHORT_RUN:
            yield from _words_and_numbers(run)
        else:
            bits = sum(bits for _, _, bits in _words_and_numbers(run))
            yield *run.span(), min(bits, _MOST_BITS_IN_SHORT_RUN * len(run[0]))


def _words_and_numbers(run: re.Match[str]) -> Iterator[tuple[int, int, float]]:
    even_bits, before = _bits_per_character(run[0]), _START
    for piece in _PIECE.finditer(run.string, *run.span()):
        shape, letters = piece.lastindex or 0, piece[0]
        bits = _DIGIT_BITS * len(letters) if shape == _DIGITS else _word_bits(letters)
        yield *piece.span(), bits + _JOIN_BITS[before][shape - 1] - even_bits * len(letters)
        before = shape


def _bits_per_character(run: str) -> float:
    if run.isdigit():
        return _DIGIT_BITS + _JOIN_BITS[_START][_DIGITS - 1] / len(run)  # A number proves nothing.
    if len(run) >= 6 and _HEX.fullmatch(run):
        return 4
    letters = 26 if run.islower() or run.isupper() else 52
    return math.log2(letters if run.isalpha() else letters + 10)


@lru_cache(maxsize=4096)
def _word_bits(word: str) -> float:
    half_bits = context = 0
    for code in f"{word.lower()}`".encode():  # The character before `a` stands for the word's end.
        place = context * _SYMBOLS + code - 96
        half_bits += _HALF_BITS[place]
        context = place % (_SYMBOLS * _SYMBOLS)
    return half_bits / 2
