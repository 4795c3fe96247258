"""The lines of a room that has one for each key: made when first needed, and silent while idle."""

import asyncio
import dataclasses
import json
import re
from collections.abc import Callable
from typing import Generic, TypeVar

from waitroom_mw.queue.line import Line
from waitroom_mw.queue.protocol import Totals
from waitroom_mw.room.operations import Operations
from waitroom_mw.room.status import Brief, Status
from waitroom_mw.runtime import options
from waitroom_mw.runtime.lru import Recent
from waitroom_mw.runtime.table import Table

R = TypeVar("R", bound=Operations)

MOST_LINES = 10_000
KEY = re.compile(r"[A-Za-z0-9_-]{1,64}")
LISTED_FOR = 7 * 86_400
SWEEP_INTERVAL = 10
AT_ONCE = 8


class KeyedLines(Generic[R]):
    """Each worker lists what it sees of its lines in `listing`, so that none has to ask them all."""

    def __init__(self, whole: Line, make: Callable[[str], R], listing: Table) -> None:
        self.made: Recent[str, R] = Recent(MOST_LINES)
        self._whole, self._make, self._listing = whole, make, listing
        self._listed: Recent[str, int] = Recent(MOST_LINES)  # key: the stamp of what was listed

    def get(self, key: str) -> R:
        room = self.made.get(key)
        if room is None:
            if not KEY.fullmatch(key):
                raise options.bad("key", key[:80], "use up to 64 letters, digits, hyphens and underscores")
            room = self._make(key)
        self.made.put(key, room)
        room.line.exchange.inherit(self._whole.document)
        return room

    async def exists(self, key: str) -> bool:
        return key in self.made or bool(KEY.fullmatch(key) and await self._listing.get(key))

    async def sync(self) -> None:
        """Polls sweep a line and bring its news, so it needs a call of its own only for what is left."""
        now, due = self._whole.clock.monotonic(), []
        for room in self.made.values():
            line = room.line
            line.exchange.inherit(self._whole.document)
            seen = line.view.snapshot
            inhabited = seen.active or seen.waiting or seen.away
            if line.has_news or (inhabited and now - line.passes.heard_at > SWEEP_INTERVAL):
                due.append(line)
        for start in range(0, len(due), AT_ONCE):
            await asyncio.gather(*(line.sync() for line in due[start : start + AT_ONCE]))
        await self._publish()

    async def _publish(self) -> None:
        writes = []
        for key, room in self.made.items():
            view = room.line.view
            if view.snapshot.stamp > self._listed.get(key, 0):
                self._listed.put(key, view.snapshot.stamp)
                brief = Brief(
                    view.snapshot.active,
                    view.snapshot.waiting,
                    view.snapshot.away,
                    room.line.settings.capacity,
                )
                text = json.dumps([brief, view.totals])
                writes.append(self._listing.put(key, text, LISTED_FOR, -brief.active - brief.waiting))
        await asyncio.gather(*writes)

    async def listed(self) -> dict[str, tuple[Brief, Totals]]:
        await self._publish()
        found: dict[str, tuple[Brief, Totals]] = {}
        for skip in range(0, min(MOST_LINES, await self._listing.size()), 500):
            for row in await self._listing.rows(500, skip=skip):
                brief, totals = json.loads(row.text)
                found[row.key] = Brief(*brief), Totals(*totals)
        return found

    async def summed(self, status: Status) -> Status:
        listed = await self.listed()
        lines = {key: brief for key, (brief, _) in listed.items()}
        sums = Brief(*map(sum, zip(Brief(0, 0, 0, 0), *lines.values(), strict=True)))
        totals = Totals(*map(sum, zip(Totals(), *(totals for _, totals in listed.values()), strict=True)))
        rate = totals.completed / totals.ended if totals.completed and totals.ended else None
        return dataclasses.replace(
            status, **sums._asdict(), eta=None, completion_rate=rate, totals=totals, lines=lines
        )
