"""The API server, with objects as plain JSON and errors as messages.

The official client brings the login, in all the ways that a kubeconfig can give one. Its models
are left aside: they take long to import, and refuse objects that a server of another version gives.
"""

import base64
import builtins
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Self
from urllib.parse import quote

import msgspec
from kubernetes import config
from kubernetes.client import ApiClient, ApiException, Configuration
from kubernetes.stream.ws_client import portforward_call
from urllib3 import Retry
from urllib3.exceptions import HTTPError

from meshsleuth.common.errors import UserError, root_cause
from meshsleuth.kubernetes.api.kinds import KINDS

type Object = dict[str, Any]

_CONNECT_TIMEOUT_S, _TIMEOUT_S = 10, 60
_KEPT_CONNECTIONS = 256
"""An attacher follows the log of each container on its node."""
_RETRIES = Retry(total=5, connect=1, read=1, other=1, allowed_methods=None, raise_on_status=False)
"""A busy server answers 429, and says when to ask again. Each of our requests may be repeated."""


class RefusedError(UserError):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.cause = status, message.rstrip(".")
        if status == 401:
            super().__init__("The cluster does not accept your login. Log in again.")
        else:
            super().__init__(f"The cluster refuses: {self.cause}.")


class UnreachableClusterError(UserError, OSError):
    pass


def group_of(kind: str) -> str:
    return KINDS[kind][0].rpartition("/")[0]


def path_of(kind: str, namespace: str | None, name: str | None = None) -> str:
    version, resource = KINDS[kind]
    place = f"/namespaces/{namespace}" if namespace else ""
    path = f"/{'apis' if '/' in version else 'api'}/{version}{place}/{resource}"
    return f"{path}/{quote(name, safe='')}" if name else path


def new_object(kind: str, namespace: str | None, name: str, **fields: Any) -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": KINDS[kind][0], "kind": kind, "metadata": metadata, **fields}


def identity_of(one: Object) -> tuple[str, str | None, str]:
    """Return the arguments by which `get` and `delete` find it."""
    return one["kind"], one["metadata"].get("namespace"), one["metadata"]["name"]


def decoded(secret: Object | None) -> dict[str, str]:
    data = (secret or {}).get("data") or {}
    return {name: base64.b64decode(value).decode() for name, value in data.items()}


class Cluster:
    def __init__(self, configuration: Configuration, context: str) -> None:
        configuration.retries = _RETRIES
        # Or a load balancer drops the stream of a quiet log, and we never hear of it.
        configuration.keep_alive = True
        configuration.connection_pool_maxsize = _KEPT_CONNECTIONS
        self._client = ApiClient(configuration)
        self.context = context
        self.server: str = configuration.host

    @classmethod
    def of_own_pod(cls) -> Self:
        config.load_incluster_config(client_configuration=(configuration := Configuration()))
        return cls(configuration, "")

    def get(self, kind: str, namespace: str | None, name: str) -> Object | None:
        with _unless_missing():
            return self.call("GET", path_of(kind, namespace, name))
        return None

    def list(self, kind: str, namespace: str | None, **selectors: str) -> builtins.list[Object]:
        items = self.call("GET", path_of(kind, namespace), **selectors)["items"]
        return [item | {"kind": kind} for item in items or ()]

    def apply(self, wanted: Object) -> None:
        path, media_type = path_of(*identity_of(wanted)), "application/apply-patch+yaml"
        self.call("PATCH", path, wanted, media_type, fieldManager="meshsleuth", force="true")

    def delete(self, kind: str, namespace: str | None, name: str) -> None:
        with _unless_missing():
            self.call("DELETE", path_of(kind, namespace, name))

    def call(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        media_type: str = "application/json",
        /,
        **query: object,
    ) -> Object:
        with self._open(method, path, body, media_type, _TIMEOUT_S, query) as response:
            return dict(msgspec.json.decode(response.data))

    @contextmanager
    def stream(self, path: str, timeout_s: int | None, /, **query: object) -> Iterator[Any]:
        """Give urllib3's response. `timeout_s` is the longest silence."""
        opening = self._open("GET", path, None, "application/json", timeout_s, query)
        with opening as response, closing(response):
            yield response

    def forward(self, namespace: str, pod: str, port: int) -> Any:
        path = f"{path_of('Pod', namespace, pod)}/portforward"
        url, headers = self._serialized("GET", path, {}, {"ports": port})
        try:
            return portforward_call(self._client.configuration, "GET", url, headers=headers)
        except ApiException as error:
            cause = str(error.reason).partition(" -+-+- ")[0]
            raise UserError(
                f"Cannot forward a port to {pod}: {cause}. "
                f"That needs the rights to get and create pods/portforward in {namespace}."
            ) from None

    def _serialized(
        self, method: str, path: str, headers: Object, query: Object
    ) -> tuple[str, Object]:
        """Return the URL, and the headers with the login."""
        _, url, headers, _, _ = self._client.param_serialize(
            method,
            path,
            query_params=[(name, value) for name, value in query.items() if value is not None],
            header_params=headers,
            auth_settings=["BearerToken"],
        )
        # The library leaves the line end on a token that it reads from a file.
        return url, {name: value.strip() for name, value in headers.items()}

    @contextmanager
    def _open(
        self,
        method: str,
        path: str,
        body: Object | None,
        media_type: str,
        timeout_s: int | None,
        query: Object,
    ) -> Iterator[Any]:
        url, headers = self._serialized(method, path, {"Content-Type": media_type}, query)
        try:
            timeouts: Any = (_CONNECT_TIMEOUT_S, timeout_s)
            response = self._client.call_api(method, url, headers, body, None, timeouts).response
            if response.status >= 300:
                raise RefusedError(response.status, _message_in(response.data))
            yield response
        except (HTTPError, ApiException, msgspec.DecodeError) as error:
            raise UnreachableClusterError(
                f"No cluster answers at {self.server} ({root_cause(error)}). "
                "Check that it runs, and that the context is the right one."
            ) from None


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        if error.status != 404:
            raise


def _message_in(body: bytes) -> str:
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        return str(msgspec.json.decode(body)["message"])
    return body[:200].decode(errors="replace").strip()
