"""Guess from its spelling whether a path segment names an endpoint or one of many things.

`forgot-password` is made of the words that APIs use, and `how-to-bake-bread` is not. One segment
proves little either way, so `collapsing` weighs each with its siblings.
"""

import re
from enum import Enum, auto
from functools import lru_cache

from meshsleuth.common.redaction.randomness import is_random
from meshsleuth.contracts.naming.api_words import API_WORDS

_VERB_LIST = """
accept activate add apply approve archive assign attach batch bulk calculate cancel change check
clear close confirm connect convert copy count create deactivate delete describe detach disable
download edit enable execute export fetch find forgot generate get import insert invite link list
load lock mark merge move open patch pause publish put query read refresh register reject remove
rename replace request resend reset resolve restore resume retry revoke run save search send set
sign start stop submit subscribe sync toggle unlock unsubscribe update upload validate verify view
"""
_WEB_WORDS = """
about api atom author avatar basket best billing blog callback careers cart checkout cookie coupon
css daily debug discount doc drafts employee faq favicon favorite featured feed healthz help home
hourly html img invoice js latest legal livez logout me menu mfa mine monthly my new news off ping
popular privacy random ready readyz recent refund reply return robots rss sale self shipment
shipping shop signin signout signup site sitemap sso static stats stock supplier tax today top
trending txt up us weekly well known wishlist xml yearly
"""
"""What sites and shops have, and the cloud APIs behind API_WORDS do not. Model-chosen."""
_PROSE_WORDS = """
a an the how why what when where who which is are was be do does i we you your our it its this that
these vs should will can not
"""
_VERBS = frozenset(_VERB_LIST.split())
_KNOWN = frozenset(f"{API_WORDS} {_VERB_LIST} {_WEB_WORDS}".split())
_PROSE = frozenset(_PROSE_WORDS.split())
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|(?:%\w\w)+")
_PAGE_ENDING = re.compile(r"\.(?:html?|md)$")
_SLUG = re.compile(r"(?:[A-Za-z0-9%]+[-_+,:'()]+)+[A-Za-z0-9%]+\)?")
_PROGRAMMERS_NAME = re.compile(r"\S*(?:[a-z][A-Z]|[a-z][.:][a-z]).*")
_CAMEL_CASE = re.compile(r"[a-z]{2,}(?:[A-Z][a-z]+|V\d)+")
_CUSTOM_METHOD = re.compile(r"[\w{}]+:[a-z][A-Za-z0-9]+")
"""As in Google's `campaigns:mutate`."""
_VERSION = re.compile(r"v\d[\da-z._]*", re.IGNORECASE)
_CODE = re.compile(r"[A-Z0-9][A-Z0-9_.-]{4,}")
_CODE_BITS = 12
"""Less random than a token must be on its own. One word in a hundred of other languages has it."""


class Shape(Enum):
    NAME = auto()
    """`search`, `reset-password`, `listOrders`, `v2`"""
    CODE = auto()
    """`QWKDPRX482`, `x7k2p`"""
    SENTENCE = auto()
    """`how-to-bake-bread`"""
    SLUG = auto()
    """`red-shoes`"""
    WORD = auto()
    """`ann`, `user42`, and whatever else is unknown"""


@lru_cache(maxsize=4096)
def shape_of(segment: str) -> Shape:
    text = _PAGE_ENDING.sub("", segment)
    words = words_of(text)
    unknown = sum(not is_known_word(word) for word in words)
    has_digit = any(map(str.isdigit, text))
    if not text or _VERSION.fullmatch(text) or _CUSTOM_METHOD.fullmatch(text):
        return Shape.NAME
    if _CODE.fullmatch(text) and (has_digit or (unknown and text.isalpha())):
        return Shape.CODE
    if len(words) > 1 and _SLUG.fullmatch(text):
        if len(words) >= 3 and not _PROSE.isdisjoint(words):
            return Shape.SENTENCE
        if words[0] in _VERBS or not (unknown or has_digit or len(words) > 3):
            return Shape.NAME
        return Shape.SENTENCE if len(words) >= 3 and unknown >= 2 else Shape.SLUG
    is_word_by_word = words and (words[0] in _VERBS or 2 * unknown <= len(words))
    if not (unknown or has_digit) or (is_word_by_word and _PROGRAMMERS_NAME.fullmatch(text)):
        return Shape.NAME
    is_code = len(text) >= 5 and text.isalnum() and is_random(text, _CODE_BITS)
    return Shape.CODE if is_code else Shape.WORD


def is_known_word(word: str) -> bool:
    return word in _KNOWN or (len(word) > 3 and word.removesuffix("s") in _KNOWN)


def is_action(name: str) -> bool:
    return name in _KNOWN or bool(_CAMEL_CASE.fullmatch(name))


def words_of(segment: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(segment)]
