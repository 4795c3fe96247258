"""How far down the line the stock will reach.

There are two forecasts. In one, units go as fast as the measurements allow, and few give up: whoever
it reaches is `likely`. In the other, they go as slowly, and many give up: whoever it misses is `unlikely`.
The margins were set in the simulator, and the benchmark `chances` checks them.
"""

import math
from collections import deque
from typing import Literal, NamedTuple, TypeAlias

from waitroom_mw.queue.protocol import Snapshot, Totals

Chance: TypeAlias = Literal["likely", "uncertain", "unlikely"]

FEWEST = 3  # visits that have ended, before anything is forecast
WINDOW = 1000  # the forecast goes by the last one to two times this many
DEVIATIONS = 1.65  # one side of this many standard deviations has 5%
PATIENT, IMPATIENT = 0.25, 2  # the give-up rates of the two forecasts, as multiples of the measured one
UNSEEN = 0.3  # of those ahead, who may give up though nobody has yet


class _Mark(NamedTuple):
    """Running sums."""

    ended: int = 0
    completed: int = 0
    taken: int = 0


class Forecast:
    """Measures how many visits buy, and how many units each, and from that gives each position its chance."""

    def __init__(self) -> None:
        self._marks: deque[_Mark] = deque(maxlen=2)
        self._surely = 0
        self._reach: tuple[float, float] | None = None

    def observe(
        self, snapshot: Snapshot, totals: Totals, left: int, outflow: float | None, impatience: float
    ) -> None:
        """`impatience` is the share of waiters who give up each second."""
        inside = snapshot.active
        now = _Mark(totals.admitted - inside, totals.completed, snapshot.taken)
        if not self._marks:  # a reset starts the totals anew, but not `taken`, so the two may not compare
            self._marks.append(_Mark() if now.taken == now.completed else now)
        if now.ended - self._marks[-1].ended >= max(WINDOW, 5 * inside):
            self._marks.append(now)
        ended, completed, taken = (a - b for a, b in zip(now, self._marks[0], strict=True))
        self._surely, self._reach = left - inside, None
        if ended < FEWEST:
            return

        # Buyers may finish sooner than the others, or later, so those inside may all be of either kind.
        completed, visits = min(completed, ended), ended + inside
        most, least = _share(completed + inside, visits, DEVIATIONS), _share(completed, visits, -DEVIATIONS)
        purchases = left * (completed + 1) / (taken + 1)
        few = _visits_for(purchases, most, -DEVIATIONS) - inside
        many = _visits_for(purchases, least, DEVIATIONS) - inside
        giving_up = impatience / outflow if outflow else 0
        self._reach = _reach(few, PATIENT * giving_up), _reach(many, IMPATIENT * giving_up) / (1 - UNSEEN)

    def chance(self, position: int) -> Chance | None:
        """None until enough visits have ended."""
        if self._reach is None:
            return None
        near, far = self._reach
        return "likely" if position <= near else "uncertain" if position <= far else "unlikely"

    def reaches(self, position: int) -> bool:
        """Whether this position can count on a turn. Without a forecast, there must be a unit for each."""
        return position <= (self._reach[0] if self._reach else self._surely)


def _share(hits: int, trials: int, deviations: float) -> float:
    """One end of Wilson's interval."""
    squared = deviations**2
    spread = deviations * math.sqrt(hits * (trials - hits) / trials + squared / 4)
    return min(1, max(0, (hits + squared / 2 + spread) / (trials + squared)))


def _visits_for(purchases: float, share: float, deviations: float) -> float:
    """How many visits it takes to make so many purchases, if this share of them buy."""
    if share < 1e-9:
        return math.inf
    return max(purchases, (purchases + deviations * math.sqrt(purchases * (1 - share))) / share)


def _reach(turns: float, giving_up: float) -> float:
    """The position that so many turns reach, if the share `giving_up` of the line goes during each."""
    return math.expm1(min(50, giving_up * turns)) / giving_up if giving_up else turns
