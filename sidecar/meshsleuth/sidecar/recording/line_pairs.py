"""Tie a service's log lines to its requests, and count which line follows which.

A missing line must mean something, so a request counts only if all its lines are known: the
excerpts cover its whole time, and none of the lines then could be another request's. All this is
done once for each excerpt, from what the linker remembers anyway, and nothing for each request.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Final

from meshsleuth.contracts.logs.error_counts import log_sample
from meshsleuth.contracts.logs.excerpts import Excerpt, Line
from meshsleuth.contracts.records import BACKGROUND, Sample
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.linking.linker import Linker

LOG_DELAYS_S: Final = (0.005, 0.1)
"""Docker stamps a line when it reads it, which may be after the response: usually, and at worst."""
MAX_REQUESTS_PER_S: Final = 100
MAX_PAIRS_PER_S: Final = 200
MAX_TEMPLATES: Final = 500
OTHER_LINES: Final = "(other lines)"
_LONGEST_REQUEST_S = 10.0
_MAX_LINES = 2000
_MAX_REQUESTS = 2000
"""The linker forgets requests beyond about this many, and with them who overlapped whom."""
_EDGE = ""


class LinePairs:
    def __init__(self, linker: Linker) -> None:
        self._linker = linker
        self._lines: deque[Line] = deque()
        """Every line from `_start_s` to `_end_s`, on the log's clock."""
        self._start_s = self._end_s = self._counted_to_s = 0.0
        self._templates: set[str] = set()
        self._logs_ids = False

    def count(self, excerpt: Excerpt, shift_s: float) -> Sample | None:
        """`shift_s` leads from the log's clock to the requests'."""
        self._extend(excerpt)
        after, self._counted_to_s = self._counted_to_s + shift_s, self._end_s - LOG_DELAYS_S[-1]
        if not (self._lines or self._templates):
            return None
        start, until = self._start_s + shift_s, self._counted_to_s + shift_s
        pairs: Counter[tuple[str, str, str]] = Counter()
        counted = self._requests_with_lines(start, after, until, shift_s)
        request = None
        for request, lines in islice(counted, MAX_REQUESTS_PER_S):
            templates = [_EDGE, *map(self._admitted, lines), _EDGE]
            own = [(request.operation, *pair) for pair in pairwise(templates)]
            if len(pairs) + len(set(own).difference(pairs)) > MAX_PAIRS_PER_S:
                break
            pairs.update(set(own))
        # A service that has logged nothing within a request has no usual lines.
        if not (request and pairs and self._templates):
            return None
        sample = log_sample(request.route.service, request.route.instance, request.ended or until)
        sample.line_pairs = [(*pair, count) for pair, count in pairs.items()]
        return sample

    def _extend(self, excerpt: Excerpt) -> None:
        if excerpt.start_s != self._end_s:
            self._lines.clear()
            self._start_s = excerpt.start_s
        self._end_s = excerpt.end_s
        self._lines += excerpt.lines
        self._start_s = max(self._start_s, excerpt.start_s - _LONGEST_REQUEST_S)
        while self._lines and (
            self._lines[0].at_s < self._start_s or len(self._lines) > _MAX_LINES
        ):
            self._start_s = max(self._start_s, self._lines.popleft().at_s)

    def _requests_with_lines(
        self, start: float, after: float, until: float, shift_s: float
    ) -> Iterator[tuple[OpenCall, list[Line]]]:
        """Yield those that ended between `after` and `until`, if all their lines are known."""
        due = [
            request
            for request in self._linker.in_flight_between(after, until)
            if start <= request.started and after < (request.ended or math.inf) <= until
            if request.protocol.carries_headers and not request.flags & BACKGROUND
        ]
        if not due:
            return
        due.sort(key=_start_of)
        usual_s, worst_s = LOG_DELAYS_S
        around = self._linker.in_flight_between(due[0].started - usual_s, until + worst_s)
        if len(around) >= _MAX_REQUESTS:
            return
        around.sort(key=_start_of)
        first_s = due[0].started - shift_s
        lines = [Line(at + shift_s, text, id_) for at, text, id_ in self._lines if at >= first_s]
        by_request, unmarked = self._by_id(lines)
        times = [line.at_s for line in unmarked]
        overlapping = _overlapping(around)
        following = {first: second.started for first, second in pairwise(around)}
        for request in due:
            assert request.ended is not None
            own, end = by_request.get(request, []), request.ended + usual_s
            if request in overlapping:
                # Were only those without a doubtful line counted, silence would seem usual.
                if self._logs_ids and not unmarked:
                    yield request, own
                continue
            # A line in the lull after it may be its own, stamped late, or nobody's.
            lull_end = min(request.ended + worst_s, following.get(request, math.inf))
            last = bisect_right(times, end)
            if bisect_left(times, lull_end) <= last:
                within = unmarked[bisect_left(times, request.started) : last]
                yield (
                    request,
                    sorted([*own, *within], key=lambda line: line.at_s) if own else within,
                )

    def _by_id(self, lines: list[Line]) -> tuple[dict[OpenCall, list[Line]], list[Line]]:
        """Also return the lines that no id ties to one request."""
        by_request, unmarked = defaultdict(list), []
        for line in lines:
            carriers = self._linker.carriers_of(line.trace) if line.trace else []
            if len(carriers) > 1:
                carriers = [one for one in carriers if one.started <= line.at_s <= _end_of(one)]
            if len(carriers) == 1:
                self._logs_ids = True
                by_request[carriers[0]].append(line)
            else:
                unmarked.append(line)
        return by_request, unmarked

    def _admitted(self, line: Line) -> str:
        if len(self._templates) < MAX_TEMPLATES:
            self._templates.add(line.template)
        return line.template if line.template in self._templates else OTHER_LINES


def _overlapping(by_start: list[OpenCall]) -> set[OpenCall]:
    found: set[OpenCall] = set()
    last: OpenCall | None = None
    for request in by_start:
        if last and request.started <= _end_of(last):
            found.update((last, request))
        if not last or _end_of(request) > _end_of(last):
            last = request
    return found


def _start_of(request: OpenCall) -> float:
    return request.started


def _end_of(request: OpenCall) -> float:
    """Return the latest stamp that its lines usually have."""
    return (request.ended or math.inf) + LOG_DELAYS_S[0]
