"""Whose code a room's settings come from: that of the newest worker that is alive."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Any

from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.queue.client import LineClient
from waitroom_mw.queue.document import Document
from waitroom_mw.runtime.roster import Roster
from waitroom_mw.runtime.signing import digest

logger = logging.getLogger("waitroom_mw")


class RoomCode:
    """What this worker's code sets for one room, and how that stands to the other workers' code."""

    def __init__(self, name: str, start: Document, roster: Roster) -> None:
        self.name, self.start, self.roster = name, start, roster
        self.presets: dict[str, dict[str, Any]] = {}
        """By key."""
        self.newest_known = ""
        """Any worker up to this id is either in the roster as this worker last read it, or gone."""

    @functools.cached_property
    def stock(self) -> str:
        """A digest of what the code says about the stock. It is empty for code without one."""
        by_key = sorted((key, it["stock"]) for key, it in self.presets.items() if "stock" in it)
        return digest(repr((_stock_of(self.start), by_key)))[:8] if by_key or self.start.has_stock else ""

    @property
    def others_have_a_stock(self) -> bool:
        """Whether a living worker's code has a stock, and another one than this worker's."""
        stocks = {it.facts["rooms"].get(self.name, "") for it in self.roster.others.values()}
        return bool(stocks - {"", self.stock})

    def gives_way(self, author: str, whole_room: bool) -> bool:
        """Whether a newer worker's code holds. For a key's line, that worker must have used the line."""
        me, others = self.roster.id, self.roster.others
        if author > me and (author in others or author > self.newest_known):
            return True
        return whole_room and any(id > me and self.name in it.facts["rooms"] for id, it in others.items())


class LineCode:
    """Keeps this worker's code in the stored settings of one line, as far as it should hold there."""

    def __init__(self, room: RoomCode, client: LineClient, own: Mapping[str, Any]) -> None:
        self._room, self._client, self._own = room, client, own
        self._automatic = client.exchange.own.automatic
        self._lent_stock = False
        self._latest: tuple[Document, Document] | None = None  # the room's, and what follows from it

    async def enrol(self) -> None:
        roster = self._room.roster
        if not roster.id and not roster.refusal:
            try:
                await roster.renew()
            except StoreUnavailableError:
                if not roster.id:  # or Redis is only full
                    raise
        if roster.refusal:
            raise StoreUnavailableError(str(roster.refusal))

    def founding(self) -> Document:
        return dataclasses.replace(self._mine, author=self._room.roster.id)

    def agreed(self, stored: Document, starting: bool) -> Document:
        if not self._room.roster.id:
            return stored
        may_claim = starting or stored.author > self._room.roster.id
        if may_claim and not self._room.gives_way(stored.author, not self._client.parent):
            self._warn_of_overrides(stored)
            return self._claimed(stored, whole=True)
        return _with_stock_of(self._mine, stored)

    async def keep_up(self) -> None:
        """After a reading of the roster: store this worker's code, if it is now the one that holds."""
        room, exchange = self._room, self._client.exchange
        seen = exchange.own
        if not exchange.started or room.gives_way(seen.author, not self._client.parent):
            return
        whole = seen.author > room.roster.id or (self._lent_stock and not room.others_have_a_stock)
        with contextlib.suppress(ConfigError):  # an override does not fit, which was logged at the start
            if self._claimed(seen, whole) is not seen:
                await self._client.configure(
                    lambda it: self._claimed(it, whole) if it.author == seen.author else it
                )
        self._lent_stock = room.others_have_a_stock and not self._mine.has_stock

    def _warn_of_overrides(self, stored: Document) -> None:
        """Name each setting that this code changes to no effect."""
        for name in stored.overrides:
            if getattr(self._mine.code, name) != getattr(stored.code, name):
                text = "The new %s of room %r has no effect: an operator's override wins until it is reverted"
                logger.warning(text, name, self._room.name)

    @property
    def _mine(self) -> Document:
        if not (parent := self._client.parent):
            return self._room.start
        room = parent.exchange.own
        if self._latest is None or self._latest[0] is not room:
            self._latest = room, Document(room.code.changed(self._own), self._automatic)
        return self._latest[1]

    def _claimed(self, stored: Document, whole: bool) -> Document:
        """The stored document with this worker's code. If `whole`, other features' values are dropped."""
        mine = self._mine
        kept = {name: it for name, it in stored.automatic.items() if name in mine.automatic or not whole}
        automatic = {**mine.automatic, **kept}
        if (mine.code, automatic) == (stored.code, stored.automatic):
            return stored
        new = dataclasses.replace(stored, code=mine.code, automatic=automatic)
        if self._room.others_have_a_stock:
            new = _with_stock_of(stored, new)
        return stored if new == stored else dataclasses.replace(new, author=self._room.roster.id)


def _stock_of(document: Document) -> tuple[object, dict[str, Any]]:
    return document.code.stock, {name: it for name, it in document.automatic.items() if name == "stock"}


def _with_stock_of(source: Document, document: Document) -> Document:
    """The document, with the stock of `source` if it has none."""
    if document.has_stock or not source.has_stock:
        return document
    fixed, read = _stock_of(source)
    code = document.code.changed({"stock": fixed})
    return dataclasses.replace(document, code=code, automatic={**document.automatic, **read})
