"""The dashboard's files. They hold no data, so anyone may fetch them."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Route

FOLDER = Path(__file__).parents[2] / "dashboard"
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
# With no trusted types, the browser refuses every way of turning a string into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class _File(NamedTuple):
    content: bytes
    media_type: str
    tag: str


@cache
def _files() -> dict[str, _File]:
    """A request only ever picks from this table, so no path of its making reaches the disk."""
    files = {}
    for path in FOLDER.rglob("*"):
        if media_type := _MEDIA_TYPES.get(path.suffix):
            content = path.read_bytes()
            tag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
            files[path.relative_to(FOLDER).as_posix()] = _File(content, media_type, tag)
    return files


def _serve(request: web.Request, name: str) -> web.Response:
    if (file := _files().get(name)) is None:
        raise ProblemError(404, "The dashboard has no such file. Load / again.")
    headers = _HEADERS | {"ETag": file.tag}
    if request.headers.get("If-None-Match") == file.tag:
        return web.Response(status=304, headers=headers)
    return web.Response(
        body=file.content, content_type=file.media_type, charset="utf-8", headers=headers
    )


async def get_dashboard(request: web.Request) -> web.Response:
    """Give the dashboard. `meshsleuth open` opens it logged in."""
    return _serve(request, "index.html")


async def get_dashboard_file(request: web.Request) -> web.Response:
    """Give one of the dashboard's scripts, styles or images."""
    return _serve(request, request.path.removeprefix("/dashboard/"))


ROUTES = [
    Route("GET", "/", get_dashboard, other_replies=["text/html"]),
    *(
        Route("GET", f"/dashboard/{folder}{{id}}", get_dashboard_file, is_documented=False)
        for folder in ("", "views/", "widgets/", "vendor/")
    ),
]
