"""Mask a value whose label says that it is secret: `password=x`, `"token": "x"`, `Bearer x`."""

import re

from meshsleuth.common.redaction.credentials import MASK

_CHOSEN = r"""
    pass(?:word|wd|phrase|code|wort)s? | pwd | (?<![a-z])(?:pass|pw|pin|otp|cvv|cvc|ssn)
    | (?:db|user|require|store|key|smtp)pass | secrets? | credentials?
    | (?:api|access|account|secret|private|signing|encryption|master|license|subscription|auth|app)
      [-_\ ]?key
"""
"""Labels of secrets that may be a plain word."""
_GENERATED = r"""
    token | jwt | signature | (?<![a-z])(?:sig|sid|auth) | sess(?:ion)?[-_]?(?:id|key)? | csrf
"""
_LABEL = re.compile(
    rf"""
    (?: (?P<chosen>{_CHOSEN}) | {_GENERATED} | (?P<header>authorization|cookies?) )
    (?: [-_]?(?:hash|confirm(?:ation)?|value|base|b64|\d) )?
    (?: (?P<sign> (?:\\*+["'])? [\])]? \ ?(?: => | := | =(?!=) | :(?!:) ) \ *+
                | \((?=["']) | >(?=[^<>]{{1,200}}</) )  # in a call, or in XML
      | (?:\ is|\ was)? \ (?=\S) )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_ENCLOSED = re.compile(
    r"""
      (?P<open> b?(?P<quote>\\{0,7}+["'`]) )
      (?: (?!(?P=quote))\\. | (?P=quote){2}(?=\w) | (?!(?P=quote)). )*+ (?P<close>(?P=quote)?)
    | \{ (?:\}\}|[^}])*+ \}? | \[ [^\]]*+ \]? | \( [^)]*+ \)?
    """,
    re.VERBOSE | re.DOTALL,
)
_BARE = re.compile(r"(?:(?!;[\w ]{1,30}=|[,&]\w{1,30}=|</)\S)++")
"""A password may hold any sign, so only a space or the next setting ends it."""
_TO_SEMICOLON = re.compile(r"[^;=\n]{1,100}+(?=;)")
_HEADER_VALUE = re.compile(
    r"""
    (?: [A-Za-z][\w-]{1,20}+\ (?!\w++:\ ) )?            # a scheme, such as Bearer
    (?: "[^"]*+" | [^\s"] )++
    (?: (?<=[;,])\ [\w.-]++=\S*+ )*+                    # more cookies, or a digest's fields
    """,
    re.VERBOSE,
)
_PROSE = re.compile(
    r"""
    (?: yes|no|none|null|nil|undefined|true|false|not|is|was|must|should|can(?:not|'t)?|could|does
      | the|this|an?|invalid|incorrect|wrong|missing|required|expired|empty|blank|failed|unable
      | error|field|value|too|unexpected|unknown|context|connection|permission|access|dial|open|read
      | authentication|timeout|\w*(?:Error|Exception) )
    (?: [\s:] | [.,;)\]}]*+(?:\s|$) )
    | \W{1,4}(?:\s|$)
    """,
    re.VERBOSE | re.IGNORECASE,
)
"""What follows a label in a sentence: `using password: YES`, `read secret: permission denied`."""
_WORD = re.compile(r"\W*+[A-Za-z][a-z]*+(?:[-_.][a-z]++)*+\W*+")
_LETTER_AND_DIGIT = re.compile(r"(?!--)(?=.{6})(?=.{0,40}\d)(?=.{0,40}[A-Za-z])")
_LONGEST_KEYWORD = 12
"""A parser's `unexpected token 'else'` names no secret."""
_CLASS, _LONGEST_CLASS = re.compile(r"(?:[\w.:]+[.:])?(?:[A-Z][a-z]+){2,}: "), 120
"""A reason starts with its exception's class, which may be `InvalidPassword`."""
_CLOSING = ".,;:)]}\"'"
_WHOLE = re.compile(
    r"""
      (?P<before> -----BEGIN[A-Z\ ]{0,30}PRIVATE\ KEY[A-Z\ ]{0,10}----- ) (?s:.*?) (?=-----END|\Z)
    | (?P<bearer> (?i:\bbearer)\ )
      (?!(?i:tokens?|auth\w*|scheme|header|prefix|credentials?|realm|error|is|or|and)\b(?![-.+/]\w))
      [\w.~+/=-]++
    | (?P<basic> \bBasic\ ) (?![A-Za-z]?[a-z]++\b(?![=+/])) [A-Za-z0-9+/]{4,}+=*+
    | (?P<sql> (?i:\bidentified\ (?:with\ \w++\ )?by)\ ) (?:'[^']*+'?|\S++)
    | (?P<row> Failing\ row\ contains\ ) .*+
    | (?P<flag> (?<![\w-])--[\w-]{0,20}(?:password|token|secret|api-key)(?:["'],)?\ ["']? )
      [^\s"']++
    | (?P<user> \s(?:-u|--user)\ ["']?[\w.-]++: ) (?!\d++\b) [^\s"']++
    | (?P<mysql> \b(?:mysql|mariadb)\w*+\ .{0,200}?(?<=\s)-p ) \S++
    | \beyJ[\w-]{8,}+(?:\.[\w-]*+){0,4}                 # a JSON web token
    | \b(?:AKIA|ASIA)[A-Z0-9]{16}\b                     # the id of an AWS key
    | \$(?:2[abxy]|argon2\w{1,2}|[156y])\$[\w$=,./+]{20,}+  # a password's hash
    """,
    re.VERBOSE,
)


