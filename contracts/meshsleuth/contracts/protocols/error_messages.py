"""Take the values out of a server's error message, and keep its identifiers.

Servers put both in the same quotes: `column "price" does not exist`, and `invalid input syntax for
type integer: "hunter2"`. So a quoted word stays only if the word before it says that it is a name,
or if the statement has it as one. A value may hold quotes itself, so all goes from its first quote
to the message's last.
"""

import re
from collections.abc import Collection

_MAX_LENGTH = 2000
_QUOTES = "\"'`«»„“”‘’"  # noqa: RUF001 (translated messages use these)
_OPENING = re.compile(rf"(?<!\w)[{_QUOTES}{{\[]")
_LAST_CLOSING = re.compile(rf"[{_QUOTES}}}\]][^{_QUOTES}}}\]]*\Z")
_QUOTED_NAME = re.compile(
    rf"[{_QUOTES}] ?([\w$./\\|-]{{1,130}}) ?[{_QUOTES}](?:@'[\w.:%-]*')?(?![\w{_QUOTES}])"
)
_KIND_OF_NAME = re.compile(
    r"\b(?:relation|table|column|field|constraint|index|sequence|view|schema|database|function|"
    r"procedure|type|extension|trigger|role|user|parameter|variable|statement|portal|cursor|"
    r"reference|savepoint|queue|exchange|vhost|class|property|constant|collation) \Z",
    re.IGNORECASE,
)
_CLAUSE = re.compile(r"(?<= in )'(?:field list|[a-z]+ (?:clause|statement)|[A-Z ]{2,20})'\Z")
_COLUMN_AT_THE_END = re.compile(r" for column (?:'\w+'|[`\w.]+)(?= at row \d+\Z)")
_NUMBER = re.compile(r"(?<![\w$.'])(?<!\w\()-?\d(?:[\w.:+-]*\w)?")


def without_values(message: str, names: Collection[str] = ()) -> str:
    """Also take out the numbers, which servers do not quote."""
    return _NUMBER.sub("?", without_quoted_values(message, names))


def without_quoted_values(message: str, names: Collection[str] = ()) -> str:
    is_cut, message = len(message) > _MAX_LENGTH, message[:_MAX_LENGTH]
    position = 0
    while opening := _OPENING.search(message, position):
        at = opening.start()
        name = _QUOTED_NAME.match(message, at)
        if name and (name[1] in names or _KIND_OF_NAME.search(message, max(0, at - 12), at)):
            position = name.end()
        elif _CLAUSE.match(message, at):
            break
        else:
            return f"{message[:at]}?{'' if is_cut else _after_values(message[at + 1 :])}"
    return message


def _after_values(rest: str) -> str:
    if column := _COLUMN_AT_THE_END.search(rest):
        return rest[column.start() :]
    closing = _LAST_CLOSING.search(rest)
    return closing[0][1:] if closing else ""
