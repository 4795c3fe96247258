"""How fast the line moves, and so how long a position will wait."""

import math
from collections import deque
from typing import NamedTuple

from waitroom_mw.queue.protocol import Snapshot, Totals
from waitroom_mw.queue.settings import Settings

SAMPLES = 256
TURNOVERS = 6  # the window holds this many times `capacity` ended passes
UNDER_WAY = 0.5  # of a stay, what a visitor who is inside has done


class _Sample(NamedTuple):
    totals: Totals
    active: int
    excused: int


class Estimator:
    """Measures in passes, not in seconds, so one rule serves a slow line and a fast one.

    The outflow is the capacity over the slot time that a pass takes. That is known before anyone has
    had to wait, and it follows a change of capacity at once.
    """

    def __init__(self) -> None:
        self.outflow: float | None = None
        """Admissions a second while there is a line."""
        self.excused = 0
        """Since the last reset: visitors who said that they would go away and come back."""
        self._impatience = 0.0  # the share of waiters who give up each second
        self._free = 0
        self._rate: float | None = None
        self._samples = deque([_Sample(Totals(), 0, 0)], maxlen=SAMPLES)

    def observe(self, snapshot: Snapshot, totals: Totals, settings: Settings) -> None:
        window = max(30, TURNOVERS * settings.capacity)
        if totals.ended - self._samples[-1].totals.ended >= window / (SAMPLES / 2):
            self._samples.append(_Sample(totals, snapshot.active, self.excused))
        while len(self._samples) > 1 and totals.ended - self._samples[1].totals.ended >= window:
            self._samples.popleft()

        then, active_then, excused_then = self._samples[0]
        ended, slot_time = totals.ended - then.ended, totals.slot_time - then.slot_time
        line_time = totals.line_time - then.line_time
        gave_up = totals.gave_up - then.gave_up - (self.excused - excused_then)
        self._impatience = 1000 * max(0, gave_up) / line_time if line_time else 0
        self._free = settings.capacity - snapshot.active
        self._rate = settings.admit_per_minute and settings.admit_per_minute / 60
        self.outflow = None
        if slot_time and ended >= max(3, min(20, settings.capacity / 10)):
            stays = max(1, ended + UNDER_WAY * (snapshot.active - active_then))
            self.outflow = min(1000 * settings.capacity * stays / slot_time, self._rate or math.inf)

    def eta(self, position: int) -> int | None:
        """Seconds until this position is admitted, or None if nothing measured says so."""
        flow = self._rate if self._rate and position <= self._free else self.outflow
        if not flow or not position:
            return None
        plain = position / flow
        if not self._impatience:
            return math.ceil(plain)
        # Those ahead leave at `flow` through the door, and at `impatience` each by giving up. A flood
        # of clients that never poll looks like impatience too, hence the lower bound.
        return math.ceil(max(plain / 2, math.log1p(self._impatience * plain) / self._impatience))
