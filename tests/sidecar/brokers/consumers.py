"""The sidecar of a service that calls a broker named `other`, and ways to read its records."""

import time
from collections import Counter

from tests.sidecar.engines import RunningEngine
from tests.support.harness import eventually

SECRET = "hunter2"
"""Tests put it in each key, value, body and password."""


class ConsumerSidecar(RunningEngine):
    def __init__(self):
        super().__init__()
        self._published, self._consumed = Counter(), Counter()

    def exit_to(self, upstream):
        return self.port_to(upstream, inbound=False, peer=None)

    def break_broker(self, kind, operation, **parameters):
        self.inject(kind, operation, "other", **parameters)

    def named(self, operation):
        return [call for call in self.calls if call.operation == operation]

    def recorded(self, operation, count=1):
        """Wait for this many calls, and return them. There must be no more."""
        eventually(lambda: len(self.named(operation)) >= count, 20)
        found = self.named(operation)
        assert len(found) == count, found
        return found

    def end_quiet_works(self, after_s=2):
        """Do what the sidecar would if this much time passed with no traffic."""

        def end():
            for work in self.monitor.works.over(time.monotonic() + after_s):
                self.monitor.end_work(work)

        self.call(end)

    def wait_until_idle(self):
        eventually(lambda: not self.handlers(), 20)

    @property
    def failures(self):
        return [(call.operation, call.error_code) for call in self.calls if call.phase]

    def children_of(self, work):
        return [call.operation for call in self.calls if call.parent == work.id]

    def counts(self, queue):
        """Return how many messages were published to it so far, and how many consumed."""
        for name, counts in self.call(self.monitor.queues.take).get("other", {}).items():
            self._published[name] += counts[0]
            self._consumed[name] += counts[1]
        return self._published[queue], self._consumed[queue]

    def __exit__(self, *details):
        super().__exit__(*details)
        assert SECRET not in repr(self.calls)
        assert not self.monitor.unparsed_connections
