"""The redactor for free text: reasons, exception messages, and names that applications chose.

Each step takes time in step with the text's length, and a second pass changes nothing.
"""

import re
from functools import lru_cache
from urllib.parse import unquote

from meshsleuth.common.redaction.credentials import MASK, without_credentials
from meshsleuth.common.redaction.identifiers import PATH_BITS, SHORTEST_TOKEN
from meshsleuth.common.redaction.labelled_secrets import without_labelled_secrets
from meshsleuth.common.redaction.randomness import is_random, random_stretches

_TEXT_BITS = 26
"""Higher than in a path, because messages are full of abbreviations, such as SQL's aliases."""
_BASE64_BITS = 40
"""Higher again, because the short folders of `/usr/lib/jvm/JDK` add up."""
_LONGEST_REMEMBERED = 400
_ENCODED_WORD = re.compile(r"(?<!\S)(?:[^\s%]|%(?![0-9A-Fa-f]{2}))*+%\S++")
_HEX_ID = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![0-9a-z])(?!\d{16,19}\b)[0-9a-f]{16,}+",
    re.IGNORECASE,
)
_CARD = re.compile(r"(?<![\w.-])[3-6]\d{3}([ -]?)\d{4}\1\d{4}\1\d{3,4}(?![\w-])")
_CANDIDATE = re.compile(r"[A-Za-z0-9_+/~-]{8,}+=*+")
_REST_OF_HOST = re.compile(r"(?:\.[\w-]{1,63}+){0,8}+:\d{2,5}\b")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{1,16}")
_SHORTEST_IN_TEXT = 12
"""More than in a path, since a message is full of programmers' short names."""


def redact(text: str) -> str:
    """Return the text with `***` for each secret. URLs lose their credentials and their query."""
    return _remembered(text) if len(text) <= _LONGEST_REMEMBERED else _redact(text)


def _redact(text: str) -> str:
    text = _without_plain_secrets(text)
    if "%" in text:
        text = _ENCODED_WORD.sub(_without_encoded_secrets, text)
    return _without_tokens(text)


_remembered = lru_cache(maxsize=4096)(_redact)
"""In an outage, every call fails with one of a few reasons. Metrics' names repeat too."""


def _without_plain_secrets(text: str) -> str:
    return _CARD.sub(_without_card, without_labelled_secrets(without_credentials(text)))


def _without_encoded_secrets(word: re.Match[str]) -> str:
    # Spaces stay encoded, so that the word still ends where it did.
    decoded = re.sub(r"\s", "%20", unquote(unquote(word[0])))
    redacted = _without_tokens(_without_plain_secrets(decoded))
    return word[0] if redacted == decoded else redacted


def _without_card(number: re.Match[str]) -> str:
    digits = [int(digit) for digit in reversed(number[0]) if digit.isdigit()]
    luhn_sum = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return number[0] if luhn_sum % 10 else MASK


def _without_tokens(text: str) -> str:
    return _CANDIDATE.sub(_without_random_parts, _HEX_ID.sub(MASK, text))


def _without_random_parts(candidate: re.Match[str]) -> str:
    word = candidate[0]
    if "/" not in word.lstrip("/") and _REST_OF_HOST.match(candidate.string, candidate.end()):
        return word
    if "/" not in word:
        return MASK if _is_token(word, _SHORTEST_IN_TEXT, _TEXT_BITS) else word
    parts = _without_base64(word).split("/")
    return "/".join(MASK if _is_token(one, SHORTEST_TOKEN, PATH_BITS) else one for one in parts)


def _is_token(word: str, shortest: int, least_bits: float) -> bool:
    return len(word) >= shortest and not _ADDRESS.fullmatch(word) and is_random(word, least_bits)


def _without_base64(word: str) -> str:
    """Mask a key that holds slashes, whose parts may each be too short to be recognised."""
    kept, position = [], 0
    for start, end, bits in random_stretches(word, _BASE64_BITS):
        stretch = word[start:end]
        if bits < _BASE64_BITS or stretch.islower() or end <= position:
            continue
        if start >= position:
            kept += [word[position : max(position, word.rfind("/", position, start) + 1)], MASK]
        position = found if (found := word.find("/", end)) >= 0 else len(word)
    return "".join(kept) + word[position:]
