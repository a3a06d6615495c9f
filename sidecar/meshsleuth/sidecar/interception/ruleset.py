"""The text of a sidecar's nftables table.

A redirect makes every connect succeed, which would fool a loop that waits for a port, or a client
that tries IPv6 before IPv4. So only ports that are known to be open are redirected. The kernels of
Docker Desktop lack `socket` and `fib`, so that knowledge lives in sets, which the sidecar fills.

A SYN to any other port goes direct, as a probe. A refusal reaches the client as it is. If the port
accepts, it is noted and that handshake is undone, so that the client's next SYN is redirected.
Without this, a pool that connects the moment its server listens would stay out of sight for good.

To undo a handshake, we flip a bit in the acknowledgement number of the server's answer. The client
resets that answer, and Linux repeats its SYN within milliseconds. The reset carries the wrong
number, so we flip that bit back, and the server forgets its half-open end. Where the kernel lets
us change no packet, we reset the server's end ourselves, and the client's next SYN takes a second.

Inbound, most kernels can say whether a port is open, and then no handshake needs to be undone.
That matters behind a Kubernetes Service: the node drops an answer with a flipped bit, and the
client waits a second.

IPv4 hosts outside the stack are redirected without a probe, so that a failed call is recorded.
"""

from typing import Final, NamedTuple

from meshsleuth.contracts.fleet.directory import OWN_GROUP

TABLE: Final = "inet meshsleuth"
VERSIONS: Final = (4, 6)
INBOUND_CHAINS: Final = ("inbound", "inbound_answers", "port_forwards")
OUTBOUND_CHAINS: Final = ("outbound", "outbound_probes")
"""Once these are flushed, new connections go direct."""
OTLP_PORTS: Final = {4317, 4318}
"""Where an OpenTelemetry SDK sends by default. Python and nftables write a set alike."""

# Anything else belongs to a connection that is older than the table, and must stay as it is.
_SYN = "tcp flags & (syn | ack) == syn"
_SYN_ACK = "tcp flags & (syn | ack) == syn | ack"
_BARE_RESET = "tcp flags & (rst | ack) == rst"
_OURS = f"meta skgid {OWN_GROUP}"
# Both ends may undo one handshake, and their bits must not cancel each other.
_INBOUND_BIT, _OUTBOUND_BIT = 2**30, 2**29
_BEFORE_DOCKERS_DNS = -101
_IN_THE_STACK = ["@near4", "@members4"]
"""The container's own networks, and in a cluster the namespace's pods and Services."""


class Features(NamedTuple):
    """The parts of the table that a kernel may refuse."""

    inbound: bool
    """It needs source NAT, so that the service sees its real client."""
    changes_packets: bool
    """Newer kernels forbid that in a user namespace, and so to a rootless engine."""
    finds_listeners: bool
    """With `socket` and `fib`."""


def table(inbound_port: int, outbound_port: int, features: Features) -> str:
    parts = [_outbound(outbound_port, features.changes_packets)]
    if features.inbound:
        parts.append(_inbound(inbound_port, features))
    # With `flags owner`, the kernel removes the table when our process ends, in whatever way.
    return f"table {TABLE} {{\nflags owner\n{''.join(parts)}}}"


def _outbound(port: int, changes_packets: bool) -> str:
    sets = """
        set near4 { type ipv4_addr; flags interval; auto-merge; }
        set outsiders4 { type ipv4_addr; }
        set members4 { type ipv4_addr; }"""
    probe = note = resets = ""
    for version in VERSIONS:
        ip = _protocol(version)
        going, coming = f"{ip} daddr . tcp dport", f"{ip} saddr . tcp sport"
        sent, answered = f"{going} . tcp sport", f"{coming} . tcp dport"
        sets += _endpoints("open", version) + _endpoints("accepted", version, timeout_s=3)
        sets += _connections("probes", version) + _connections("undoing_out", version)
        places = _IN_THE_STACK if version == 4 else [""]
        probe += f"\n{_OURS} delete @probes{version} {{ {sent} }} return"
        for place in places:
            unsure = place and f"ip daddr {place} ip daddr != @outsiders4"
            # An untracked packet is not redirected, and leaves no entry that would bind the next.
            probe += f"""
                {unsure} {going} != @open{version} {going} != @accepted{version} \
                update @probes{version} {{ {sent} }} notrack"""
            note += f"""
                {place and f"ip saddr {place}"} update @accepted{version} {{ {coming} }}"""
        undo = "reject with tcp reset"
        if changes_packets:
            undo = f"update @undoing_out{version} {{ {answered} }} {_flip('ackseq', _OUTBOUND_BIT)}"
            resets += _restore(f"undoing_out{version}", sent, _OUTBOUND_BIT)
        note += f"\n{answered} @probes{version} {undo}"
    # A link-local address needs its interface, which a redirect does not tell us.
    return f"""{sets}
        chain outbound {{
            type nat hook output priority {_BEFORE_DOCKERS_DNS};
            {_OURS} return
            ip6 daddr fe80::/10 return
            {_SYN} oifname != "lo" redirect to :{port}
            {_SYN} ip daddr 127.0.0.1 tcp dport {OTLP_PORTS} redirect to :{port}
        }}
        chain probe {{
            ip6 daddr fe80::/10 return
            {probe}
        }}
        chain outbound_probes {{
            type filter hook output priority raw;
            {_SYN} oifname != "lo" jump probe
        }}
        chain note_outbound {{ {note}
        }}
        chain outbound_answers {{
            type filter hook prerouting priority raw;
            {_SYN_ACK} iifname != "lo" jump note_outbound
        }}
        chain outbound_resets {{
            type filter hook output priority raw; {resets}
        }}
        """


