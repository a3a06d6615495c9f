"""Registry credentials, from helpers that may fail.

The SDK runs every helper in the user's Docker config before a build, and gives up if one fails.
Most builds need none of them. If one is needed, the registry's refusal says so.
"""

import warnings
from typing import Any

from docker import APIClient
from docker.auth import AuthConfig
from docker.credentials import CredentialsNotFound, Store, StoreError

# It is missing, it exits with an error, or it prints something other than credentials.
_HELPER_ERRORS = (StoreError, ValueError, LookupError, TypeError)


def tolerate_failing_helpers(api: APIClient) -> None:
    api._auth_configs = _Config(api._auth_configs)  # type: ignore[attr-defined]


class _Config(AuthConfig):
    def _get_store_instance(self, name: str) -> Store:
        with warnings.catch_warnings(action="ignore"):
            return _Helper(name)


class _Helper(Store):
    def get(self, server: str | bytes) -> Any:
        try:
            return super().get(server)  # type: ignore[no-untyped-call]
        except _HELPER_ERRORS:
            raise CredentialsNotFound from None

    def list(self) -> Any:
        try:
            return dict(super().list())  # type: ignore[no-untyped-call]
        except _HELPER_ERRORS:
            return {}
