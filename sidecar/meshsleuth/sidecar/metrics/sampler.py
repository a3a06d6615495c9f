"""Send a sample of the service each second."""

import asyncio
import time
from collections.abc import Callable

from meshsleuth.contracts.metrics.names import OwnMetrics
from meshsleuth.sidecar.metrics.meter import Meter
from meshsleuth.sidecar.metrics.saturation import SaturationGauge
from meshsleuth.sidecar.recording.outbox import Outbox
from meshsleuth.sidecar.recording.traffic_counts import TrafficCounts
from meshsleuth.sidecar.supervision import Threads

_SCRAPE_TIMEOUT_S = 10.0


class Sampler:
    def __init__(
        self,
        service: str,
        instance: Callable[[], str],
        outbox: Outbox,
        clock_offset_s: Callable[[], float],
        on_sampled: Callable[[], None],
    ) -> None:
        self._service = service
        self._instance = instance
        self._outbox = outbox
        self._clock_offset_s = clock_offset_s
        self._on_sampled = on_sampled
        self._scraping = Threads("the scraper", size=1, timeout_s=_SCRAPE_TIMEOUT_S)

    async def sample(
        self,
        traffic: TrafficCounts,
        meter: Meter | None,
        gauge: SaturationGauge,
        refused: Callable[[], int],
    ) -> None:
        while True:
            await self.next_second()
            resources: dict[str, float] = {}
            samples = list(traffic.take_samples(time.monotonic(), resources, refused()))
            own = next(sample for sample in samples if sample.service == self._service)
            own.instance = self._instance()
            try:
                if meter:
                    resources.update(await meter.read())
                own.saturation = gauge.read(meter.cpu_limit if meter else None)
            finally:
                # The traffic's figures do not depend on the meter.
                for sample in samples:
                    self._outbox.add(sample.service, sample)
                self._on_sampled()

    async def scrape(self, configured_url: Callable[[], str | None]) -> None:
        """Follow the configuration, which may change."""
        while True:
            if url := configured_url():
                await self._scrape_while(url, configured_url)
            await self.next_second()

    async def _scrape_while(self, url: str, configured_url: Callable[[], str | None]) -> None:
        from meshsleuth.sidecar.metrics.prometheus_scraper import Scraper

        scraper = Scraper(url)
        while configured_url() == url:
            await self.next_second()
            at_s = time.monotonic() - 0.5
            if metrics := await self._scraping.run(scraper.read):
                self.add_own(metrics, "prometheus", at_s)

    def add_own(self, metrics: OwnMetrics, source: str, at_s: float | None = None) -> None:
        source = f"{self._outbox.boot}/{source}"
        sample = metrics.as_sample(self._service, source, at_s or time.monotonic())
        self._outbox.add(self._service, sample)

    async def next_second(self) -> None:
        # On Redis's whole seconds, so that the samples of all replicas line up.
        phase = (time.monotonic() + self._clock_offset_s()) % 1
        await asyncio.sleep(1 - phase if phase < 0.9 else 2 - phase)
