"""A sidecar's core with no sockets, on a clock that the caller moves."""

from collections import Counter

from meshsleuth.common.addresses import Address
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.faults.active_rules import Faults
from meshsleuth.sidecar.linking.linker import Linker
from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.otlp.export_reader import ExportReader
from meshsleuth.sidecar.policies import Policies
from meshsleuth.sidecar.recording.outbox import Outbox
from meshsleuth.sidecar.recording.recorder import Recorder
from meshsleuth.sidecar.recording.traffic_counts import TrafficCounts


def monitor_for(service, outbox, clock, linker=None):
    recorder = Recorder(outbox, TrafficCounts(service, "boot", 0))
    parts = (
        Policies(),
        linker or Linker(),
        recorder,
        ExportReader(print, print),
        Faults(None, Counter(), lambda: None),
    )
    return Monitor(service, *parts, clock)


def replay(spans):
    """Take one service's (id, inbound, path, start, end) in time order, with no ids or headers.

    Return the parent that each outbound call was given.
    """
    starts = [(span[3], 1, span) for span in spans]
    ends = [(max(span[4], span[3] + 1e-9), 0, span) for span in spans]
    now = 0.0
    monitor = monitor_for("app", Outbox("boot"), lambda: now)
    calls, names, parents = {}, {}, {}
    for time_s, begins, (name, inbound, path, _, _) in sorted(starts + ends):
        now = time_s
        if begins:
            route = Route(inbound, "app" if inbound else "other", Address("other", 80))
            call = calls[name] = monitor.begin_request(route, "GET", path, {})[0]
            names[call] = name
            if not inbound:
                parents[name] = names.get(call.parent)
        else:
            calls[name].status = 200
            monitor.answered(calls[name])
    return parents
