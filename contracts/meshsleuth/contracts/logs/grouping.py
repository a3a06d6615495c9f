"""Make equal what differs only in its values, so that errors can be counted.

    order 17 of 'ann' has no column "stock"  ->  order ? of ? has no column "stock"

A quoted word stays only where the words around it say that it is a name, which a fix will need.
"""

import re
from functools import lru_cache

from meshsleuth.common.redaction import is_identifier
from meshsleuth.common.redaction.credentials import MASK
from meshsleuth.contracts.exception_reports import storable_reason
from meshsleuth.contracts.records import LoggedError

_QUOTED = re.compile(r"""(?<!\w)b?(?:"(?:[^"\\]|\\.)*+"?|['`].*?(?:['`](?!\w)|$))""")
_NAME = re.compile(r"[A-Za-z_$@\\][\w$.\\/:<>()\[\], ?!=-]{0,120}")
_BEFORE_NAME = re.compile(
    r"\b(?:relation|table|column|field|constraint|index|sequence|view|schema|database|function"
    r"|method|procedure|type|parameter|arguments?|variable|queue|exchange|vhost|topic|collection"
    r"|class|property|constant|key|attribute|module|named?|reading|setting|invoke|because|template"
    r"|bean|host|role|of type|return value of)s?:? \(?\Z",
    re.IGNORECASE,
)
_AFTER_NAME = re.compile(r" (?:object|is not defined|is null|is required)\b")
_TYPES_WITH_A_KEY = re.compile(r"KeyError$")
_TIME_WORDS = re.compile(
    r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?:\d\d?[ /-])?"
    r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[ /-]+(?=\d)"
)
_EMAIL_OR_SECRET = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w-]+\.[\w.-]+|" + re.escape(MASK))
_KEY_VALUES = re.compile(r"(?<=\)=)\(.*\)")
"""As in PostgreSQL's `Key (email)=(ann)`."""
_WORD = re.compile(r"[^\W_]+")
_TERM = re.compile(
    r"(?:utf|u?int|float|sha|md|base|ipv|oauth|http|tlsv?|ssl|psycopg|sqlite|urllib|boto|[hsvx])"
    r"\d{1,3}(?:mb\d)?",
    re.IGNORECASE,
)
_RUN_OF_VALUES = re.compile(r"(?:(?<![\w?])-)?\?(?:[-:.,/+ ]{0,2}\?)*")
_TYPE = re.compile(r"([\w.$\\+<>]+(?:::\w+)*|\w+ (?:fatal )?error)(?:: (.*))?", re.DOTALL)


def error_line(message: str) -> LoggedError:
    return LoggedError("log", None, _without_values(storable_reason(message)), None)


def exception(reason: str, frame: str | None) -> LoggedError:
    """`reason` is redacted already, and has the form `TYPE: MESSAGE` if its type is known."""
    if not (found := _TYPE.fullmatch(reason)):
        return LoggedError("exception", None, _without_values(reason), frame)
    kind, message = found[1], found[2] or ""
    is_key = _TYPES_WITH_A_KEY.search(kind) and _NAME.fullmatch(message.strip("'\""))
    grouped = _without_ids(message) if is_key else _without_values(message)
    return LoggedError("exception", kind, grouped, frame)


@lru_cache(maxsize=1024)
def _without_values(text: str) -> str:
    text = _KEY_VALUES.sub("(?)", " ".join(text.split()))
    return _without_ids(_QUOTED.sub(_name_or_mark, text))


def _name_or_mark(quoted: re.Match[str]) -> str:
    is_named = _follows_kind(quoted) or _AFTER_NAME.match(quoted.string, quoted.end())
    return quoted[0] if is_named and _NAME.fullmatch(quoted[0][1:-1]) else "?"


def _follows_kind(found: re.Match[str]) -> bool:
    return bool(_BEFORE_NAME.search(found.string, max(0, found.start() - 20), found.start()))


def _without_ids(text: str) -> str:
    text = _EMAIL_OR_SECRET.sub("?", _TIME_WORDS.sub("", text))
    return _RUN_OF_VALUES.sub("?", _WORD.sub(_word_or_mark, text))


def _word_or_mark(found: re.Match[str]) -> str:
    word = found[0]
    if word.isalpha() or _TERM.fullmatch(word):
        return word
    # A name such as `address2` has one digit, at its end.
    return word if word[:-1].isalpha() and len(word) > 3 and not is_identifier(word) else "?"
