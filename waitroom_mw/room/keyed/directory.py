"""What the store lists about the lines of a room with `key`, so that no worker has to ask them all."""

import asyncio
import json
from collections.abc import Awaitable, Callable

from waitroom_mw.queue.protocol import Totals
from waitroom_mw.room.status import LineStatus
from waitroom_mw.runtime.signing import digest, new_id
from waitroom_mw.runtime.table import FOR_GOOD, Table

MOST_LINES = 10_000
LISTED_FOR = 7 * 86_400
UNUSED_FOR = 3900  # seconds without a call, after which an empty line is removed
PAGE = 500
TAG = 8  # characters of a visit's id that come from its key


def tag_of(key: str) -> str:
    return digest(key)[:TAG]


class Directory:
    """The store's lists of a room's lines."""

    def __init__(self, table: Callable[[str], Table]) -> None:
        self._figures = table("lines")  # by key, the busiest first
        self._keys = table("line-keys")  # by tag, the longest unused first
        self._removed = table("removed-lines")  # the sums of their totals
        self._steered = table("steered-lines")  # by key: the latest first, and open ones last
        self._untagged = table("untagged-lines")  # by key: those whose visits may have ids without a tag
        self._migrations, self._migrated = table("migrations"), False

    async def migrate(self, now: float) -> None:
        """Take over, once for a room, the lines that the store already lists.

        They may have no note of their last use, and the ids of their visits may have no tag.
        """
        if not self._migrated and not await self._migrations.get("tags"):
            lines = await self.lines()
            await asyncio.gather(
                *(self.note_use(key, now, expect="") for key in lines),
                *(self._untagged.put(key, "1", LISTED_FOR) for key, it in lines.items() if it[0].inhabited),
            )
            await self._migrations.put("tags", "1", FOR_GOOD)
        self._migrated = True

    async def untagged(self) -> list[str]:
        """The keys of the lines that had visitors at the migration."""
        pages = range(0, min(MOST_LINES, await self._untagged.size()), PAGE)
        return [row.key for skip in pages for row in await self._untagged.rows(PAGE, skip=skip)]

    def publish(self, key: str, status: LineStatus, totals: Totals) -> Awaitable[bool]:
        return self._figures.put(
            key, json.dumps([status, totals]), LISTED_FOR, -status.active - status.waiting
        )

    def note_use(self, key: str, now: float, *, expect: str | None = None) -> Awaitable[bool]:
        return self._keys.put(tag_of(key), f"{key} {new_id()}", FOR_GOOD, int(now), expect=expect)

    def note_steered(self, key: str, now: float, *, is_open: bool) -> Awaitable[bool]:
        """Note that a line may differ from its room: an operator has changed it, or it is sold out."""
        return self._steered.put(key, "1", FOR_GOOD, is_open * 2**40 - int(now))

    async def steered(self, count: int) -> list[str]:
        return [row.key for row in await self._steered.rows(count)]

    async def has(self, key: str) -> bool:
        return bool(await self._figures.get(key))

    async def key_of(self, tag: str) -> str:
        return (await self._keys.get(tag)).partition(" ")[0]

    async def lines(self) -> dict[str, tuple[LineStatus, Totals]]:
        found: dict[str, tuple[LineStatus, Totals]] = {}
        for skip in range(0, min(MOST_LINES, await self._figures.size()), PAGE):
            for row in await self._figures.rows(PAGE, skip=skip):
                status, totals = json.loads(row.text)
                found[row.key] = LineStatus(*status), Totals(*totals)
        return found

    async def claim_unused(self, count: int, now: float) -> list[str]:
        """Keys whose lines are due for removal. Each goes to one worker, and comes up again if it stays."""
        rows = await self._keys.rows(count, high=int(now - UNUSED_FOR))
        keys = {row.text.partition(" ")[0]: row.text for row in rows}
        won = await asyncio.gather(*(self.note_use(key, now, expect=text) for key, text in keys.items()))
        return [key for key, mine in zip(keys, won, strict=True) if mine]

    async def remove(self, key: str, totals: Totals) -> None:
        """Take a line off the lists. Its totals go on counting for its room."""
        sums = (self._removed.add(name, it, FOR_GOOD) for name, it in totals._asdict().items() if it)
        await asyncio.gather(
            self._figures.delete(key), self._steered.delete(key), self._keys.delete(tag_of(key)), *sums
        )

    async def removed_totals(self) -> Totals:
        return Totals(**{row.key: int(row.text) for row in await self._removed.rows(len(Totals._fields))})

    async def reset(self) -> None:
        await asyncio.gather(*map(self._removed.delete, Totals._fields))
