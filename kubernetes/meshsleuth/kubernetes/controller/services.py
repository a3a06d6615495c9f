"""Say which workload and which pods are behind each Service. No I/O."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from ipaddress import ip_address, ip_network

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.fleet.directory import VirtualService
from meshsleuth.kubernetes.api.cluster import Object
from meshsleuth.kubernetes.api.pods import name_of, service_of

_OWNER_LABEL = "kubernetes.io/service-name"
_WIDEST_RANGE = 12


def virtual_services(
    services: Iterable[Object],
    slices: Iterable[Object],
    pods: Mapping[str, Object],
    workloads: Collection[Object],
) -> list[VirtualService]:
    """`pods` are by their uid."""
    by_service = defaultdict(list)
    for one in slices:
        if one["addressType"] != "FQDN":
            by_service[(one["metadata"].get("labels") or {}).get(_OWNER_LABEL)].append(one)
    return [
        _virtual(service, by_service[name_of(service)], pods, workloads)
        for service in services
        if service["spec"].get("type") != "ExternalName"
    ]


def service_networks(addresses: Iterable[str]) -> list[str]:
    """Return the smallest IPv4 network with all these Services' addresses.

    Reading the real range takes a right in the whole cluster. But the API server has the range's
    first address and the others are drawn at random, so a few of them span most of it.
    """
    found = [ip_address(one) for one in addresses if re.fullmatch(r"[\d.]+", one)]
    if not found:
        return []
    length = 32 - (int(min(found, key=int)) ^ int(max(found, key=int))).bit_length()
    # Wider than any one range, so they are of several.
    return [str(ip_network((found[0], length), strict=False))] if length >= _WIDEST_RANGE else []


def _virtual(
    service: Object,
    slices: Sequence[Object],
    pods: Mapping[str, Object],
    workloads: Collection[Object],
) -> VirtualService:
    name, spec = name_of(service), service["spec"]
    endpoints = [endpoint for one in slices for endpoint in one.get("endpoints") or ()]
    # With none that is ready, a node goes on using those that are shutting down but still serve.
    usable = "ready" if any(_is(endpoint, "ready") for endpoint in endpoints) else "serving"
    ports = [port for port in spec.get("ports") or () if port.get("protocol", "TCP") == "TCP"]
    backends = {port["port"]: _backends(slices, port.get("name", ""), usable) for port in ports}
    uids = (endpoint.get("targetRef", {}).get("uid") for endpoint in endpoints)
    selected = [] if endpoints else _selected_by(spec.get("selector"), workloads)
    behind = {service_of(pods[uid]) for uid in uids if uid in pods} | set(map(name_of, selected))
    if not any(_is(endpoint, usable) for endpoint in endpoints):
        outage = f"its Service {name} has no endpoint: {_cause(spec, endpoints, selected)}"
    elif ports and not any(backends.values()):
        outage = f"its Service {name} has no endpoint: no pod has a port by its targetPort's name"
    else:
        outage = None
    return VirtualService(
        name,
        behind.pop() if len(behind) == 1 else name,
        [address for address in spec.get("clusterIPs") or () if address != "None"],
        backends,
        sorted(one["addresses"][0] for one in endpoints if not _is(one, usable)),
        outage,
    )


def _is(endpoint: Object, condition: str) -> bool:
    conditions = endpoint.get("conditions") or {}
    return bool(conditions.get(condition, conditions.get("ready", True)))


def _backends(slices: Iterable[Object], port_name: str, usable: str) -> list[str]:
    return sorted(
        str(Address(endpoint["addresses"][0], port["port"]))
        for one in slices
        for port in one.get("ports") or ()
        if port.get("name", "") == port_name and port.get("port")
        for endpoint in one.get("endpoints") or ()
        if _is(endpoint, usable)
    )


def _selected_by(selector: Mapping[str, str] | None, workloads: Iterable[Object]) -> list[Object]:
    def labels_of(workload: Object) -> Mapping[str, str]:
        return workload["spec"]["template"]["metadata"].get("labels") or {}

    return [one for one in workloads if selector and selector.items() <= labels_of(one).items()]


def _cause(spec: Object, endpoints: Sequence[Object], selected: Sequence[Object]) -> str:
    if endpoints:
        return "no pod is ready"
    if not spec.get("selector"):
        return "it has no selector, and none was given to it"
    if not selected:
        return "its selector matches no pod"
    if all(workload["spec"].get("replicas") == 0 for workload in selected):
        return "it is scaled to 0"
    return "no pod has started"
