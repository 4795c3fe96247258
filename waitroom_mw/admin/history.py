"""The last hour of a room, sampled by whichever worker comes first."""

import json
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from waitroom_mw.room import Room, Status, Totals
from waitroom_mw.room.traffic import Counts

STEP = 10
KEPT = 360


class Sample(NamedTuple):
    time: float
    active: int
    capacity: int
    waiting: int
    away: int
    totals: Totals
    counts: Counts


@dataclass(frozen=True)
class Interval:
    """What happened between two samples."""

    seconds: float
    totals: Totals
    counts: Counts

    @classmethod
    def between(cls, then: Sample, now: Sample) -> "Interval":
        was_reset = now.totals.joined < then.totals.joined
        change = Totals(*(max(0, b - a) for a, b in zip(then.totals, now.totals, strict=True)))
        return cls(now.time - then.time, now.totals if was_reset else change, now.counts.since(then.counts))

    def per_minute(self, count: int) -> float | None:
        return 60 * count / self.seconds if self.seconds >= 1 else None


def mean_seconds(milliseconds: int, count: int) -> float | None:
    return milliseconds / count / 1000 if count else None


class History:
    def __init__(self, room: Room) -> None:
        self.samples: deque[Sample] = deque(maxlen=KEPT)
        """As of the last `read`."""
        self._room, self._table = room, room.line.table("history")
        self._traffic = room.line.storage.measure_traffic()
        self._recorded = 0

    async def sample(self, status: Status) -> Sample:
        numbers = status.active, status.capacity, status.waiting, status.away, status.totals
        return Sample(self._now(), *numbers, await self._traffic.counts())

    async def record(self) -> None:
        step = int(self._now() // STEP)
        if step > self._recorded and not await self._table.get(str(step)):
            sample = await self.sample(await self._room.status())
            await self._table.put(str(step), json.dumps(sample), STEP * KEPT, step, expect="")
        self._recorded = step

    async def read(self) -> None:
        for row in await self._table.rows(KEPT + 1, low=self._latest() + 1):
            if row.score > self._latest():  # another request may have read them meanwhile
                *numbers, totals, counts = json.loads(row.text)
                self.samples.append(Sample._make([*numbers, Totals(*totals), Counts(counts)]))
        while self.samples and self.samples[0].time < self._now() - STEP * KEPT:
            self.samples.popleft()

    def leading_to(self, now: Sample, seconds: float) -> Interval:
        """About that long, or as long as the history is."""
        earlier = (sample for sample in reversed(self.samples) if sample.time <= now.time - seconds)
        return Interval.between(next(earlier, self.samples[0] if self.samples else now), now)

    def _latest(self) -> int:
        return int(self.samples[-1].time // STEP) if self.samples else 0

    def _now(self) -> float:
        return self._room.line.now()