def _inbound(port: int, features: Features) -> str:
    """An inbound probe is tracked, so that the container's own NAT rules still apply to it."""
    sets = redirects = real_client = stale = note = resets = ""
    for version in VERSIONS:
        ip = _protocol(version)
        asked, answering = f"{ip} daddr . tcp dport", f"{ip} saddr . tcp sport"
        sets += _endpoints("listening", version) + _endpoints("answered", version, timeout_s=3)
        sets += _connections("undone", version) + _connections("undoing_in", version)
        sets += f"\nmap clients{version} {{ type mark : ipv{version}_addr; }}"
        sets += f"\nset marked{version} {{ type ipv{version}_addr . mark; }}"
        for known in ("listening", "answered"):
            redirects += f"\n{asked} @{known}{version} redirect to :{port}"
        real_client += f"""
            oifname "lo" meta nfproto ipv{version} snat {ip} to meta mark map @clients{version}"""
        # For 10 s after the service has reset a connection, the kernel gives a new one from the
        # same port the old one's NAT, and so its client. We refuse that, and try another port.
        stale += f"""
            meta nfproto ipv{version} ct reply {ip} daddr . meta mark != @marked{version} \
            reject with tcp reset"""
        if features.changes_packets:
            client = f"{ip} daddr . tcp dport . tcp sport"
            # Only once, since a client whose reset is lost would otherwise never get through.
            note += f"""
                {client} != @undone{version} update @undone{version} {{ {client} }} \
                update @undoing_in{version} {{ {client} }} \
                update @answered{version} {{ {answering} }} {_flip("ackseq", _INBOUND_BIT)}"""
            resets += _restore(f"undoing_in{version}", f"{answering} . tcp dport", _INBOUND_BIT)
    if features.finds_listeners:
        redirects += f"""
            ip6 daddr fe80::/10 return
            {_SYN} iifname != "lo" fib daddr . iif type local socket transparent 0 \
            redirect to :{port}"""
    return f"""{sets}
        set forwarded {{ type inet_service; }}
        chain port_forwards {{
            type nat hook output priority {_BEFORE_DOCKERS_DNS};
            {_SYN} meta skuid 0 ip daddr 127.0.0.1 tcp dport @forwarded redirect to :{port}
        }}
        chain redirect_known {{ {redirects}
        }}
        chain inbound {{
            type nat hook prerouting priority {_BEFORE_DOCKERS_DNS};
            {_SYN} jump redirect_known
        }}
        chain real_client {{
            type nat hook postrouting priority srcnat - 1; {real_client}
        }}
        chain stale_client {{ {stale}
        }}
        chain used_ports {{
            type filter hook output priority filter;
            {_SYN} {_OURS} meta mark != 0 ct state established jump stale_client
        }}
        chain note_inbound {{
            ip6 saddr fe80::/10 return
            {note}
        }}
        chain inbound_answers {{
            type filter hook output priority filter;
            {_SYN_ACK} oifname != "lo" ct state established ct status & (snat | dnat) == 0 \
            jump note_inbound
        }}
        chain inbound_resets {{
            type filter hook prerouting priority raw;
            {_SYN} iifname != "lo" tcp dport {port} reject with tcp reset {resets}
        }}
        """


def _protocol(version: int) -> str:
    return "ip" if version == 4 else "ip6"


def _endpoints(name: str, version: int, timeout_s: int | None = None) -> str:
    """Declare a set of addresses with their ports. One with a timeout is filled by the rules."""
    expiry = f"flags dynamic, timeout; size 65535; timeout {timeout_s}s;" if timeout_s else ""
    return f"\nset {name}{version} {{ type ipv{version}_addr . inet_service; {expiry} }}"


def _connections(name: str, version: int) -> str:
    """Declare a set of handshakes, each as the other end's address and port, and our port."""
    return f"""
        set {name}{version} {{ type ipv{version}_addr . inet_service . inet_service; \
        flags dynamic, timeout; size 65535; timeout 5s; }}"""


def _flip(field: str, bit: int) -> str:
    return f"tcp {field} set tcp {field} xor {bit}"


def _restore(name: str, connection: str, bit: int) -> str:
    return f"""
        {_BARE_RESET} {connection} @{name} delete @{name} {{ {connection} }} \
        {_flip("sequence", bit)}"""
