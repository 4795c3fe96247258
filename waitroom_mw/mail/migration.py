"""Listing the places that are kept by registrations which were stored without that list."""

import asyncio
import contextlib

from waitroom_mw.errors import ConfigError
from waitroom_mw.mail.registry import Registry
from waitroom_mw.room.keyed.directory import MOST_LINES
from waitroom_mw.runtime.table import FOR_GOOD

NAME = "kept-places"
PAGE = 200


class Migration:
    """A job that runs once for a room. Until then, the desk calls such a place expired."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._done = registry, False

    async def run(self) -> None:
        migrations = self._registry.room.line.table("migrations")
        if not self._done and not await migrations.get(NAME):
            for line in await self._registry.lines.rows(MOST_LINES):
                with contextlib.suppress(ConfigError):  # the app no longer has this key
                    await self._list_line(line.key)
            await migrations.put(NAME, "1", FOR_GOOD)
        self._done = True

    async def _list_line(self, key: str) -> None:
        ranks = self._registry.ranks(key)
        # From the back, so that a row which is deleted meanwhile makes no other slip out of its page.
        for skip in reversed(range(0, await ranks.size(), PAGE)):
            await asyncio.gather(*(self._list(key, row.key) for row in await ranks.rows(PAGE, skip=skip)))

    async def _list(self, key: str, visit_id: str) -> None:
        if registration := await self._registry.get(visit_id):
            await self._registry.show_kept(registration)
            if not await self._registry.get(visit_id):  # it was cancelled meanwhile
                await self._registry.delist(key, visit_id)
