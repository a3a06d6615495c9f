"""False alarms and power on real quiet windows, and coverage on generated series.

python -m benchmarks.impact_accuracy DATA [--port PYTHON]

DATA holds `quiet-windows.jsonl.gz` and `synthetic/`. PYTHON is an interpreter that has
pycausalimpact, which then runs beside us on every tenth window.
"""

import argparse
import csv
import gzip
import json
import subprocess
import time
from pathlib import Path

from meshsleuth.diagnoser.impact.analysis import analyse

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


def found(windows: list[dict], shift: float) -> float:
    """Return the share with an impact. After a shift, only one in its direction counts."""
    hits = 0
    for window in windows:
        values, start = window["values"], window["start"]
        shifted = values[:start] + [value * (1 + shift) for value in values[start:]]
        impact = analyse(shifted, start).impact
        hits += impact.verdict == "impact" and impact.absolute_effect * shift >= 0
    return hits / len(windows)


def covered(folder: Path) -> tuple[int, int]:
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
        windows = list(map(json.loads, lines))
    print(f"{len(windows)} windows: {found(windows, 0):.1%} false alarms")
    for shift in (0.1, 0.3):
        print(f"{found(windows, shift):.1%} of {shift:+.0%} shifts found")
    print(
        "the interval covers the truth in {} of {}".format(*covered(arguments.data / "synthetic"))
    )
    if arguments.port:
        sample, started = windows[::10], time.process_time()
        alarms, seconds = found(sample, 0), time.process_time() - started
        reply = subprocess.check_output(
            [arguments.port, "-c", PORT], input=json.dumps(sample), text=True
        )
        their_alarms, their_seconds = json.loads(reply)
        print(f"on {len(sample)} windows, ours: {alarms:.1%} false alarms, {seconds:.2f} s of CPU")
        print(
            f"pycausalimpact: {their_alarms:.1%}, {their_seconds:.2f} s, "
            f"{their_seconds / seconds:.0f} times ours"
        )


if __name__ == "__main__":
    main()
