"""Where points come from: this worker's own summaries, and readings of the rooms."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence

from waitroom_mw.alerts import Condition, Point, Summary
from waitroom_mw.alerts.condition import facet_text
from waitroom_mw.room import Status, Totals

UNSENT = 5000


class Collector:
    """Sums this worker's points by the second, and by the fields that some condition looks at."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self.overflowed = 0
        self._fields: dict[str, set[str]] = {}
        for condition in conditions:
            self._fields.setdefault(condition.signal, set()).update(condition.facets, condition.filter)
        self._with_values = {it.signal for it in conditions if it.aggregate == "percentile"}
        self._summaries: dict[tuple[str, int, tuple[tuple[str, str], ...]], Summary] = {}
        self._lock = threading.Lock()  # sync handlers record from their threads

    def add(self, signal: str, at: float, summary: Summary, fields: Mapping[str, object]) -> None:
        if signal in self._fields and summary.count:
            key = (
                signal,
                int(at),
                tuple((name, facet_text(fields.get(name))) for name in self._fields[signal]),
            )
            with self._lock:
                if key in self._summaries or len(self._summaries) < UNSENT:
                    self._summaries.setdefault(key, Summary()).merge(summary, signal in self._with_values)
                else:
                    self.overflowed += summary.count

    def take(self) -> str:
        """A batch for `unpack`; empty if there is nothing to send."""
        with self._lock:
            taken, self._summaries = self._summaries, {}
        return json.dumps([[*key, summary.dump()] for key, summary in taken.items()]) if taken else ""


def unpack(batch: str) -> Iterator[Point]:
    for signal, second, fields, summary in json.loads(batch):
        yield Point(signal, second, Summary.load(summary), dict(fields))


def readings(status: Status, before: Totals) -> dict[str, float]:
    """A room's signals, given its totals at the previous reading. What is unknown is left out."""
    totals = status.totals
    fell = totals.joined < before.joined  # by a reset or a loss of data, so the difference is unknown
    admissions = None if fell else max(0, totals.admitted - before.admitted)
    most = status.settings.max_waiting
    fullest = max((it.waiting for it in status.lines.values()), default=status.waiting)
    found = {
        "waiting": status.waiting,
        "line_fill": fullest / most if most else None,
        "wait": status.eta,
        "lapses": None if fell else max(0, totals.lapsed - before.lapsed),
        "outflow": admissions if status.waiting and status.mode == "open" else None,
        "completion_rate": status.completion_rate if status.active else None,
    }
    return {signal: value for signal, value in found.items() if value is not None}
