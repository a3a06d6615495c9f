"""Reduce a log line to its template: the words that the programmer wrote, with `*` for each value.

    12:00:01.5 INFO [pool-1] Order 17 paid by 'ann', total=9.50   ->   Order * paid by *, total=*

Miners such as Drain learn templates from the lines that they have seen, so two processes disagree.
These rules look at one line only. The price: a value that is a bare word in a sentence stays.
"""

import re
from functools import lru_cache
from typing import Final

import msgspec

from meshsleuth.common.redaction import redact

MAX_TEMPLATE_LENGTH: Final = 160
_MAX_READ_LENGTH = 400
_MAX_JSON_LENGTH = 16_384
_MAX_NESTING = 6
_MESSAGE_KEYS = (
    "@mt",
    "MessageTemplate",
    "msg",
    "message",
    "Message",
    "@m",
    "event",
    "body",
    "log",
)
"""Serilog's own templates come first."""

_QUOTED = r"""(?<!\w)(?:b?"(?:\\.|[^"\\])*+"?|b?'(?:\\.|[^'\\])*+'?|`[^`]*+`?)"""
_GROUP = r"[\[({][^\[\](){}]*+[\])}]?"
"""Brackets and all that they hold. They need not close, since a long line is cut."""
for _ in range(_MAX_NESTING):
    _GROUP = rf"[\[({{](?:[^\[\](){{}}]++|{_GROUP})*+[\])}}]?"
_TOKEN = rf"(?:{_QUOTED}|[^\s,;\[\](){{}}]|{_GROUP})++"
_NEXT_KEY = r"[\w.*-]++[=:]"

_COLOUR = re.compile(r"\x1b\[[\d;]*+m")
_CONTROL = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]+")
_LOGFMT_MESSAGE = re.compile(
    r'(?:[\w.@]++=(?:"[^"]*+"|\S*+) )*?(?:msg|message)=(?:"((?:\\.|[^"])*+)|(\S++)(?= \S+=|$))'
)
_NUMBERED = re.compile(
    r"""
    (?<![\w+-]) (?! [A-Za-z]+[a-z]{3}\d(?:[A-Z][a-z]{2,})++\b )  # a name such as Oauth2Client
    [^\W\d]*+ (?:[+-]++[^\W\d]*+)*+ \d [\w+-]*+
    """,
    re.VERBOSE,
)
_DATE = re.compile(
    r"""
    \b (?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?\ (?:\*\ )?)?
    (?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) [\ /]\*
    | (?<=\*\ )(?:[AP]M|UTC|GMT|[A-Z]{1,2}[SDE]T)\b
    """,
    re.VERBOSE,
)
_LEVEL = (
    "TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|FATAL|CRITICAL|SEVERE|PANIC|LOG|DBG|INF|WRN|ERR|FTL"
)
_HEADER = re.compile(
    rf"""
      \[ [*:,.\ ]++ (?:{_LEVEL}) (?:/[\w*]++)? \]  # as Celery and Serilog have it
    | (?: (?:[A-Z],\ )? (?=\W*\*) (?:[^\s\[]*+\ |\[[^\]]*+\]\ ?){{0,6}}? )?  # a time and a thread
    (?: \[?(?:\w+\.)?(?:{_LEVEL})\b (?::\w[\w.]*+:(?=\S))?  # Python's INFO:root:
      | (?i: \[(?:{_LEVEL})\ *\] | (?<=\ )(?<!\w\ )(?:{_LEVEL})\b | (?:{_LEVEL}): ) )
    """,
    re.VERBOSE,
)
_LEADING = re.compile(
    r"""
    (?: (?:\[[\w.-]++\]\ )? \[\ ?(?:main|\*)\ ?\]  # Spring names the application
      | Main(?:Thread|Process)\b | \*\ \(\w++\) | \[[^\w\]]*+\] | [^\w\[({'"`] )*+
    """,
    re.VERBOSE,
)
"""What is left of a header: process ids, threads and separators."""
_LOGGER = re.compile(r"[\w$]++(?:(?:\.|::)[\w$*]++)++ ?: ")
"""`shop.cart: emptied` is a logger and its message, and no key with its value."""
_VALUE = re.compile(
    rf"""
      (?P<key> (?<=[\w*"']) (?: \ ?=>?\ ? | \ ?[:\uff1a](?![:/])\ ? ) )
      (?: {_TOKEN} (?:\ (?!{_NEXT_KEY}){_TOKEN}){{0,12}}+ (?=\ ?[\])}}])  # up to a closing bracket
        | (?<==) {_TOKEN} (?:\ (?!{_NEXT_KEY}){_TOKEN}){{1,12}}+ (?=,\ \w++=)  # an object's field
        | {_TOKEN} (?:\ (?!{_NEXT_KEY})(?=[A-Z*]){_TOKEN})*+ (?=\ ?(?:[,;|]|$)|\ {_NEXT_KEY})
        | (?=[\w.]*+[\[({{]) {_TOKEN}  # an object or a list
        | (?<==) {_TOKEN} )
    | {_QUOTED}
    | (?=\{{) {_GROUP}
    | (?<!\S) \[ [^\s,\[\]]++ (?:,\ ?[^\s,\[\]]++)++ (?:\]|,?$)  # a list
    | (?<![\w.*+-]) [\w.*+-]*+ (?: :// | @ | (?<![\w*])/(?=[\w*]) ) [^\s,;\])}}]*+  # an address
    """,
    re.VERBOSE,
)
_REPEATED = re.compile(r"\*(?:[ ,.:/#*-]*\*)+")


def template_of(text: str) -> str:
    """Return the template of the text's first line. It is redacted, short and never empty."""
    line = _COLOUR.sub("", _message_in(text.lstrip())[: 2 * _MAX_READ_LENGTH]).partition("\n")[0]
    # Most lines of one kind differ only in their numbers and ids, so the rest is remembered.
    return _template(_NUMBERED.sub("*", line[:_MAX_READ_LENGTH]))


def _message_in(text: str) -> str:
    if not text.startswith('{"'):
        logfmt = _LOGFMT_MESSAGE.match(text, 0, 2 * _MAX_READ_LENGTH)
        return (logfmt[1] or logfmt[2] or text) if logfmt else text
    try:
        fields = msgspec.json.decode(text[:_MAX_JSON_LENGTH], type=dict[str, object])
    except (ValueError, RecursionError):
        return text
    messages = (fields.get(key) for key in _MESSAGE_KEYS)
    found = next((message for message in messages if isinstance(message, str)), None)
    return found or " ".join(f"{key}=*" for key in fields)


@lru_cache(maxsize=4096)
def _template(line: str) -> str:
    line = _DATE.sub("*", _CONTROL.sub(" ", line)).strip()
    for prefix in (_HEADER, _LEADING):
        line = line[found.end() :] if (found := prefix.match(line)) else line
    logger = found[0] if (found := _LOGGER.match(line)) else ""
    message = _VALUE.sub(lambda value: f"{value['key'] or ''}*", line[len(logger) :])
    template = _REPEATED.sub("*", redact(logger + message))
    if template.count("[") > template.count("]"):
        template += "]"  # So that a line which was cut equals one which was not.
    return template[:MAX_TEMPLATE_LENGTH].rstrip() if any(map(str.isalpha, template)) else "*"
