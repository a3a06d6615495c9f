"""Real routes, words and error messages, and generated tokens, for `benchmarks.names`.

The name models were fitted on none of these sources.
"""

import ast
import json
import random
import re
import string
import unicodedata
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

type Route = tuple[str, str]
"""A method and a path, in which each parameter is the number 7."""

_LETTERS, _DIGITS = string.ascii_letters, string.digits
ALPHABETS = {
    "base64url": f"{_LETTERS}{_DIGITS}-_",
    "base58": re.sub("[0OIl]", "", _LETTERS + _DIGITS),
    "letters": _LETTERS,
    "base32": f"{string.ascii_uppercase}234567",
    "base36": string.ascii_lowercase + _DIGITS,
    "lower case": string.ascii_lowercase,
    "hex": f"{_DIGITS}abcdef",
}


def token(rng: random.Random, kind: str, length: int) -> str:
    return "".join(rng.choices(ALPHABETS[kind], k=length))


def _folder(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise SystemExit(f"{package} is not installed. See the command in benchmarks/names.py.")
    return Path(spec.origin).parent


def _found(package: str, files: str, pattern: str) -> list:
    texts = (path.read_text() for path in sorted(_folder(package).glob(files)))
    return [match for text in texts for match in re.findall(pattern, text)]


def _google_methods(node: dict) -> Iterator[dict]:
    yield from node.get("methods", {}).values()
    for resource in node.get("resources", {}).values():
        yield from _google_methods(resource)


def route_lists() -> dict[str, list[Route]]:
    """Return the routes of each API."""
    github = _found("ghapi", "gh_spec.py", r"'path': '(/[^']*)',\s+'verb': '(\w+)'")
    slack = _found("slack_sdk", "web/client.py", r'api_call\(\s*"([a-zA-Z0-9.]+)"')
    apis = {
        "github": [(method, path) for path, method in github],
        "kubernetes": _found(
            "kubernetes", "client/api/*.py", r"method='(\w+)',\s+resource_path='([^']*)'"
        ),
        "stripe": _found("stripe", "**/*.py", r'"(get|post|delete)",\s+"(/v[12]/[^"]*)"'),
        "slack": [("GET", f"/api/{name}") for name in slack],
        "docker": [
            ("GET", path) for path in _found("docker", "api/*.py", r"""_url\(\s*["'](/[^"']*)""")
        ],
    }
    for path in sorted(_folder("googleapiclient").glob("discovery_cache/documents/*.*.json")):
        document = json.loads(path.read_text())
        apis[f"google {path.stem}"] = [
            (one["httpMethod"], f"/{document['servicePath']}{one.get('flatPath', one['path'])}")
            for one in _google_methods(document)
        ]
    return {
        name: sorted({(verb.upper(), re.sub(r"\{.*?\}", "7", path)) for verb, path in routes})
        for name, routes in apis.items()
    }


def rpc_names() -> list[str]:
    """Return Kubernetes's operation names, in camelCase."""
    names = set(_found("kubernetes", "client/api/*.py", r"def ([a-z]\w+)_with_http_info"))
    return sorted(re.sub("_(.)", lambda match: match[1].upper(), name) for name in names)


def titles() -> list[str]:
    """Return the summaries of the installed packages, which stand in for the titles of articles."""
    site = _folder("docker").parent
    texts = (path.read_text() for path in sorted(site.glob("*.dist-info/METADATA")))
    return [found[1] for text in texts if (found := re.search(r"^Summary: (.+)", text, re.M))]


def translated_words() -> list[str]:
    """Return the words of Django's translations into fifteen languages, without their accents."""
    words = set()
    for language in "cs da de es fi fr hu id it nl pl pt ro sv tr".split():  # noqa: SIM905
        for text in _found("django", f"**/locale/{language}/*/*.po", r'msgstr "(.+)"'):
            plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
            words.update(re.findall(r"\b[a-z]{3,}\b", plain.lower()))
    return sorted(words)


def error_messages() -> list[str]:
    """Return each `raise Error("text")` of some large packages as `Error: text`."""
    messages = set()
    for package in ("django", "redis", "aiohttp", "docker", "urllib3", "cryptography", "werkzeug"):
        for path in _folder(package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                match node:
                    case ast.Raise(ast.Call(kind, [ast.Constant(str(text)), *_])):
                        messages.add(f"{ast.unparse(kind)}: {text}")
    return sorted(messages)


def file_paths() -> list[str]:
    folders = map(_folder, ("django", "kubernetes", "stripe", "aiohttp", "cryptography"))
    return sorted(f"/app/{p.relative_to(one.parent)}" for one in folders for p in one.rglob("*.py"))
