"""Find a line's level in the usual text layouts, and in logfmt.

A level counts only in the line's prefix, among times, brackets and a logger's name. So neither
`GET /?q=ERROR` nor `INFO retrying after ERROR` is an error.
"""

import re
from typing import Final, NamedTuple

ERROR_LEVELS: Final = frozenset(
    "error err erro eror fatal fata ftl critical crit panic dpanic severe alert emerg emergency "  # noqa: SIM905
    "fail e f".split()
)
_NAMES = (
    "error|erro?|eror|fatal?|ftl|crit(?:ical)?|d?panic|severe|alert|emerg(?:ency)?"
    "|warn(?:ing)?|wrn|notice|note|info?|debug|dbg|trace"
)
_MAX_PREFIX = 160
_IN_PREFIX = re.compile(
    rf"(?<![^\s\[(<|:.-])({_NAMES.upper()})(?![^\s\])>|:/\[,])"
    rf"|[\[<|\t](?:\w+:)?((?i:{_NAMES})) *[\]>|\t]"
    rf"|^((?i:{_NAMES})|fail|dbug):(?= )"
    rf"|(?<=[\dZ\]] )({_NAMES}):(?= )"
    r"|^([IWEF])\d{4} [\d:.]+ +\d+ \S+\]"  # klog
)
_BRACKETS = re.compile(r"\[[^\[\]]*\]|\([^()]*\)")
_PROSE = re.compile(r'"|(?<!\S)[A-Za-z]+ [a-z]+(?!\S)|^[A-Za-z]+ $')
_PAIR = re.compile(r'(?<!\S)([\w.@-]++)=(?:"((?:[^"\\]|\\.)*+)"|(\S*))')
_LOGFMT = re.compile(r"[\w.@-]+=")
_AFTER_LEVEL = re.compile(
    r"(?:/[\w-]+\])?(?:[\s\])>|:,-]++|\[[^\[\]]*\](?=.)|\d+ ---|\d+#\d+: (?:\*\d+)?)*+"
)


class Leveled(NamedTuple):
    level: str
    """In lower case, as the log spells it."""
    message: str

    @property
    def is_error(self) -> bool:
        return self.level in ERROR_LEVELS


def level_in(line: str) -> Leveled | None:
    if _LOGFMT.match(line) and (leveled := _in_logfmt(line)):
        return leveled
    if not (found := _IN_PREFIX.search(line, 0, _MAX_PREFIX)):
        return None
    if _PROSE.search(_BRACKETS.sub("[]", line[: found.start()])):
        return None
    filler = _AFTER_LEVEL.match(line, found.end())
    assert filler
    return Leveled(found[found.lastindex or 0].lower(), line[filler.end() :])


def _in_logfmt(line: str) -> Leveled | None:
    fields = {key: quoted or bare for key, quoted, bare in _PAIR.findall(line)}
    if not (level := fields.get("level") or fields.get("lvl") or fields.get("severity")):
        return None
    parts = (fields.get(key) for key in ("msg", "message", "event", "err", "error"))
    return Leveled(level.lower(), ": ".join(filter(None, parts)).replace('\\"', '"') or line)
