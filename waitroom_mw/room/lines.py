"""The lines of one room on one store.

Every room has a line of its own, which carries the room's settings. In a plain room the visitors stand in
it. In a room with `key` they stand in the lines of their keys, which are made when needed, are silent
while idle, and are removed when no worker has used them for long.
"""

import asyncio
import contextlib
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.queue.client import LineClient
from waitroom_mw.queue.document import Document
from waitroom_mw.queue.exchange import FORGET_AFTER
from waitroom_mw.queue.ids import LineId
from waitroom_mw.queue.outage import OnOutage
from waitroom_mw.queue.protocol import Totals
from waitroom_mw.queue.stores import RedisStore
from waitroom_mw.queue.trail import Entry, Kind
from waitroom_mw.room.keyed.directory import MOST_LINES, Directory
from waitroom_mw.room.line import Line
from waitroom_mw.room.line.code import LineCode, RoomCode
from waitroom_mw.room.listeners import Listeners
from waitroom_mw.room.options import RoomConfig
from waitroom_mw.room.reporting import Reporter
from waitroom_mw.room.status import LineStatus
from waitroom_mw.room.storage import Storage
from waitroom_mw.runtime import options
from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.breaker import Breaker
from waitroom_mw.runtime.lru import Recent
from waitroom_mw.runtime.roster import Roster
from waitroom_mw.runtime.tasks import Job

logger = logging.getLogger("waitroom_mw")

KEY = re.compile(r"[A-Za-z0-9_-]{1,64}")
SWEEP_INTERVAL = 10
NOTE_USE_EVERY = 300
TIDY_EVERY = 60
AT_ONCE = 8
MOST_STEERED = 12  # lines on the dashboard, so that the busiest have room there too


