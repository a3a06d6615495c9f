"""Write out an experiment's matrix: one variant for each combination of its values."""

import json
import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

from meshsleuth.campaigns.plans.model import COVERED, MAX_EXPERIMENTS, SEEN, Covered, Experiment
from meshsleuth.common.errors import UserError

type Edges = list[tuple[str, str]]
type _Choice = tuple[str, dict[str, Any]]
"""Its part of the experiment's name, and the keys that it gives the faults."""


def variants_of(experiment: Experiment, seen_edges: Callable[[], Edges]) -> Iterator[_Choice]:
    axes = [_choices(key, values, seen_edges) for key, values in experiment.matrix.items()]
    if math.prod(map(len, axes)) > MAX_EXPERIMENTS:
        raise UserError(f"it has over {MAX_EXPERIMENTS:,} combinations. Leave some out")
    for combination in product(*axes):
        suffix = f" [{', '.join(label for label, _ in combination)}]" if combination else ""
        keys = {key: value for _, own in combination for key, value in own.items()}
        yield experiment.name + suffix, keys


def _choices(key: str, values: Any, seen_edges: Callable[[], Edges]) -> list[_Choice]:
    if values == COVERED or isinstance(values, Covered):
        if key != "point":
            raise UserError("'covered' goes with 'point'")
        # It stands for the points until a survey has found them.
        return [("covered points", {key: COVERED})]
    if key == "edge" and values == SEEN:
        return [(f"{a} to {b}", {"from": a, "service": b}) for a, b in seen_edges()]
    if key == "service" and values == SEEN:
        values = sorted({callee for _, callee in seen_edges()})
    if key == "edge" or values == SEEN:
        raise UserError("'seen' goes with 'service' or 'edge', and 'edge' only with 'seen'")
    return [(one if isinstance(one, str) else json.dumps(one), {key: one}) for one in values]