def without_labelled_secrets(text: str) -> str:
    text = _WHOLE.sub(
        lambda match: f"{match[match.lastgroup] if match.lastgroup else ''}{MASK}", text
    )
    kept, position = [], 0
    while label := _LABEL.search(text, position):
        start, end = _secret_after(label)
        kept.append(text[position:start] + (MASK if end > start else ""))
        position = end
    return "".join(kept) + text[position:]


def _secret_after(label: re.Match[str]) -> tuple[int, int]:
    """Return where the label's secret starts and ends. The two are equal if it has none."""
    text, start, sign = label.string, label.end(), label["sign"] or ""
    nothing = start, start
    if sign == ": " and start <= _LONGEST_CLASS and _CLASS.fullmatch(text, 0, start):
        return nothing
    # After `token=` comes a value. After `token: ` or `token ` a sentence may go on.
    is_certain = bool(sign) and sign.rstrip() != ":"
    if (sign or text[start] not in "{[(") and (enclosed := _ENCLOSED.match(text, start)):
        if not enclosed["open"]:
            rest = _BARE.match(text, enclosed.end())
            return start, enclosed.end() + len(rest[0].rstrip(_CLOSING) if rest else "")
        inner = enclosed.end("open"), enclosed.start("close")
        is_syntax = not (is_certain or label["chosen"]) and inner[1] - inner[0] < _LONGEST_KEYWORD
        is_name = not sign and text.startswith(" not found", enclosed.end())
        return nothing if is_syntax or is_name else inner
    if not (is_certain and sign.endswith("=")) and _PROSE.match(text, start):
        return nothing
    in_list = sign == "=" and ";" in text[max(0, label.start() - 12) : label.start()]
    pattern = _HEADER_VALUE if label["header"] and sign else _BARE
    value = (in_list and _TO_SEMICOLON.match(text, start)) or pattern.match(text, start)
    if not value:
        return nothing
    secret = value[0].rstrip(_CLOSING) or value[0]
    if secret in ("True", "False", "None"):
        is_secret = False
    elif not sign:
        is_secret = bool(_LETTER_AND_DIGIT.match(secret))
    else:
        is_secret = (
            is_certain or any(label.group("chosen", "header")) or not _WORD.fullmatch(secret)
        )
    return (start, start + len(secret)) if is_secret else nothing
