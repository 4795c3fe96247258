"""A worker's way to the session store: the cache, kept true by the store's log of changes."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from waitroom_mw.runtime.batching import GroupCommit
from waitroom_mw.runtime.clock import Clock
from waitroom_mw.sessions.cache import NO_SESSION, Cache, Copy
from waitroom_mw.sessions.protocol import NEWS, NOTHING, Lifetime, Load, Operation, Renew, Reply, Result, Save

BATCH = 128
SYNC_INTERVAL = 0.4
TRUST = 1.0  # how long the cache counts without news from the store
MARGIN = 2.0  # this close to its end, a session is renewed on the request's path and not behind it


class Storage(Protocol):
    async def run(self, operations: Sequence[Operation], cursor: str) -> Reply: ...


class Client:
    """Every reply brings the changes since the last. Unlike pub/sub, that loses nothing in a reconnect."""

    def __init__(self, storage: Storage, cache: Cache, clock: Clock) -> None:
        self.cache = cache
        self._storage = storage
        self._clock = clock
        self._batches: GroupCommit[Operation | None, Result | Copy] = GroupCommit(self._commit, BATCH)
        self._cursor = ""
        self._trusted_until = float("-inf")
        self._to_renew: dict[str, Renew] = {}

    def cached(self, id: str, lifetime: Lifetime, version: float) -> Copy | None:
        copy, now = self.cache.copies.get(id), self._clock.monotonic()
        if copy is None or now > self._trusted_until or now > copy.sure_until or 0 < copy.version < version:
            return None
        if now > copy.renew_at:
            if self._clock.manual:  # time jumps, so the renewal cannot wait for a sync
                return None
            copy.renew_at = float("inf")
            self._to_renew[id] = Renew(id, lifetime)
        self.cache.copies.move_to_end(id)
        return copy

    async def load(self, load: Load) -> Copy:
        copy = await self._batches.submit(load)
        assert isinstance(copy, Copy)
        return copy

    async def send(self, *operations: Operation) -> list[Result]:
        """In one round trip. Raises StoreUnavailableError."""
        answers = [self._batches.submit(operation) for operation in operations]
        results = await asyncio.gather(*answers) if len(answers) > 1 else [await answers[0]]
        return [result for result in results if isinstance(result, Result)]

    async def sync(self) -> None:
        """Renew the sessions that were used, and hear the news."""
        renewals, self._to_renew = list(self._to_renew.values()), {}
        try:
            for start in range(0, len(renewals), BATCH):
                await self.send(*renewals[start : start + BATCH])
        except BaseException:
            for renewal in renewals:
                self.cache.drop(renewal.id)  # its next use loads it, which renews it
            raise
        if self.cache.copies:
            await self._batches.submit(None)

    async def _commit(self, batch: list[Operation | None]) -> list[Result | Copy]:
        # Those who missed the same session share one fetch, or find what the last batch brought.
        loads = {
            op.id: op
            for op in sorted((op for op in batch if isinstance(op, Load)), key=lambda op: op.version)
        }
        copies = {id: copy for id, op in loads.items() if (copy := self.cached(*op))}
        others = [op for op in batch if op is not None and not isinstance(op, Load)]
        missing = [op for id, op in loads.items() if id not in copies]
        results: list[Result] = []
        if others or missing or None in batch:
            results, fetched = await self._exchange(others, missing)
            copies |= fetched
        answers = iter(results)
        return [
            NOTHING if op is None else copies[op.id] if isinstance(op, Load) else next(answers)
            for op in batch
        ]

    async def _exchange(
        self, others: Sequence[Operation], loads: list[Load]
    ) -> tuple[list[Result], dict[str, Copy]]:
        cursor, sent_at = self._cursor, self._clock.monotonic()
        reply = await self._storage.run([*others, *loads], cursor)
        fetched = {
            load.id: _timed(Copy(load.id, result.version, result.fields), load.lifetime, result, sent_at)
            if result.version
            else NO_SESSION
            for load, result in zip(loads, reply.results[len(others) :], strict=True)
        }
        if cursor != self._cursor:  # a call from another event loop overtook this one
            self.cache.clear()
            return reply.results, fetched

        if reply.news is None:
            self.cache.clear()
        for operation, result in zip(others, reply.results, strict=False):
            self._apply(operation, result, sent_at)
        for id, version in reply.news or ():
            if (copy := self.cache.copies.get(id)) and not 0 < version <= copy.version:
                self.cache.drop(id)
        for id, copy in fetched.items():
            self.cache.put(id, copy)
        self._cursor = reply.cursor
        if len(reply.news or ()) == NEWS:  # too far behind to catch up in time
            self._cursor = ""
            self.cache.clear()
        self._trusted_until = sent_at + TRUST
        return reply.results, fetched

    def _apply(self, operation: Operation, result: Result, sent_at: float) -> None:
        """Bring the cache up to this worker's own write, which spares the next request a fetch."""
        if not isinstance(operation, Renew | Save):
            return
        copy = self.cache.copies.get(operation.id)
        if not result.version:
            self.cache.drop(operation.id)
        elif isinstance(operation, Renew):
            if copy:
                _timed(copy, operation.lifetime, result, sent_at)
        elif result.version == (before := copy or NO_SESSION).version + 1:
            fields = before.fields | operation.changed
            for field in operation.removed:
                fields.pop(field, None)
            copy = Copy(operation.id, result.version, fields)
            self.cache.put(operation.id, _timed(copy, operation.lifetime, result, sent_at))


def _timed(copy: Copy, lifetime: Lifetime, result: Result, at: float) -> Copy:
    copy.sure_until = at + min(result.idle_left, result.age_left) / 1000 - MARGIN
    copy.renew_at = at + (result.idle_left - lifetime.idle + lifetime.renew_after) / 1000
    return copy
