"""Work out an attachment's objects from the user's flags and from what an earlier one has left."""

import base64
import hashlib
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from meshsleuth.common.addresses import is_loopback
from meshsleuth.common.api_token import given_token
from meshsleuth.common.errors import UserError
from meshsleuth.common.files.text_files import read_bytes
from meshsleuth.contracts.redis import store
from meshsleuth.contracts.redis.errors import public_url
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api.cluster import Object, new_object
from meshsleuth.kubernetes.objects.manifests import manifests
from meshsleuth.kubernetes.objects.values import (
    CLAIMED_VOLUME,
    EMPTY_VOLUME,
    Condition,
    Values,
    own_redis_url,
)
from meshsleuth.platforms.assignment import Assignment
from meshsleuth.platforms.config_copy import ConfigCopy
from meshsleuth.platforms.engine.image import IMAGE_VARIABLE, image_name
from meshsleuth.platforms.flags import Flags

MAX_CONFIG_BYTES = 700_000
"""A ConfigMap holds a mebibyte, and the files are in Base64."""
_MAX_CERTIFICATES_BYTES = 100_000


@dataclass(frozen=True)
class Credentials:
    token: str
    password: str
    outside_redis: str | None

    @classmethod
    def over(cls, stored: Mapping[str, str], own: str, given_redis: str | None) -> Self:
        password = stored.get(names.PASSWORD_KEY) or secrets.token_urlsafe(32)
        url = _for_the_cluster(given_redis) if given_redis else stored.get(names.REDIS_KEY)
        return cls(
            given_token() or stored.get(names.TOKEN_KEY) or secrets.token_urlsafe(32),
            password,
            None if url == own_redis_url(own, password) else url,
        )


@dataclass(frozen=True)
class Settings:
    watched: str
    own: str
    credentials: Credentials = Credentials("", "", None)
    flags: Flags = Flags()  # noqa: RUF009
    assignment: Assignment | None = None
    config: ConfigCopy = ConfigCopy()  # noqa: RUF009
    has_claim: bool = True
    pull_secret: Object | None = None
    """The Secret that ours is a copy of."""

    def objects(self) -> list[Object]:
        has_own_redis = self.credentials.outside_redis is None
        holds: dict[Condition, bool] = {
            "always": True,
            "secret": True,
            "own_redis": has_own_redis,
            "claim": has_own_redis and self.has_claim,
            "expose": self.flags.expose,
        }
        first, *rest = (one.content for one in manifests(self.values()) if holds[one.condition])
        return [first, *self._pull_secrets(), *rest]

    def possible_objects(self) -> list[Object]:
        """Return all that any attachment of this namespace may have."""
        everything = replace(self, pull_secret={"type": "", "data": {}})
        return [*(one.content for one in manifests(self.values())), *everything._pull_secrets()]

    def values(self) -> Values:
        login, image = self.credentials, image_name()
        redis = {names.REDIS_KEY: login.outside_redis or own_redis_url(self.own, login.password)}
        redis[names.PASSWORD_KEY] = login.password
        telemetry = {name: value for name, value in os.environ.items() if name.startswith("OTEL_")}
        secret = redis | {names.TOKEN_KEY: login.token} | telemetry
        pull_secrets = [{"name": names.PULL_SECRET}] if self.pull_secret else []
        return Values(
            self.watched,
            self.own,
            image,
            # The name of an image that we built must never be looked up in a public registry.
            "IfNotPresent" if os.environ.get(IMAGE_VARIABLE) else "Never",
            pull_secrets,
            self.flags.workers,
            CLAIMED_VOLUME if self.has_claim else EMPTY_VOLUME,
            {name: base64.b64encode(value.encode()).decode() for name, value in secret.items()},
            self._config_data(),
            _fingerprint(image, pull_secrets, redis),
            _fingerprint(image, pull_secrets, secret),
        )

    def _config_data(self) -> dict[str, str]:
        if (size := sum(map(len, self.config.files.values()))) > MAX_CONFIG_BYTES:
            raise UserError(
                f"The configuration and the files that it names have {size:,} bytes, and a cluster "
                f"takes {MAX_CONFIG_BYTES:,}. Leave out what the checks do not need."
            )
        parts = {
            names.ASSIGNMENT_KEY: self.assignment,
            names.FILES_KEY: self.config.files,
            names.FLAGS_KEY: self.flags,
        }
        return {key: msgspec.json.encode(part).decode() for key, part in parts.items()}

    def _pull_secrets(self) -> list[Object]:
        if not (given := self.pull_secret):
            return []
        copy = new_object(
            "Secret", self.own, names.PULL_SECRET, type=given["type"], data=given["data"]
        )
        copy["metadata"]["labels"] = {names.WATCHES: self.watched}
        return [copy]


def _fingerprint(image: str, pull_secrets: object, secret: Mapping[str, str]) -> str:
    """Our random password is among its parts, so it gives away no weaker one."""
    parts = msgspec.json.encode([image, pull_secrets, sorted(secret.items())])
    return hashlib.sha256(parts).hexdigest()[:16]


def _for_the_cluster(url: str) -> str:
    """Our pods see neither this machine's loopback nor its files."""
    store.connect(url)  # It only reads the URL.
    parts = urlsplit(url)
    if parts.scheme == "unix" or is_loopback(parts.hostname or "localhost"):
        raise UserError(
            f"--redis or {names.REDIS_KEY}: {public_url(url)} is on this machine, which pods "
            "cannot reach. Give an address that they can, or none to have our own Redis."
        )
    options = dict(parse_qsl(parts.query))
    if "ssl_certfile" in options or "ssl_keyfile" in options:
        raise UserError(
            "--redis: in a cluster, a client's certificate cannot be used. Use a password."
        )
    if file := options.pop("ssl_ca_certs", None):
        certificates = read_bytes(Path(file), _MAX_CERTIFICATES_BYTES)
        options["ssl_ca_data"] = certificates.decode("ascii", errors="ignore")
    return parts._replace(query=urlencode(options)).geturl()
