"""The lines of a room that has one for each key: made when needed, silent while idle, and then removed."""

import asyncio
import contextlib
import dataclasses
import re
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.queue.client import LineClient
from waitroom_mw.queue.exchange import FORGET_AFTER
from waitroom_mw.queue.protocol import Totals
from waitroom_mw.room.directory import MOST_LINES, TAG, Directory, tag_of
from waitroom_mw.room.operations import Operations
from waitroom_mw.room.status import Brief, Status
from waitroom_mw.runtime import options
from waitroom_mw.runtime.lru import Recent

R = TypeVar("R", bound=Operations)

KEY = re.compile(r"[A-Za-z0-9_-]{1,64}")
SWEEP_INTERVAL = 10
NOTE_USE_EVERY = 300
TIDY_EVERY = 60
AT_ONCE = 8
RELEASES = 10_000


class KeyedLines(Generic[R]):
    def __init__(self, whole: LineClient, make: Callable[[str], R], directory: Directory) -> None:
        self.made: Recent[str, R] = Recent(MOST_LINES)
        self.directory = directory
        self._whole, self._make = whole, make
        self._published: Recent[str, int] = Recent(MOST_LINES)  # key: the stamp of what was published
        self._releases: deque[str] = deque(maxlen=RELEASES)  # whose line was not found in an outage
        self._tidied_at: float | None = None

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
        return key in self.made or bool(KEY.fullmatch(key) and await self.directory.has(key))

    async def find(self, visit_id: str) -> R | None:
        """The line of a visit. Its id tells which; for one that does not, the lines in use are asked."""
        await self.publish()
        if key := await self.directory.key_of(visit_id[:TAG]):
            with contextlib.suppress(ConfigError):  # the app no longer has this key
                if (await self.get(key).lookup(visit_id)).state != "unknown":
                    return self.get(key)
        for key, (brief, _) in (await self.directory.lines()).items():
            with contextlib.suppress(ConfigError):
                if any(brief[:3]) and (await self.get(key).lookup(visit_id)).state != "unknown":
                    return self.get(key)
        return None

    async def release(self, visit_id: str) -> None:
        try:
            room = await self.find(visit_id)
        except StoreUnavailableError:
            room = next((it for key, it in self.made.items() if tag_of(key) == visit_id[:TAG]), None)
            if room is None:
                self._releases.append(visit_id)
        if room:
            await room.release(visit_id)

    async def sync(self) -> None:
        """Polls sweep a line and bring its news, so it needs a call of its own only for what is left."""
        now, due = self._whole.clock.monotonic(), []
        for room in self.made.values():
            line = room.line
            line.exchange.inherit(self._whole.document)
            if line.has_unsent or (line.inhabited and now - line.passes.heard_at > SWEEP_INTERVAL):
                due.append(line)
        for start in range(0, len(due), AT_ONCE):
            await asyncio.gather(*(line.sync() for line in due[start : start + AT_ONCE]))
        await self.publish()
        for _ in range(0 if self._whole.offline else len(self._releases)):
            await self.release(self._releases.popleft())

    async def publish(self) -> None:
        """List what this worker has seen of its lines. While the store refuses that, it is left for later."""
        writes, stamps = [], {}
        for key, room in self.made.items():
            seen, before = room.line.view.snapshot, self._published.get(key, 0)
            if seen.stamp > before:
                stamps[key] = seen.stamp
                brief = Brief(seen.active, seen.waiting, seen.away, room.line.settings.capacity)
                writes.append(self.directory.publish(key, brief, room.line.view.totals))
                if seen.stamp // 1e6 // NOTE_USE_EVERY != before // 1e6 // NOTE_USE_EVERY:
                    writes.append(self.directory.note_use(key, seen.time / 1000))
        with contextlib.suppress(StoreUnavailableError):
            await asyncio.gather(*writes)
            for key, stamp in stamps.items():
                self._published.put(key, stamp)

    async def tidy(self) -> None:
        """Forget the lines that this worker has not used for long, and remove those that no worker has."""
        now = self._whole.view.seconds()
        if self._tidied_at is None:  # a worker of an earlier release lists a line, but notes no use
            await asyncio.gather(
                *(self.directory.note_use(it, now, expect="") for it in await self.directory.lines())
            )
        elif now < self._tidied_at + TIDY_EVERY:
            return
        self._tidied_at = now
        for key, room in list(self.made.items()):
            if room.line.idle and 0 < room.line.view.snapshot.time / 1000 < now - FORGET_AFTER:
                del self.made[key]
        while keys := await self.directory.claim_unused(AT_ONCE, now):
            await asyncio.gather(*map(self._remove, keys))

    async def _remove(self, key: str) -> None:
        with contextlib.suppress(ConfigError):  # the app may have this key again some day
            line = self._make(key).line
            await line.sync()
            if await line.exchange.remove():
                await self.directory.remove(key, line.view.totals)

    async def listed(self) -> dict[str, tuple[Brief, Totals]]:
        await self.publish()
        return await self.directory.lines()

    async def summed(self, status: Status) -> Status:
        listed, removed = await self.listed(), await self.directory.removed_totals()
        lines = {key: brief for key, (brief, _) in listed.items()}
        sums = Brief(*map(sum, zip(Brief(0, 0, 0, 0), *lines.values(), strict=True)))
        totals = Totals(*map(sum, zip(removed, *(totals for _, totals in listed.values()), strict=True)))
        rate = totals.completed / totals.ended if totals.completed and totals.ended else None
        return dataclasses.replace(
            status, **sums._asdict(), eta=None, completion_rate=rate, totals=totals, lines=lines
        )
