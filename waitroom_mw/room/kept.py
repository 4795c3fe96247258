"""The places that a feature keeps after their line has let them go, as Mail does until its reminder."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import NamedTuple

from waitroom_mw.queue.ids import reference_of
from waitroom_mw.runtime.table import Table

PAGE = 500
ENDED_FOR = 30 * 86_400  # as long as a place can be kept


class KeptPlace(NamedTuple):
    id: str
    key: str
    """Of its line; empty in a room without `key`."""
    order: int
    rank: int


class KeptPlaces:
    """A room's list of them, by reference. It is in the store, so a tool without the feature sees it too."""

    def __init__(self, table: Table, ended: Table) -> None:
        self._table, self._ended = table, ended

    async def keep(self, place: KeptPlace, seconds: float) -> None:
        await self._table.put(reference_of(place.id), json.dumps(place), seconds, place.order)

    async def drop(self, id: str) -> None:
        await asyncio.gather(self._table.delete(reference_of(id)), self._ended.delete(id))

    async def end(self, place: KeptPlace) -> None:
        """Note that an operator has ended it. The feature drops it then, in whichever process that runs."""
        await self._ended.put(place.id, json.dumps(place), ENDED_FOR)
        await self._table.delete(reference_of(place.id))

    async def ended(self) -> list[KeptPlace]:
        return [KeptPlace(*json.loads(row.text)) for row in await self._ended.rows(PAGE)]

    async def with_reference(self, reference: str) -> KeptPlace | None:
        text = await self._table.get(reference)
        return KeptPlace(*json.loads(text)) if text else None

    async def of(self, id: str) -> KeptPlace | None:
        place = await self.with_reference(reference_of(id))
        return place if place and place.id == id else None

    async def all(self) -> AsyncIterator[KeptPlace]:
        low = 0
        while rows := await self._table.rows(PAGE, low=low):
            for row in rows:
                yield KeptPlace(*json.loads(row.text))
            low = rows[-1].score + 1
