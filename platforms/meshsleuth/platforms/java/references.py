"""An image's name, and the name of its augmented twin."""

import hashlib
import re
from dataclasses import dataclass
from typing import Self

OUR_PREFIX = "localhost/meshsleuth/"
"""No registry of someone else's can answer to this, if the image is ever missing."""

_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = re.compile(r"(?:[a-zA-Z0-9]+(?:[.-]+[a-zA-Z0-9]+)*|\[[0-9a-fA-F:]+\])(?::\d+)?")
_REST = re.compile(
    rf"({_COMPONENT}(?:/{_COMPONENT})*)(?::(\w[\w.-]{{0,127}}))?(?:@(\w+:[0-9a-f]{{32,}}))?",
    re.ASCII,
)
_DOCKER_HUB = ("", "docker.io", "index.docker.io")
_MAX_PATH, _MAX_TAG, _HASH_LENGTH = 255 - len(OUR_PREFIX), 128, 12


@dataclass(frozen=True)
class Reference:
    repository: str
    """In its shortest spelling: `openjdk` for `docker.io/library/openjdk`."""
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        host, slash, rest = text.partition("/")
        if not (slash and (host == "localhost" or re.search(r"[.:A-Z]", host))):
            host, rest = "", text
        found = _REST.fullmatch(rest)
        if not found or (host and not _HOST.fullmatch(host)):
            raise ValueError(f"{text[:200]!r} is not an image's name")
        path, tag, digest = found.groups()
        short = re.sub(r"^library/(?=[^/]+$)", "", path)
        path = short if host in _DOCKER_HUB else f"{host}/{path}"
        return cls(path, tag or (None if digest else "latest"), digest)

    def __str__(self) -> str:
        tag, digest = f":{self.tag}" if self.tag else "", f"@{self.digest}" if self.digest else ""
        return f"{self.repository}{tag}{digest}"

    @property
    def is_ours(self) -> bool:
        return self.repository.startswith(OUR_PREFIX)

    def augmented(self, platform: str | None = None) -> str:
        """What a name cannot hold (a digest, a port, a platform) goes into a hash in the tag."""
        path = self.repository
        if not _REST.fullmatch(path) or len(path) > _MAX_PATH:
            host, slash, rest = path.partition("/")
            host = "-".join(re.findall(r"[a-z0-9]+", host.lower())) or "host"
            path = f"{host}{slash}{rest}"[:_MAX_PATH].rstrip("/._-")
        if path == self.repository and not self.digest and not platform:
            return f"{OUR_PREFIX}{path}:{self.tag}"
        mark = hashlib.sha256(f"{self} {platform or ''}".encode()).hexdigest()[:_HASH_LENGTH]
        tag = (self.tag or "pinned")[: _MAX_TAG - _HASH_LENGTH - 1]
        return f"{OUR_PREFIX}{path}:{tag}-{mark}"
