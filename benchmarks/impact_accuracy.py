"""False alarms and power on real quiet windows, and coverage on generated series.

python -m benchmarks.impact_accuracy DATA [--port PYTHON]

`impact` has one calibrated constant, its widening. That is calibrated on half of the windows'
sources and judged on the other half, and then the halves are swapped. The fixed halves are every
second source in the order of their names. Random halves show how much that choice matters.

DATA holds `quiet-windows.jsonl.gz` and `synthetic/`. PYTHON is an interpreter that has
pycausalimpact, which then runs beside us on every tenth window.
"""

import argparse
import csv
import gzip
import json
import random
import statistics
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from meshsleuth.diagnoser.impact.analysis import WIDENING, analyse

WIDENINGS = [tenths / 10 for tenths in range(10, 21)]
FALSE_ALARMS = 0.025
"""Half of the 5% that is promised, which leaves room for series unlike these."""
SHIFTS = (0.1, 0.3)
RANDOM_SPLITS = 20

PORT = """
import json, sys, time, warnings
import pandas
from causalimpact import CausalImpact
warnings.simplefilter("ignore")
alarms, started = [], time.process_time()
for window in json.load(sys.stdin):
    values, start = window["values"], window["start"]
    try:
        result = CausalImpact(pandas.DataFrame(values), [0, start - 1], [start, len(values) - 1])
        alarms.append(2 * result.p_value < 0.05)  # Its p-value is one-sided.
    except ValueError:  # It refuses a constant series.
        alarms.append(False)
print(json.dumps([sum(alarms) / len(alarms), time.process_time() - started]))
"""


@dataclass(frozen=True, eq=False)
class Window:
    source: str
    start: int
    values: list[float]


@cache
def is_found(window: Window, shift: float, widening: float) -> bool:
    """Say whether it has an impact. After a shift, only one in its direction counts."""
    values, start = window.values, window.start
    shifted = values[:start] + [value * (1 + shift) for value in values[start:]]
    impact = analyse(shifted, start, widening=widening).impact
    return impact.verdict == "impact" and impact.absolute_effect * shift >= 0


def found(windows: Sequence[Window], shift: float, widening: float = WIDENING) -> float:
    return statistics.mean(is_found(window, shift, widening) for window in windows)


def calibrate(windows: Sequence[Window]) -> float:
    """Return the least widening with few enough false alarms in these windows."""
    alarms = windows
    for widening in WIDENINGS:
        alarms = [window for window in alarms if is_found(window, 0, widening)]
        if len(alarms) <= FALSE_ALARMS * len(windows):
            break
    return widening


def held_out(windows: Sequence[Window], sources: Sequence[str]) -> list[tuple[list[Window], float]]:
    """Return each half, with the widening that the other half gives."""
    one = [window for window in windows if window.source in sources]
    other = [window for window in windows if window.source not in sources]
    return [(one, calibrate(other)), (other, calibrate(one))]


def cross_validate(windows: Sequence[Window]) -> None:
    sources = sorted({window.source for window in windows})
    halves = held_out(windows, sources[::2])
    for half, widening in halves:
        alarms = found(half, 0, widening)
        print(f"{len(half)} held-out windows, widening {widening}: {alarms:.1%} false alarms")
    for shift in SHIFTS:
        hits = sum(len(half) * found(half, shift, widening) for half, widening in halves)
        print(f"over both halves, {hits / len(windows):.1%} of {shift:+.0%} shifts found")
    rng = random.Random(0)
    judged = [
        pair
        for _ in range(RANDOM_SPLITS)
        for pair in held_out(windows, rng.sample(sources, len(sources) // 2))
    ]
    alarms = sorted(found(half, 0, widening) for half, widening in judged)
    widenings = sorted(widening for _, widening in judged)
    print(
        f"{len(judged)} random halves, widening {widenings[0]} to {widenings[-1]}: "
        f"{alarms[0]:.1%} to {alarms[-1]:.1%} false alarms, {statistics.mean(alarms):.1%} on "
        f"average, and at most {FALSE_ALARMS:.1%} in {sum(a <= FALSE_ALARMS for a in alarms)}"
    )


def recut(windows: Sequence[Window]) -> list[Window]:
    """Cut the longest windows into short ones, with starts at which no rule was chosen."""
    longest = max(len(window.values) for window in windows)
    return [
        Window(window.source, side, window.values[first : first + 2 * side])
        for window in windows
        if len(window.values) == longest
        for side in (20, 60)
        for first in range(60, longest - 120, 120)
    ]


def callee_has_sidecar(folder: Path) -> tuple[int, int]:
    truths = json.loads((folder / "truth.json").read_text())
    hits = 0
    for name, truth in truths.items():
        rows = list(csv.DictReader((folder / name).read_text().splitlines()))
        columns = {key: [float(row[key]) for row in rows] for key in rows[0] if key != "t"}
        impact = analyse(columns.pop("y"), truth["start"], list(columns.values())).impact
        low, high = impact.relative_interval or (1, 0)
        hits += low <= truth["relative_effect"] <= high
    return hits, len(truths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--port")
    arguments = parser.parse_args()
    with gzip.open(arguments.data / "quiet-windows.jsonl.gz") as lines:
        windows = [Window(**json.loads(line)) for line in lines]
    cross_validate(windows)
    print(f"all sources give a widening of {calibrate(windows)}, and {WIDENING} is in use:")
    for name, some in (("windows", windows), ("recut windows", recut(windows))):
        shifts = ", ".join(f"{found(some, shift):.1%} of {shift:+.0%} shifts" for shift in SHIFTS)
        print(f"{len(some)} {name}: {found(some, 0):.1%} false alarms; found {shifts}")
    print(
        "the interval covers the truth in {} of {}".format(
            *callee_has_sidecar(arguments.data / "synthetic")
        )
    )
    if arguments.port:
        is_found.cache_clear()
        sample, started = windows[::10], time.process_time()
        alarms, seconds = found(sample, 0), time.process_time() - started
        reply = subprocess.check_output(
            [arguments.port, "-c", PORT], input=json.dumps(list(map(vars, sample))), text=True
        )
        their_alarms, their_seconds = json.loads(reply)
        print(f"on {len(sample)} windows, ours: {alarms:.1%} false alarms, {seconds:.2f} s of CPU")
        print(
            f"pycausalimpact: {their_alarms:.1%}, {their_seconds:.2f} s, "
            f"{their_seconds / seconds:.0f} times ours"
        )


if __name__ == "__main__":
    main()
