"""Take the literals out of an SQL statement, and name it by its verb and its first table.

Most clients write their values into the text, so no cache helps before the literals are gone. That
step is therefore one regular expression. What is left repeats, and is named once.
"""

import re
from functools import lru_cache
from typing import Final, NamedTuple

from meshsleuth.common.redaction import redact
from meshsleuth.contracts.protocols.base import CONNECT, OTHER, SpanAttributes
from meshsleuth.contracts.protocols.parts import Exchange
from meshsleuth.contracts.records import Call

MAX_READ_BYTES: Final = 32 * 1024
"""Of one statement. An ORM's list of columns can be some kilobytes long."""
MAX_PREPARED: Final = 4096
"""On one connection. Drivers keep some hundreds."""
_KEPT_HEAD, _KEPT_TAIL = 200, 400
"""Of a longer statement. Its end has the tables and the conditions."""
_LONGEST_USUAL = 2048

_WORD = rb"[A-Za-z_\x80-\xff][\w$\x80-\xff]*+"
_NUMBER = rb"\d[\w.]*+(?:(?<=[eE])[+-]\d++)?"
_IN_COMMENT = rb"[^*/]++|/(?!\*)|\*(?!/)"
_TRACEPARENT = re.compile(rb"traceparent='([0-9a-f-]{55})'")


def _quoted(quote: bytes, *, backslashes: bool) -> bytes:
    inside = rb"(?:[^%b\\]++|\\.?|%b%b)*+" if backslashes else rb"(?:[^%b]++|%b%b)*+"
    return quote + inside % (quote, quote, quote) + quote + b"?"


@lru_cache
def postgres_dialect(*, backslashes: bool) -> re.Pattern[bytes]:
    """Each match is some code, and the literal or the comment that follows it."""
    code = rb"""[^\w'"$/\-\x80-\xff]++|(?![eE]')%b|"[^"]*+"|\$\d++|/(?!\*)|-(?!-)""" % _WORD
    literals = (
        rb"(?<=--)[^\n]*+",
        # Comments nest. With a third level, all that follows is dropped.
        rb"(?<=/\*)(?:(?:%b|/\*(?:%b)*+\*/)*+\*/|.*)" % (_IN_COMMENT, _IN_COMMENT),
        _NUMBER,
        _quoted(b"'", backslashes=backslashes),
        b"[eE]" + _quoted(b"'", backslashes=True),
        rb"\$([\w\x80-\xff]*+)\$.*?\$\2\$",
    )
    return re.compile(rb"((?:%b)*+(?:/\*|--)?)(?:%b|.*)" % (code, b"|".join(literals)), re.DOTALL)


@lru_cache
def mysql_dialect(*, backslashes: bool) -> re.Pattern[bytes]:
    code = rb"""[^\w'"`#/\-\x80-\xff]++|%b|`[^`]*+`|/(?!\*)|-(?!-\s)""" % _WORD
    literals = (
        rb"(?:(?<=--)|(?<=\#))[^\n]*+",
        rb"(?<=/\*).*?\*/",
        _NUMBER,
        _quoted(b"'", backslashes=backslashes),
        _quoted(b'"', backslashes=backslashes),
    )
    pattern = rb"((?:%b)*+(?:/\*|--|\#)?)(?:%b|.*)()" % (code, b"|".join(literals))
    return re.compile(pattern, re.DOTALL)


