"""CPU for each transaction, and memory, at one rate and at ten times that rate."""

import tempfile
from pathlib import Path

from benchmarks.support.steady_load import PARTS, Steady
from tests.support.harness import Mesh

RATES, WARM_UP_S, SECONDS = (100, 1000), 65, 40


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        steady = Steady(mesh)
        for per_s in RATES:
            with steady.load(per_s, WARM_UP_S + SECONDS):
                steady.watch(WARM_UP_S)
                before = steady.transactions()
                series = steady.watch(SECONDS)
                count = steady.transactions() - before
            print(f"{count / SECONDS:.0f} transactions a second, of two calls each")
            for part, name in PARTS.items():
                cpu_s, seconds = (
                    series[name][m][-1] - series[name][m][0] for m in ("cpu_s", "seconds")
                )
                each_us = cpu_s / seconds * SECONDS / count * 1e6
                print(f"  {part:10}{each_us:6.0f} µs{max(series[name]['rss_bytes']) / 1e6:6.0f} MB")


if __name__ == "__main__":
    main()
