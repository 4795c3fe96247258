"""Watching a room's lines for the visitors who are not there to see them move."""

import asyncio
import contextlib
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.events import Admitted, Completed, Event, Left, VisitEvent
from waitroom_mw.feature import LineId
from waitroom_mw.mail.registry import CALLED, LEAD, Registration, Registry
from waitroom_mw.room import Line
from waitroom_mw.room.keyed.directory import MOST_LINES
from waitroom_mw.runtime.lru import Recent
from waitroom_mw.runtime.table import Table

LINES_A_ROUND = 20
CALLS_A_ROUND = 2000
NEWS_A_ROUND = 200
ENDINGS = 50_000
STRIDE = 0.15  # of its distance from the front, how much of the line one sample stands for


class Absent:
    """The registered visitors who are away, from samples: (present visitors ahead, rank, how many)."""

    def __init__(self, samples: Iterable[tuple[int, int, int]] = ()) -> None:
        ordered = sorted(samples)
        self._aheads = [ahead for ahead, _, _ in ordered]
        self._ranks = sorted(rank for _, rank, _ in ordered)
        self._sums = [0, *accumulate(weight for _, _, weight in ordered)]

    def before_position(self, position: int) -> int:
        return self._sums[bisect_left(self._aheads, position)]

    def before_rank(self, rank: int) -> int:
        return self._sums[bisect_left(self._ranks, rank)]


class TurnWatcher:
    """Finds the registered visitors whose turn is near.

    Every worker runs one. A round reads only the front of a line and some samples, however long it is.
    """

    def __init__(self, registry: Registry, absent: Recent[str, Absent]) -> None:
        """It keeps `absent` up to date, by the name of the line."""
        self._registry, self._absent = registry, absent
        self._ended: deque[VisitEvent] = deque(maxlen=ENDINGS)
        self._next_line = 0
        self._told_up_to: Recent[str, tuple[tuple[int, bool], int]] = Recent(MOST_LINES)
        """By the key of a line, its latest news and the rank from which visitors are still to be told."""
        registry.room.listen(self._note, Admitted, Completed, Left)

    async def _note(self, event: Event) -> None:
        if isinstance(event, VisitEvent):
            self._ended.append(event)

    async def forget_the_ended(self) -> None:
        """Delete the registrations of the visits that have ended in this worker."""
        ended = [self._ended.popleft() for _ in range(len(self._ended))]
        try:
            found = await asyncio.gather(*(self._registry.entries.get(it.visit_id) for it in ended))
            for event, registered in zip(ended, found, strict=True):
                if registered:
                    await self._registry.forget(LineId.parse(event.room).key, event.visit_id)
        except StoreUnavailableError:
            self._ended += ended
            raise

    async def watch(self) -> None:
        registry = self._registry
        rows = await registry.lines.rows(LINES_A_ROUND, skip=self._next_line)
        self._next_line = self._next_line + LINES_A_ROUND if len(rows) == LINES_A_ROUND else 0
        if rows:  # the line itself forgets an operator's ending long before a turn may come
            ended = await registry.room.line.kept_places.ended()
            await asyncio.gather(*(registry.forget(it.key, it.id) for it in ended))
        for key, _, mark in rows:
            with contextlib.suppress(ConfigError):  # the app no longer has this key
                line, ranks = registry.line(key), registry.ranks(key)
                if size := await ranks.size():
                    await line.refresh()
                    line.excuse(await registry.tally(key))
                    self._absent.put(line.name, absent := await _sample(line, ranks, size))
                    await self._call_the_moved(line, absent)
                    await self._call_the_front(line, absent)
                    await self._tell_the_news(line)
                else:
                    self._absent.pop(line.name, None)
                    await registry.lines.delete(key, expect=mark)

    async def seconds_left(self, it: Registration) -> int | None:
        """Until a registered visitor's turn: 0 if it has come, and None if that is not known."""
        line = self._registry.line(it.key)
        rank, absent = _rank(line, it), self._absent.get(line.name) or Absent()
        place = await line.locate(it.visit_id, rank)
        return _seconds_left(line, place.ahead + absent.before_rank(rank))

    async def _tell_the_news(self, line: Line) -> None:
        """Go through a line's registrations once after each reset and each sell-out."""
        registry, key, news = self._registry, line.id.key, (line.last_reset, line.sold_out)
        if not any(news):
            self._told_up_to.pop(key, None)
            return
        told = self._told_up_to.get(key)
        low = told[1] if told and told[0] == news else 0
        if rows := await registry.ranks(key).rows(NEWS_A_ROUND, low=low):
            found = await asyncio.gather(*(registry.get(row.key) for row in rows))
            await asyncio.gather(*(self._tell(line, it) for it in found if it))
            self._told_up_to.put(key, (news, max(low + 1, rows[-1].score)))  # several may have the last rank

    async def _tell(self, line: Line, it: Registration) -> None:
        news = it.news_in(line)
        if news is None or (news == "sold_out" and news in (it.news, it.told)):
            return
        if await _present_ahead(line, it) is None:
            await self._let_go(line, it)
        else:
            await self._registry.change(it, lambda it: it.owing(news))

    async def _let_go(self, line: Line, it: Registration) -> None:
        """Forget a visitor who no longer waits. After a reset the outbox does so, once it has told them."""
        if it.news_in(line) == "reset" and it.reminded_at is None:
            await self._registry.change(it, lambda it: it.owing("reset"))
            await self._registry.delist(it.key, it.visit_id)
        else:
            await self._registry.forget(it.key, it.visit_id)

    async def _call_the_moved(self, line: Line, absent: Absent) -> None:
        for it in await asyncio.gather(*map(self._registry.get, line.moved)):
            if it and not it.called:
                await self._settle(line, absent, it.visit_id)

    async def _call_the_front(self, line: Line, absent: Absent) -> None:
        ranks, count, seen = self._registry.ranks(line.id.key), 1, 0
        while seen < CALLS_A_ROUND and (rows := await ranks.rows(count, low=0)):
            if not all(await asyncio.gather(*(self._settle(line, absent, row.key) for row in rows))):
                return
            count, seen = min(100, 4 * count), seen + len(rows)

    async def _settle(self, line: Line, absent: Absent, visit_id: str) -> bool:
        """Call a visitor whose turn is near, or forget one who has no more use for it. False if neither."""
        registry, key = self._registry, line.id.key
        it = await registry.get(visit_id)
        ahead = await _present_ahead(line, it) if it else None
        if it is None or ahead is None:
            await (self._let_go(line, it) if it else registry.forget(key, visit_id))
            return True
        seconds = _seconds_left(line, ahead + absent.before_rank(_rank(line, it)))
        if seconds is None or seconds > LEAD:
            return False
        await registry.change(it, lambda it: it._replace(called=True, due=it.due if it.owed else 0))
        await registry.ranks(key).put(visit_id, "1", LEAD, it.rank - CALLED)  # expected until their turn
        return True