_VERBS = frozenset(
    """SELECT INSERT UPDATE DELETE REPLACE MERGE UPSERT COPY LOAD CALL DO EXECUTE PREPARE DEALLOCATE
    BEGIN COMMIT ROLLBACK SAVEPOINT RELEASE XA SET RESET SHOW USE DISCARD CREATE ALTER DROP RENAME
    TRUNCATE LOCK UNLOCK GRANT REVOKE COMMENT EXPLAIN DESCRIBE ANALYZE VACUUM OPTIMIZE REINDEX
    REFRESH CLUSTER CHECKPOINT FLUSH KILL DECLARE FETCH MOVE CLOSE LISTEN UNLISTEN NOTIFY VALUES
    HANDLER PING""".split()  # noqa: SIM905
)
_SYNONYMS = {"START": "BEGIN", "END": "COMMIT", "ABORT": "ROLLBACK", "DESC": "DESCRIBE"}
_BEFORE_TABLE = {
    **dict.fromkeys(("SELECT", "DELETE"), ("FROM", "JOIN")),
    **{verb: (verb,) for verb in ("INSERT", "REPLACE", "MERGE", "UPSERT", "UPDATE", "CALL")},
    **{verb: (verb,) for verb in ("TRUNCATE", "LOCK")},
    "COPY": ("COPY", "FROM"),
    **dict.fromkeys(("CREATE", "ALTER", "DROP", "LOAD"), ("TABLE", "ON")),
}
_MODIFIERS = frozenset(
    """INTO TABLE TABLES ONLY LATERAL IF NOT EXISTS IGNORE LOW_PRIORITY HIGH_PRIORITY
    DELAYED""".split()  # noqa: SIM905
)
_NO_TABLES = frozenset({"DUAL", "STDIN", "SELECT", "VALUES"})
_TAKE_FROM = frozenset({"EXTRACT", "SUBSTRING", "SUBSTR", "TRIM", "OVERLAY"})
_TOKEN = re.compile(r"""(?:(?:"[^"]*"|`[^`]*`|[\w$]+)\.?)+|[();]""")
_LAST_NAME = re.compile(r""""([^"]*)"\Z|`([^`]*)`\Z|([\w$]+)\Z""")
_TABLE = re.compile(r"[\w$.-]{1,128}")
_COMMENT = re.compile(r"(?:/\*|--|#)\?")
_LIST = re.compile(r"(\?|\$\d+)(?: ?, ?(?:\?|\$\d+))++")
_INSERT = re.compile(r" ?(?:INSERT|REPLACE) ", re.IGNORECASE)
_ROWS = re.compile(r"(\([^()]*\))(?: ?, ?\([^()]*\))++")
_ASSIGNMENT = re.compile(r"((?:^|;) ?SET [^;]*?(?:=| TO )) ?[^;]*", re.IGNORECASE)
_OPERATION = re.compile(r"([A-Za-z]+)(?: +([\w$.*-]+))?")


class Statement(NamedTuple):
    operation: str
    text: str | None
    begins_transaction: bool = False
    """A BEGIN comes before the statement that gives the name."""

    @property
    def names(self) -> set[str]:
        return set(re.findall(r"[\w$]+", self.text or ""))


UNKNOWN_STATEMENT: Final = Statement("EXECUTE", None)
"""One that was prepared too long ago."""


def read_statement(sql: bytes, dialect: re.Pattern[bytes], *, folds_case: bool) -> Statement:
    # The NUL marks where the code ends, since the last match has no literal.
    shape = b"?".join([code for code, _ in dialect.findall(sql + b"\0")])
    describe = _describe_usual if len(shape) <= _LONGEST_USUAL else _describe_long
    return describe(shape, folds_case)


def traceparent_in(sql: bytes) -> bytes | None:
    """sqlcommenter and OpenTelemetry's drivers add one in a comment."""
    found = _TRACEPARENT.search(sql)
    return found[1] if found else None


def without_unparsed_text(statement: str | None) -> str | None:
    """For a syntax error. A quote may be missing, and then values stand where code should."""
    head, literal, rest = (statement or "").partition("?")
    return f"{head}? ..." if literal and rest else statement