class Lines:
    """The lines that a worker has of one room, and their upkeep."""

    def __init__(
        self,
        config: RoomConfig,
        listeners: Listeners,
        backend: Backend,
        on_outage: OnOutage,
        start: Document,
        roster: Roster,
    ) -> None:
        self.config = config
        self.storage = Storage(backend, config.name, roster)
        self.code = RoomCode(config.name, start, roster)
        self._on_outage = on_outage
        self.own = self._open("", start, {})
        self._reporter = Reporter(self.own, listeners)
        self._automatic = dict(start.automatic)
        if config.capacity_by_key:  # each line keeps its own, for which the room's is only a ceiling
            self._automatic.pop("capacity", None)
        self.presets = self.code.presets
        self.by_key: Recent[str, Line] = Recent(MOST_LINES)
        self.directory = Directory(self.storage.table)
        self._published: Recent[str, int] = Recent(MOST_LINES)  # key: the stamp of what was published
        self._tidied_at = float("-inf")
        self.poll_budget: float | None = None
        self.polls = 0.0
        """Polls a second over all workers: what they can carry, and what they serve."""
        self.after_sync: Job | None = None

    def __iter__(self) -> Iterator[Line]:
        """The lines that this worker has in memory."""
        return iter([self.own, *self.by_key.values()])

    def get(self, key: str) -> Line:
        """The line of a key, or without one the room's own."""
        if not key:
            return self.own
        line = self.by_key.get(key) or self._make(key)
        self.by_key.put(key, line)
        line.follow_room()
        return line

    def preset(self, key: str, **settings: Any) -> None:
        """For a feature, at the start: give one key's line settings that count as the code's own."""
        self.presets.setdefault(key, {}).update(settings)

    @property
    def named(self) -> dict[str, int]:
        """The keys that the options name, each with the capacity that its line would start with."""
        config, capacities = self.config, {}
        for key in [*config.named_keys, *self.presets]:
            with contextlib.suppress(Exception):  # the app's `capacity` may not know a key that has a title
                if KEY.fullmatch(key):
                    capacities[key] = self.common_capacity or self._adapted(config.capacity_of(key))
        return capacities

    @property
    def common_capacity(self) -> int | None:
        """The capacity that an operator has set for all the lines."""
        return self.own.settings.capacity if "capacity" in self.own.own.overrides else None

    def _adapted(self, capacity: int) -> int:
        """What adaptive capacity makes of a line's own."""
        adaptive: int = self.own.adjusted.get("capacity", capacity)
        return min(capacity, adaptive) if self.config.capacity_by_key else adaptive

    async def steered(self) -> list[Line]:
        """The lines that were last steered by themselves or sold out, as the store has them now."""
        return await self.read(await self.directory.steered(MOST_STEERED)) if self.config.key else []

    async def notable(self, busiest: Iterable[str], most: int) -> list[Line]:
        """The steered lines and the busiest, as the store has them now."""
        keys = [*await self.directory.steered(MOST_STEERED), *busiest]
        chosen = list(dict.fromkeys(keys))[:most]
        return await self.read(sorted(chosen, key=lambda key: (len(key), key)))

    async def exists(self, key: str) -> bool:
        return key in self.by_key or await self.directory.has(key)

    def report_events(self) -> None:
        """Have the lines report to a listener or a journal that has just been added."""
        for line in self:
            self._reporter.follow(line)

    def keep_trail(self, note: Callable[[Entry], None]) -> None:
        """For a journal: have the lines leave a trail, and give `note` what only this worker sees."""
        self.storage.trail.note = note
        self.report_events()

    def record_incident(self, name: str, is_open: bool) -> None:
        self.storage.trail.record(self.own.now(), Kind.INCIDENT, number=int(is_open), detail=name)

    def count_sales_by(self, what: Literal["shop", "completion"]) -> None:
        """For a feature, at the start: say what takes a unit of the stock."""
        self.storage.counted_by = what

    @property
    def longest_ttl(self) -> float:
        return max(line.client.view.longest_ttl for line in self) / 1000

    # Behind the requests

    @property
    def idle(self) -> bool:
        """Whether nobody is in the room, and this worker has had no use for it lately."""
        return self.own.client.idle and not (
            self.by_key or self.own.observer.has_unsent or self.own.inhabited
        )

    async def sync(self) -> None:
        """Sync the room's own line, and those of its keys that polls do not keep fresh."""
        own, due = self.own.client, []
        await own.sync()
        if self.own.by_request and not own.offline:
            await self.own.slots.look()
        for client in (line.client for line in self.by_key.values()):
            client.exchange.inherit(own.document)
            unheard_for = own.clock.monotonic() - client.passes.heard_at
            may_be_lost = client.sales and client.exchange.room_born != own.view.snapshot.born
            if client.has_unsent or may_be_lost or (client.inhabited and unheard_for > SWEEP_INTERVAL):
                due.append(client)
        await _sync(due)
        await self.report_observed(line for line in self if line.observer.has_unsent)
        await self.publish()
        if self.after_sync:
            await self.after_sync()

    async def tidy(self) -> None:
        """Forget the lines that this worker has not used for long, and remove those that no worker has."""
        now, directory = self.own.now(), self.directory
        await directory.migrate(now)
        if now < self._tidied_at + TIDY_EVERY:
            return
        self._tidied_at = now
        for key, line in list(self.by_key.items()):
            unused = line.client.idle and not line.client.sales  # which only this worker may know of, one day
            if unused and 0 < line.client.view.snapshot.time / 1000 < now - FORGET_AFTER:
                del self.by_key[key]
        while keys := await directory.claim_unused(AT_ONCE, now):
            await asyncio.gather(*map(self._remove, keys))

    async def keep_holders(self) -> None:
        """Report the holders as active. Call it from another thread, while the event loop is blocked."""
        backend = self.storage.backend
        assert backend.redis
        breaker = Breaker(backend.redis, f"the holders of a blocked worker in {self.config.name!r}")
        for line in self:
            await line.client.keep_holders(RedisStore(backend, breaker, line.id))
        if self.own.by_request:
            await self.own.slots.keep(self.storage.slot_store(breaker))

    async def report_observed(self, lines: Iterable[Line]) -> None:
        """Save what these lines have observed. With `key`, the room's own tally gets the peak over all."""
        if self.own.client.offline or not (observers := [line.observer for line in lines]):
            return
        for start in range(0, len(observers), AT_ONCE):
            await asyncio.gather(*(observer.flush() for observer in observers[start : start + AT_ONCE]))
        if self.config.key and any(observer is not self.own.observer for observer in observers):
            unsaved = self.own.observer.unsaved
            unsaved.peak = max(unsaved.peak, sum(line.client.view.snapshot.active for line in self))
            await self.own.observer.flush()

    async def read(self, keys: Iterable[str]) -> list[Line]:
        lines = []
        for key in keys:
            with contextlib.suppress(ConfigError):  # the app no longer has this key
                lines.append(self.get(key))
        await _sync([line.client for line in lines])
        return lines

    def _make(self, key: str) -> Line:
        if not KEY.fullmatch(key):
            raise options.bad("key", key[:80], "use up to 64 letters, digits, hyphens and underscores")
        parent = self.own.client
        own = {"capacity": self.config.capacity_of(key), **self.presets.get(key, {})}
        line = self._open(key, Document(parent.exchange.own.code.changed(own), self._automatic), own)
        line.client.parent, line.client.exchange.is_worker = parent, parent.exchange.is_worker
        self._reporter.follow(line)
        return line

    def _open(self, key: str, start: Document, own: dict[str, Any]) -> Line:
        id, storage = LineId(self.config.name, key), self.storage
        line = Line(
            id,
            self.config,
            storage,
            LineClient(storage.store(id), start, storage.backend.clock, self._on_outage),
        )
        line.client.exchange.code = line.code = LineCode(self.code, line.client, own)
        return line

    async def listed(self) -> dict[str, tuple[LineStatus, Totals]]:
        await self.publish()
        return await self.directory.lines() if self.config.key else {}

    async def publish(self) -> None:
        """List what this worker has seen of its lines. While the store refuses that, it is left for later."""
        if self.config.key:
            try:
                await self.directory.migrate(self.own.now())
            except StoreUnavailableError:
                return
        writes, stamps, born = [], {}, self.own.client.view.snapshot.born
        for key, line in self.by_key.items():
            seen, before = line.client.view.snapshot, self._published.get(key, 0)
            if seen.stamp > before and seen.stamp >= born:  # or it is from before a loss of data
                stamps[key] = seen.stamp
                figures = LineStatus(seen.active, seen.waiting, seen.away, line.settings.capacity)
                writes.append(self.directory.publish(key, figures, line.client.view.totals))
                if line.client.left == 0:
                    writes.append(self.directory.note_steered(key, seen.time / 1000, is_open=False))
                if seen.stamp // 1e6 // NOTE_USE_EVERY != before // 1e6 // NOTE_USE_EVERY:
                    writes.append(self.directory.note_use(key, seen.time / 1000))
        with contextlib.suppress(StoreUnavailableError):
            await asyncio.gather(*writes)
            for key, stamp in stamps.items():
                self._published.put(key, stamp)

    async def _remove(self, key: str) -> None:
        with contextlib.suppress(ConfigError):  # the app may have this key again some day
            client = self._make(key).client
            await client.sync()
            if await client.exchange.remove():
                await self.directory.remove(key, client.view.totals)


async def _sync(clients: Sequence[LineClient]) -> None:
    for start in range(0, len(clients), AT_ONCE):
        await asyncio.gather(*(client.sync() for client in clients[start : start + AT_ONCE]))
