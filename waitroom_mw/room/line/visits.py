"""The support desk of one line: find a visit, say where it stands, end it, or move it to the front."""

import asyncio
import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.queue import pacing
from waitroom_mw.queue.client import LineClient
from waitroom_mw.queue.document import Change
from waitroom_mw.queue.ids import LineId, is_visit_id, reference_of, tail_of
from waitroom_mw.queue.machine import FRONT
from waitroom_mw.queue.protocol import Ask, End, Gone, Intent, Location, Pass, Peek, Reason, Rerank, Where
from waitroom_mw.queue.state import lease_end
from waitroom_mw.room.kept import KeptPlace
from waitroom_mw.room.known import KnownVisit, identify
from waitroom_mw.room.status import LIVE_STATES, VisitStatus
from waitroom_mw.room.storage import Storage
from waitroom_mw.runtime import options

LISTED, MOST_LISTED = 100, 1000  # visitors who are inside
MOVED = FRONT // 2  # with the time of the move: behind lapsed holders, and ahead of every other rank
EARLIEST_ORDER = 2**50  # in 2005; a rank below it is no time
RANK_NOTED_FOR = 86_400


class Place(NamedTuple):
    """Where a visit is, and how many present visitors are ahead of it."""

    state: Literal["unknown", "present", "away", "inside", "lapsed"]
    ahead: int


_STATES: Mapping[int, Literal["present", "away", "inside", "lapsed"]] = {
    Where.PRESENT: "present",
    Where.AWAY: "away",
    Where.HOLDING: "inside",
    Where.LAPSED: "lapsed",
}
_ENDINGS: Mapping[int, Literal["completed", "left", "removed"]] = {
    Reason.COMPLETED: "completed",
    Reason.LEFT: "left",
    Reason.REMOVED: "removed",
}


