"""The last hour of a room, sampled by whichever worker comes first."""

import json
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

from waitroom_mw.room import Room, Status, Totals
from waitroom_mw.room.measuring.traffic import Counts
from waitroom_mw.room.measuring.unanswered import Unanswered

STEP = 10
KEPT = 360


class Sample(NamedTuple):
    """A room's figures at one moment."""

    time: float
    active: int
    capacity: int
    waiting: int
    away: int
    totals: Totals
    counts: Counts
    epoch: int = 0
    """It changes when the store loses data. It is 0 in a stored sample that lacks it."""
    last_reset: int = 0
    stall: int = 0
    """Milliseconds for which the app has left requests unanswered."""

    def follows(self, then: "Sample") -> bool:
        """Whether the totals and the counts have run on since then, so that their differences are true."""
        fell = self.totals.joined < then.totals.joined and not self.was_reset_since(then)
        same_data = self.epoch == then.epoch or not (self.epoch and then.epoch)
        return same_data and not fell and self.counts["requests"] >= then.counts["requests"]

    def was_reset_since(self, then: "Sample") -> bool:
        return bool(then.epoch) and self.last_reset > then.last_reset

    def dump(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def load(cls, text: str) -> "Sample":
        fields = stored if isinstance(stored := json.loads(text), dict) else _migrated(stored)
        return cls(**fields | {"totals": Totals(*fields["totals"]), "counts": Counts(fields["counts"])})


def _migrated(stored: list[Any]) -> dict[str, Any]:
    """Name the fields of a sample that is stored as a list. Three of them may lie among its counts."""
    fields = dict(zip(Sample._fields, stored, strict=False))
    return fields | {name: fields["counts"].pop(name, 0) for name in ("epoch", "last_reset", "stall")}


@dataclass(frozen=True)
class Interval:
    """What happened between two samples."""

    seconds: float
    totals: Totals
    counts: Counts

    @classmethod
    def between(cls, then: Sample, now: Sample) -> "Interval":
        """The interval between two samples. Across a loss of data it is empty."""
        then = then if now.follows(then) else now
        was_reset = now.was_reset_since(then)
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
        self._traffic = room.line.measure_traffic()
        self._epoch = self._recorded = self._read_to = 0

    async def sample(self, status: Status, unanswered: Unanswered) -> Sample:
        numbers = status.active, status.capacity, status.waiting, status.away, status.totals
        line, stall = self._room.line, round(unanswered.stall(status.active) * 1000)
        marks = line.epoch, 0 if line.by_request else line.last_reset, stall  # totals of requests run on
        return Sample(self._now(), *numbers, await self._traffic.counts(), *marks)

    async def record(self) -> None:
        self._forget_if_lost()
        step = int(self._now() // STEP)
        if step > self._recorded and not await self._table.get(str(step)):
            unanswered = await self._traffic.in_flight.read()
            sample = await self.sample(await self._room.status(), unanswered)
            await self._table.put(str(step), sample.dump(), STEP * KEPT, step, expect="")
        self._recorded = step

    async def read(self) -> None:
        self._forget_if_lost()
        for row in await self._table.rows(KEPT + 1, low=self._read_to + 1):
            if row.score > self._read_to:  # another request may have read them meanwhile
                self.samples.append(Sample.load(row.text))
                self._read_to = row.score
        while self.samples and self.samples[0].time < self._now() - STEP * KEPT:
            self.samples.popleft()

    def leading_to(self, now: Sample, seconds: float) -> Interval:
        """The interval of about `seconds` up to now. It stops at the first sample or a loss of data."""
        start = now
        for sample in reversed(self.samples):
            if start.time <= now.time - seconds or not now.follows(sample):
                break
            start = sample
        return Interval.between(start, now)

    def _forget_if_lost(self) -> None:
        """Drop the samples after a loss of data, so that all workers show what the store still has."""
        if (epoch := self._room.line.epoch) != self._epoch:
            self.samples.clear()
            self._epoch, self._recorded, self._read_to = epoch, 0, 0

    def _now(self) -> float:
        return self._room.line.now()
