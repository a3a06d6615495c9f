"""A sidecar's nftables table, and the sets in it that follow the stack. See `ruleset`."""

import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Network
from itertools import product

from meshsleuth.common.addresses import Address
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.fleet.directory import Directory
from meshsleuth.sidecar.interception import handover, ruleset
from meshsleuth.sidecar.interception.firewalls import filtered_hooks
from meshsleuth.sidecar.interception.kernel.nftables import Nftables, NftablesError
from meshsleuth.sidecar.interception.ruleset import TABLE, VERSIONS, Features

MAX_CLIENTS = 4096
"""Addresses that have a mark at one time. A mark is needed only while a connection opens."""
_REMEMBERED = 8192
"""Parsed addresses. Each change to the directory would otherwise parse them all again."""
_FIRST_MARK = 0x6D730000
"""Far from the small numbers by which a container may route its own packets."""
_OWN_FIREWALL = (
    "it has firewall rules of its own, which would see our port in place of the real one"
)
_BEST_FIRST = [
    Features(inbound, changes_packets, finds_listeners)
    for inbound, changes_packets, finds_listeners in product((True, False), repeat=3)
    if inbound or not finds_listeners
]


class Redirects:
    def __init__(self, inbound_port: int, outbound_port: int, *, in_pod: bool = False) -> None:
        self.inbound_left_alone: str | None = None
        """The reason, if connections to the service go past us."""
        self.takes_outbound = True
        self._elements: dict[str, set[str]] = defaultdict(set)
        self._networks: Collection[IPv4Network] = ()
        self._in_pod = in_pod
        self._directory: Directory | None = None
        self._listening: set[str] = set()
        self._backends: set[str] = set()
        """The addresses and ports that a Service leads to."""
        self._knows_members = not in_pod
        """A pod's own network holds neither the Services nor the pods of other nodes."""
        self._service_networks: list[str] = []
        self._near: set[str] = set()
        self._marks: dict[str, int] = {}
        try:
            self._nftables = Nftables()
            if TABLE not in self._nftables.run("list tables"):
                handover.forget_earlier_sidecars()
            self.features = self._install(inbound_port, outbound_port)
        except NftablesError as error:
            raise UserError(
                f"Cannot redirect traffic with nftables: {error}. A sidecar needs Linux 5.12 or "
                "later with the modules nft_chain_nat, nft_ct, nft_redir and nft_reject_inet, and "
                "the NET_ADMIN capability."
            ) from None

    def _install(self, inbound_port: int, outbound_port: int) -> Features:
        refusal = NftablesError()
        for features in _BEST_FIRST:
            if not (features.inbound or self.inbound_left_alone):
                self.inbound_left_alone = (
                    f"the kernel refuses the source NAT that shows the service its real clients "
                    f"({refusal}). It needs the module nft_nat"
                )
            # Until we know the container's networks, every address may be on one of them.
            everywhere = f"add element {TABLE} near4 {{ 0.0.0.0/0 }}"
            try:
                table = ruleset.table(inbound_port, outbound_port, features)
                self._nftables.run(f"{table}\n{everywhere}")
            except NftablesError as error:
                refusal = error
            else:
                return features
        raise refusal

    def set_networks(self, networks: Collection[IPv4Network]) -> None:
        """Give the container's own networks, on which a closed port must still refuse."""
        self._networks, near = networks, {*map(str, networks), *self._service_networks}
        if networks and near != self._near and self._knows_members:
            listed = ", ".join(near)
            self._nftables.run(f"flush set {TABLE} near4\nadd element {TABLE} near4 {{ {listed} }}")
            self._near = near

    def set_listening(self, endpoints: Iterable[Address]) -> None:
        if self.features.inbound:
            self._listening = set(map(str, endpoints))
            self._fill(_by_version("listening", self._listening) | self._forwarded())

    def _forwarded(self) -> dict[str, set[str]]:
        served = self._listening & self._backends
        return {"forwarded": {str(Address.parse(endpoint).port) for endpoint in served}}

    def forget_answers(self) -> None:
        """For when a port of the service that accepted a moment ago has closed."""
        self._nftables.run("\n".join(f"flush set {TABLE} answered{v}" for v in VERSIONS))

    def follow(self, directory: Directory) -> None:
        if directory is self._directory:  # Most changes to the roster are of a heartbeat.
            return
        wanted = _by_version("open", known_open_endpoints(directory))
        wanted["outsiders4"] = _only_ipv4(directory.outsiders)
        if self._in_pod:
            pods = (address for pod in directory.containers for address in pod.addresses)
            services = (address for one in directory.virtual_services for address in one.addresses)
            wanted["members4"] = _only_ipv4((*pods, *services))
            lists = (one.backends.values() for one in directory.virtual_services)
            self._backends = {one for by_port in lists for backends in by_port for one in backends}
            wanted |= self._forwarded()
        self._fill(wanted)
        self._service_networks = directory.service_networks
        self._knows_members |= bool(directory.containers)
        self.set_networks(self._networks)
        self._directory = directory

    def _fill(self, wanted: dict[str, set[str]]) -> None:
        commands = [
            f"{verb} element {TABLE} {name} {{ {', '.join(changed)} }}"
            for name, new in wanted.items()
            for verb, changed in (
                ("delete", self._elements[name] - new),
                ("add", new - self._elements[name]),
            )
            if changed
        ]
        if commands:
            self._nftables.run("\n".join(commands))
            self._elements |= wanted

    def mark_for(self, client: str) -> int | None:
        """Return the `SO_MARK` that makes a connection to the service come from this address."""
        if mark := self._marks.pop(client, None):
            self._marks[client] = mark
            return mark
        mark, commands, oldest = _FIRST_MARK + len(self._marks), "", None
        if len(self._marks) >= MAX_CLIENTS:
            oldest, mark = next(iter(self._marks.items()))
            commands = _client_elements("delete", oldest, mark)
        commands += _client_elements("add", client, mark)
        with suppress(NftablesError):
            self._nftables.run(commands)
            self._marks.pop(oldest or "", None)
            self._marks[client] = mark
        return self._marks.get(client)

    def yield_to_firewall(self) -> bool:
        """Leave alone what the container's own filter rules decide. Say whether that is news."""
        hooks = filtered_hooks(self._nftables) if self.takes_outbound else ()
        if "output" in hooks:
            self.release(inbound=True, outbound=True)
            self.takes_outbound = False
            self.inbound_left_alone = f"{_OWN_FIREWALL}. Its outbound traffic is left alone too"
        elif hooks and not self.inbound_left_alone:
            self.release(inbound=True)
            self.inbound_left_alone = _OWN_FIREWALL
        else:
            return False
        return True

    def release(self, *, inbound: bool = False, outbound: bool = False) -> None:
        """Send new connections direct. The chains stay, since open connections need their NAT."""
        chains = ruleset.INBOUND_CHAINS * (inbound and self.features.inbound)
        if chains := chains + ruleset.OUTBOUND_CHAINS * outbound:
            self._nftables.run("\n".join(f"flush chain {TABLE} {chain}" for chain in chains))

    def close(self) -> None:
        self._nftables.close()


