"""Choose the port on loopback at which a project's API is published."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from docker import APIClient
from docker.errors import APIError

from meshsleuth.common.addresses import Address, is_free
from meshsleuth.common.errors import UserError
from meshsleuth.compose import project as names
from meshsleuth.compose.control_plane.container_specs import API_HOST

# Linux says that the port is "already allocated" or "already in use", and Windows the other.
_ENGINES_WORDS = ("port is already allocated", "address already in use", "ports are not available")


class ApiPorts:
    def __init__(self, api: APIClient, project: str, chosen: int) -> None:
        """Refuse a `chosen` port at once if it is taken. With 0, any free one will do."""
        self._api = api
        self._project = project
        self._chosen = chosen
        self._owners: dict[int | None, str] = {}
        self._own: int | None = None
        self._in_own_use = False
        self._read_claims()
        if chosen and not self._is_free(chosen):
            raise self.refusal()

    def _read_claims(self) -> None:
        self._owners.clear()
        for container in self._api.containers(all=True, filters={"label": names.URL}):
            port = urlsplit(container["Labels"][names.URL]).port
            if (owner := container["Labels"][names.PROJECT]) != self._project:
                self._owners[port] = owner
            elif not self._in_own_use:
                self._own, self._in_own_use = port, container["State"] in ("running", "paused")

    def __iter__(self) -> Iterator[int]:
        """The ports to try, best first. A project keeps its address if it can."""
        if self._chosen:
            return iter([self._chosen])
        self._read_claims()  # An image may have been built since, which takes minutes.
        return filter(self._is_free, sorted(names.API_PORTS, key=lambda port: port != self._own))

    def best(self) -> int:
        for port in self:
            return port
        raise self.refusal()

    def refusal(self) -> UserError:
        if not self._chosen:
            return UserError(
                f"Ports {names.API_PORTS[0]} to {names.API_PORTS[-1]} on loopback are all in use. "
                "Free one, or choose another with --port."
            )
        owner = self._owners.get(self._chosen)
        cause = f"belongs to the project {owner}" if owner else "is in use, or is reserved"
        return UserError(
            f"--port: {API_HOST}:{self._chosen} {cause}. "
            "Choose another port, or pass --port 0 for any free one."
        )

    def _is_free(self, port: int) -> bool:
        if port == self._own and self._in_own_use:
            return True
        return port not in self._owners and is_free(Address(API_HOST, port))


def is_port_refusal(error: APIError) -> bool:
    return any(words in str(error.explanation).lower() for words in _ENGINES_WORDS)