def _describe(shape: bytes, folds_case: bool) -> Statement:
    code = shape.partition(b"\0")[0].decode(errors="replace")
    text = " ".join(_COMMENT.sub(" ", code).split()).rstrip("; ")
    names = [_name(one, folds_case) for one in text.split(";", 2)[:2]]
    begins_transaction = names[0] == "BEGIN" and len(names) > 1
    # A setting's value needs no quotes.
    # Lists of any length are alike. But one value for four columns would look like the bug.
    shortened = r"\1, ..." if _INSERT.match(text) else r"\1"
    text = _LIST.sub(shortened, _ASSIGNMENT.sub(r"\1 ?", text).replace("  ", " "))
    text = _ROWS.sub(r"\1", text)
    if len(text) > _KEPT_HEAD + _KEPT_TAIL:
        text = f"{text[:_KEPT_HEAD]} ... {text[-_KEPT_TAIL:]}"
    operation = names[begins_transaction]
    # What does not even start as SQL may be a value that was pasted in the wrong place.
    kept = redact(text) if text and operation != OTHER else None
    return Statement(operation, kept, begins_transaction)


_describe_usual = lru_cache(maxsize=2048)(_describe)
_describe_long = lru_cache(maxsize=64)(_describe)


def _name(text: str, folds_case: bool) -> str:
    tokens: list[str] = _TOKEN.findall(text)
    words = [token.upper() for token in tokens]
    if not (verb := next((word for word in words if word != "("), None)):
        return "PING"  # Pools test a connection with an empty statement.
    start, own_tables = 0, set[str]()
    if verb == "WITH":
        start, own_tables = _after_common_tables(words)
        verb = words[start]
    if (verb := _SYNONYMS.get(verb, verb)) not in _VERBS:
        return OTHER
    markers = _BEFORE_TABLE.get(verb, ())
    at = _first_table(words, markers, 0 if verb == "SELECT" else start, own_tables)
    if at is None or not (found := _LAST_NAME.search(tokens[at])):
        return verb
    # The schema is left out, since some applications have one for each customer.
    table = found[3].lower() if found[3] and folds_case else found[found.lastindex or 0]
    return f"{verb} {table}" if _TABLE.fullmatch(table) else verb


def _after_common_tables(words: list[str]) -> tuple[int, set[str]]:
    """Return where the statement after a WITH clause starts, and the names in that clause."""
    depth, names = 0, set[str]()
    for at, word in enumerate(words):
        depth += (word == "(") - (word == ")")
        if not depth and word in _BEFORE_TABLE:
            return at, names
        if not depth:
            names.add(word)
    return 0, names


def _first_table(
    words: list[str], markers: tuple[str, ...], start: int, own_tables: set[str]
) -> int | None:
    functions: list[str] = []
    is_next = False
    for at in range(start, len(words) if markers else 0):
        word, before = words[at], words[at - 1]
        if word == "(":
            functions.append(before)
        elif word == ")":
            del functions[-1:]
        elif word in markers:
            is_operand = before == "DISTINCT" or (functions and functions[-1] in _TAKE_FROM)
            is_next = not is_operand
        elif is_next and word not in _MODIFIERS:
            if word not in own_tables and word not in _NO_TABLES:
                return at
            is_next = False
    return None


def parse_operation(text: str) -> str | None:
    if text.lower() == CONNECT:
        return CONNECT
    if not (found := _OPERATION.fullmatch(text)):
        return None
    verb = _SYNONYMS.get(found[1].upper(), found[1].upper())
    if found[2]:
        return f"{verb} {found[2]}" if verb in _BEFORE_TABLE else None
    return verb if verb in _VERBS else None


def span_attributes(system: str, call: Call) -> SpanAttributes:
    """For any database whose operations are a verb and perhaps a table."""
    verb, _, table = call.operation.partition(" ")
    return {
        "db.system.name": system,
        "db.operation.name": verb,
        "db.collection.name": table or None,
        "db.query.summary": call.operation if call.statement else None,
        "db.query.text": call.statement,
        "db.response.status_code": call.error_code,
    }


class StatementExchange(Exchange):
    def __init__(self, source: Statement, traceparent: bytes | None, in_transaction: bool) -> None:
        self.source = source
        self.operation, self.statement = source.operation, source.text
        self.traceparent = traceparent
        self.in_transaction = in_transaction