def known_open_endpoints(directory: Directory) -> set[str]:
    running = (c for c in directory.containers if c.state == "running")
    found = {endpoint for container in running for endpoint in container.endpoints}
    # A pod with no readiness probe is a Service's backend before it listens.
    return found | {
        str(Address(address, port))
        for virtual in directory.virtual_services
        for port, backends in virtual.backends.items()
        for address in virtual.addresses
        if (behind := _in_family_of(address, backends)) and found.issuperset(behind)
    }


def _in_family_of(address: str, endpoints: Iterable[str]) -> list[str]:
    """A dual-stack Service leads each family to its own, and a pod may listen in only one."""
    version = 4 if _is_ipv4(address) else 6
    return [endpoint for endpoint in endpoints if _element_of(endpoint)[0] == version]


def _only_ipv4(addresses: Iterable[str]) -> set[str]:
    return {address for address in addresses if _is_ipv4(address)}


@lru_cache(maxsize=_REMEMBERED)
def _is_ipv4(address: str) -> bool:
    return ipaddress.ip_address(address).version == 4


def _by_version(name: str, endpoints: Iterable[str]) -> dict[str, set[str]]:
    elements: dict[str, set[str]] = {f"{name}{version}": set() for version in VERSIONS}
    for version, element in map(_element_of, endpoints):
        elements[f"{name}{version}"].add(element)
    return elements


@lru_cache(maxsize=_REMEMBERED)
def _element_of(endpoint: str) -> tuple[int, str]:
    host, port = Address.parse(endpoint)
    address = ipaddress.ip_address(host)
    return address.version, f"{ipaddress.ip_address(address.packed)} . {port}"


def _client_elements(verb: str, client: str, mark: int) -> str:
    version = ipaddress.ip_address(client).version
    return (
        f"{verb} element {TABLE} clients{version} {{ {mark} : {client} }}\n"
        f"{verb} element {TABLE} marked{version} {{ {client} . {mark} }}\n"
    )
