"""Guess from its spelling whether a JSON key is a field's name, or a value such as an id."""

import re
from functools import lru_cache

from meshsleuth.common.redaction.text import redact
from meshsleuth.contracts.naming.shapes import Shape, is_known_word, shape_of, words_of

_MAX_KEY_LENGTH = 64
_IDENTIFIER = re.compile(r"(?:[@$#]?[^\W\d]|\d{1,2}[a-z]{1,2}(?:_|\Z))[\w:-]*")
"""It has no dot, bracket, star or space, so a path can be read in one way only."""
_STANDARD = re.compile(r"(?<![a-z])(?:sha|iso|rfc|alpha|[ehpx])_?\d{1,4}(?![\da-z])", re.IGNORECASE)
"""As in `sha256`, `iso3166` and `p999`."""
_MOST_DIGITS = 2
"""As in `line2` and `price_24h`. Ids and dates have more."""
_CURRENCY_LIST = """
AED ARS AUD BGN BRL BTC CAD CHF CLP CNY COP CZK DKK EGP ETH EUR GBP HKD HUF IDR ILS INR ISK JPY KES
KRW MXN MYR NGN NOK NZD PHP PKR PLN RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR
"""
_FIELD_WORD_LIST = """
age alt amount area at avg bio birth body brand bytes city color colour cost country created
currency cursor date day days deleted depth desc description due duration email enabled end error
expires fee first full gender gross has height hour href id is item kind label lang language last
lat latitude length level limit line lng locale lon longitude max mean median message meta method
min month ms name net next note num number offset ok owner page paid parent percent phone position
postal postcode prev previous price priority qty quantity rank rate rating reason ref region result
role score seconds size sku slug source state status street subject subtotal success sum summary
text time timestamp title total ts type unit updated uri url username uuid valid value vat version
weight width year zip
"""
"""What records have, and the names of operations lack."""
_CURRENCIES = frozenset(_CURRENCY_LIST.split())
_FIELD_WORDS = frozenset(_FIELD_WORD_LIST.split())


def is_value(key: str) -> bool:
    """Say whether the key must be folded wherever it stands."""
    return len(key) > _MAX_KEY_LENGTH or not _IDENTIFIER.fullmatch(key) or _is_value(key)


@lru_cache(maxsize=4096)
def _is_value(key: str) -> bool:
    plain = _STANDARD.sub("", key)
    if key in _CURRENCIES or sum(map(str.isdigit, plain)) > _MOST_DIGITS or redact(key) != key:
        return True
    # Some databases give every column's name in capitals.
    is_spelled_out = (key.isupper() and key.isalpha()) or all(map(_is_known, words_of(plain)))
    return not is_spelled_out and shape_of(key) is Shape.CODE


@lru_cache(maxsize=4096)
def is_usual_name(key: str) -> bool:
    """True of `unit_price`, and not of `ann` or `user7`. Many real fields are not usual ones."""
    words = words_of(key)
    has_digit = any(map(str.isdigit, key))
    return bool(words) and not has_digit and 2 * sum(map(_is_known, words)) >= len(words)


def announces_map(key: str) -> bool:
    """True of `orders_by_user` and `perRegion`."""
    return not {"by", "per"}.isdisjoint(words_of(key)[:-1])


def _is_known(word: str) -> bool:
    return len(word) == 1 or word.removesuffix("s") in _FIELD_WORDS or is_known_word(word)