def _rank(line: Line, it: Registration) -> int:
    return line.moved.get(it.visit_id, it.rank)


async def _present_ahead(line: Line, it: Registration) -> int | None:
    """None if the visitor no longer waits."""
    place, ended = await asyncio.gather(
        line.locate(it.visit_id, _rank(line, it)), line.has_ended(it.visit_id, it.order, it.rank)
    )
    return None if ended or place.state in ("inside", "lapsed") else place.ahead


def _seconds_left(line: Line, ahead: int) -> int | None:
    status = line.last_status()
    if line.phase != "open":
        return 0 if line.phase == "everyone" and (status.left is None or ahead < status.left) else None
    has_slot = ahead < status.capacity - status.active
    waits_for_the_rate = ahead and line.settings.admit_per_minute
    return 0 if has_slot and not waits_for_the_rate else line.eta(ahead + 1)


async def _sample(line: Line, ranks: Table, size: int) -> Absent:
    async def one(start: int, end: int) -> list[tuple[int, int, int]]:
        for visit_id, score, _ in await ranks.rows(1, skip=(start + end) // 2):
            place = await line.locate(visit_id, score % CALLED)
            if place.state in ("away", "unknown") and line.settings.retention:
                return [(place.ahead, score % CALLED, end - start)]
        return []

    found = await asyncio.gather(*(one(start, end) for start, end in pairwise(_strides(size))))
    return Absent(sample for each in found for sample in each)


def _strides(size: int) -> Iterator[int]:
    index = 0
    while index < size:
        yield index
        index += 1 + int(index * STRIDE)
    yield size