class Desk:
    def __init__(self, line: LineId, client: LineClient, storage: Storage) -> None:
        self._line, self._client, self._storage = line, client, storage

    def require_visits(self, what: str) -> None:
        if self._client.settings.per == "request":
            raise ConfigError(f'{what} needs visits, and {str(self._line)!r} has none: it has per="request"')

    # Finding

    async def identify(self, typed: str) -> KnownVisit:
        async def recall(reference: str) -> list[KnownVisit]:
            return [it for it in await self._storage.recall(reference) if it.key == self._line.key]

        return await identify(typed, recall, lambda reference: search(self._storage, self._line, reference))

    async def locate(self, id: str, rank: int) -> Place:
        found = await self._client.send(Peek(id, rank))
        if not isinstance(found, Location):
            raise self._outage()
        return Place(_STATES.get(found.where, "unknown"), found.ahead)

    async def standing(self, id: str) -> VisitStatus:
        """What the line says of a visit in one call."""
        if not is_visit_id(id):
            return VisitStatus(id=id, state="unknown")
        place, result = await asyncio.gather(self.locate(id, 0), self._client.send(Ask(id, Intent.LOOK)))
        if isinstance(result, Pass):
            return self._holding(id, result)
        if place.state != "unknown":
            return self._status(
                id, place.state, position=place.ahead + 1 if place.state == "present" else None
            )
        if isinstance(result, Gone) and result.reason in _ENDINGS:
            return self._status(id, _ENDINGS[result.reason])
        return VisitStatus(id=id, state="unknown")

    async def lookup(self, visit: KnownVisit) -> VisitStatus:
        self.require_visits("the support desk")
        status, joined_at = await self.standing(visit.id), visit.joined_at
        if status.state == "unknown" and (kept := await self.kept(visit.id)):
            status, joined_at = self._status(visit.id, "away"), joined_at or kept.order // 1000 / 1000
        elif status.state == "unknown" and visit.ending != "unknown":
            status = self._status(visit.id, visit.ending)
        elif status.state == "present":
            joined_at = joined_at or await self._joined_at(visit.id)
        elif status.state == "lapsed":
            first = await self._storage.finder(self._line).score("lapsed", visit.id)
            status = dataclasses.replace(status, admitted_at=first and self._time_of(first))
        return dataclasses.replace(status, joined_at=joined_at)

    async def kept(self, id: str) -> KeptPlace | None:
        """The place that a feature keeps for a visit, whether or not the line still has it."""
        place = await self._storage.kept.of(id) if is_visit_id(id) else None
        if place is None or place.key != self._line.key:
            return None
        return place if place.order > self._client.view.snapshot.floor else None

    async def inside(self, most: int) -> list[VisitStatus]:
        self.require_visits("the list of who is inside")
        options.whole("most", most, 1, MOST_LISTED)
        await self._client.flush()
        if self._client.offline:
            raise self._outage()
        holders = await self._storage.finder(self._line).holders(most)
        now, max_stay = self._client.view.snapshot.now, round(self._client.settings.max_stay * 1000)
        return [
            self._holding(id, Pass(0, lease_end(lease) - now, first + max_stay - now))
            for id, lease, first in sorted(holders, key=lambda it: it.admitted)
        ]

    async def note_rank(self, rank: int) -> None:
        await self._storage.table("given-ranks").put(str(self._line), str(rank), RANK_NOTED_FOR)

    # Changing. Each change and its entry in the log go to the store in one call.

    async def end(self, visit: KnownVisit) -> tuple[VisitStatus, Change | None]:
        """End a visit as an operator. One that has ended already stays as it is."""
        before = await self.lookup(visit)
        if before.state not in LIVE_STATES:
            return before, None
        change = self._change(before, "removed")
        kept = await self.kept(visit.id)
        if kept and (await self.locate(visit.id, 0)).state == "unknown":  # the line ends only what it has
            await self._client.send(Ask(visit.id, Intent.VOUCH, kept.order, kept.rank))
        await self._client.require(End(visit.id, Reason.REMOVED), lambda it: it.logged(change))
        if kept:
            await self._storage.kept.end(kept)
        return await self.lookup(visit._replace(joined_at=before.joined_at)), change

    async def move_to_front(self, visit: KnownVisit) -> tuple[VisitStatus, Change | None]:
        before = await self.lookup(visit)
        if before.state == "unknown":
            return before, None
        if before.state not in ("present", "away"):
            raise ConfigError(f"visit {before.reference} is {before.state}: only one who waits can be moved")
        moved, change = self._client.document.moved, self._change(before, "front")
        if visit.id in moved and before.position == 1:
            return before, None
        rank = moved.get(visit.id) or max([MOVED + self._client.view.time(), *moved.values()]) + 1
        await self._client.require(
            Rerank(visit.id, rank), lambda it: it.moving(visit.id, rank).logged(change)
        )
        return await self.lookup(visit._replace(joined_at=before.joined_at)), change

    def _change(self, visit: VisitStatus, after: str) -> Change:
        before = f"position {visit.position}" if visit.position else visit.state
        return Change(self._client.view.seconds(), f"visit {visit.reference}", before, after)

    async def _joined_at(self, id: str) -> float | None:
        """A present visitor's rank is the time of their joining, unless a feature may have given it."""
        rank, given = await asyncio.gather(
            self._storage.finder(self._line).score("present", id),
            self._storage.table("given-ranks").get(str(self._line)),
        )
        return rank // 1000 / 1000 if rank and rank > max(EARLIEST_ORDER, int(given or 0)) else None

    def _holding(self, id: str, held: Pass) -> VisitStatus:
        settings = self._client.settings
        first = self._client.view.snapshot.now + held.stay - round(settings.max_stay * 1000)
        expires_in = pacing.expires_in(settings, held)
        return self._status(id, "inside", expires_in=expires_in, admitted_at=self._time_of(first))

    def _status(self, id: str, state: Any, **rest: Any) -> VisitStatus:
        return VisitStatus(id=id, state=state, reference=reference_of(id), room=str(self._line), **rest)

    def _time_of(self, room_time: int) -> float:
        seen = self._client.view.snapshot
        return (room_time + seen.time - seen.now) / 1000

    def _outage(self) -> StoreUnavailableError:
        return StoreUnavailableError(f"Redis is unavailable to room {str(self._line)!r}")


async def search(storage: Storage, line: LineId, reference: str) -> list[KnownVisit]:
    ids, kept = await asyncio.gather(
        storage.finder(line).search(tail_of(reference)), storage.kept.with_reference(reference)
    )
    return [KnownVisit(id, line.key) for id in ids] + (
        [KnownVisit(kept.id, kept.key)] if kept and kept.key == line.key else []
    )
