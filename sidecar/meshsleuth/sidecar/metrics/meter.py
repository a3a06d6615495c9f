"""Ask for the service's measurements, and turn them into metrics."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from meshsleuth.contracts.metrics.measurements import CpuLimit, Measurements
from meshsleuth.sidecar.java.jvms import Jvms
from meshsleuth.sidecar.procfs.rates import Rates

_MEASURE_TIMEOUT_S = 2.0
"""The traffic's samples wait for the measurements."""

type Measure = Callable[[], Awaitable[tuple[Measurements, list[int]] | None]]
"""Gives None while the reader is away, and may be cancelled. The caller owns the descriptors."""


class Meter:
    def __init__(self, measure: Measure, jvms: Jvms) -> None:
        self._measure = measure
        self._jvms = jvms
        self._cpu = Rates()
        self.cpu_limit: CpuLimit | None = None
        """As of the latest read."""

    async def read(self) -> dict[str, float]:
        await self._jvms.exchange()
        answer = self.cpu_limit = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_MEASURE_TIMEOUT_S):
                answer = await self._measure()
        if answer is None:
            # A mean over the gap would pass for the rate of one second.
            self._cpu = Rates()
            self._jvms.skip_measurements()
            return {}
        measured, descriptors = answer
        self.cpu_limit = measured.cpu_limit
        metrics = measured.levels | self._jvms.take_measurements(measured, descriptors)
        if cores := list(self._cpu.per_second(measured.cpu_s, measured.at_s).values()):
            metrics["cpu_cores"] = cores[0]
        return metrics
