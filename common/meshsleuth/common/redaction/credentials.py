"""Take the user and password out of URLs and connection strings, and drop e-mail addresses.

Passwords hold `/`, `@` and `:` unescaped more often than the standards allow, and it is just then
that a driver fails and quotes the string. So credentials end at the last `@`, and not the first.
"""

import re

MASK = "***"

_URL = re.compile(r"""(:\\?/\\?/)((?:(?!:\\?/\\?/|["'],\\?["'])\S)++)""")
"""It ends at a space, at the next URL, or at the next field of a JSON object."""
_PASSWORD_WITH_SPACES = re.compile(r"(?<=://)[\w.-]*+:(?!\d)(?:[^\s@]{1,64}+ ){1,3}[^\s@]{1,64}+@")
_HOST_AND_PATH = re.compile(r"(?:\[[^\]]*\]|[^:/?#]*)(?::\d*)?(?:[/?#]|$)")
_WEB_SCHEME = re.compile(r"(?:https?|wss?|file)$", re.IGNORECASE)
_QUERY = re.compile(r"\?(?:[\w.-]++&)*+[\w%.\[\]$-]++=[^\s'\"]*+")
_WORD_WITH_AT = re.compile(r"(?<!\S)[^\s@]*+@\S*+")
_LOGIN = re.compile(
    r"""
    (?: (?<=jdbc:oracle:thin:) | (?<=jdbc:oracle:oci:) | (?<![^=("'`\[<,]) )
    (?! jdbc: | mailto: )
    (?: [\w.-]{0,64}+ :(?!\\?/\\?/|["'])                # app:secret@db, as Go's drivers write it
      | [\w$\#]{1,64}+ /(?![\w.-]*+/@)                  # Oracle's app/secret@db
    )
    """,
    re.VERBOSE,
)
_NO_HOST = re.compile(r"sha\d+:|v?\d+(?:\.\d+){0,2}(?![.\d])|\dx\.|[0-9a-f]{6,8}\b(?![.:-])")
"""What follows the `@` of an image, a package, an icon or a Java object."""
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]++(?:'[\w.+-]++)?@(?!\dx\.)(?:[\w-]++\.)+[^\W\d_]{2,}+\b")


def without_credentials(text: str) -> str:
    if "@" in text:
        text = _URL.sub(_without_user, _PASSWORD_WITH_SPACES.sub("", text))
        text = _EMAIL.sub(MASK, _WORD_WITH_AT.sub(_without_login, text))
    return _QUERY.sub("", text)


def _without_user(url: re.Match[str]) -> str:
    slashes, rest = url.groups()
    end = len(rest)
    if host := _HOST_AND_PATH.match(rest):
        is_web = _WEB_SCHEME.search(url.string[max(0, url.start() - 5) : url.start()])
        if is_web or ":" not in host[0]:
            end = host.end()  # A later `@` belongs to the path.
    return slashes + rest[rest.rfind("@", 0, end) + 1 :]


def _without_login(match: re.Match[str]) -> str:
    word = match[0]
    before, _, host = word.rpartition("@")
    login = _LOGIN.search(before)
    if not login or "://" in before or _NO_HOST.match(host):
        return word
    return f"{before[: login.end()]}{MASK}@{host}"
