"""A worker's way to the session store: the cache, kept true by the store's log of changes."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from waitroom_mw.runtime.batching import GroupCommit
from waitroom_mw.runtime.clock import Clock
from waitroom_mw.runtime.lru import Recent
from waitroom_mw.sessions import fields as codec
from waitroom_mw.sessions.cache import NO_SESSION, Cache, Copy
from waitroom_mw.sessions.protocol import (
    FIELD_BYTES,
    NEWS,
    WORK,
    Group,
    Lifetime,
    Load,
    Operation,
    Renew,
    Reply,
    Result,
    Save,
    UserData,
)

BATCH = 128  # of small operations
ENDED = 20_000
SYNC_INTERVAL = 0.4
TRUST = 1.0  # how long the cache counts without news from the store
MARGIN = 2.0  # this close to its end, a session is renewed on the request's path and not behind it

Item: TypeAlias = Load | list[Operation]
"""An empty list only asks for the news."""
Answer: TypeAlias = Copy | list[Result] | None
"""None says that the script had done enough work before it came to this item."""


class Storage(Protocol):
    async def run(self, groups: Sequence[Group], cursor: str) -> Reply: ...


class Client:
    """Every reply brings the changes since the last. Unlike pub/sub, that loses nothing in a reconnect."""

    def __init__(self, storage: Storage, cache: Cache, clock: Clock) -> None:
        self.cache = cache
        self.ended: Recent[str, bool] = Recent(ENDED)
        """Ids that the log has announced as ended. It tells of those that left no trace, too."""
        self._storage = storage
        self._clock = clock
        self._batches: GroupCommit[Item, Answer] = GroupCommit(self._commit, WORK, _weight)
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
        copy = await self._submit(load)
        assert isinstance(copy, Copy)
        return copy

    async def send(self, *operations: Operation) -> list[Result]:
        """In one round trip. Raises StoreUnavailableError."""
        results = await self._submit(list(operations))
        assert isinstance(results, list)
        return results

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
            await self.send()

    async def _submit(self, item: Item) -> Answer:
        while (answer := await self._batches.submit(item)) is None:
            pass
        return answer

    async def _commit(self, batch: list[Item]) -> list[Answer]:
        # Those who missed the same session share one fetch, or find what the last batch brought.
        loads = {
            op.id: op
            for op in sorted((op for op in batch if isinstance(op, Load)), key=lambda op: op.version)
        }
        copies = {id: copy for id, op in loads.items() if (copy := self.cached(*op))}
        groups = [tuple(item) for item in batch if isinstance(item, list)]
        missing = [op for id, op in loads.items() if id not in copies]
        results: list[list[Result]] = []
        if groups or missing:
            results, fetched = await self._exchange(groups, missing)
            copies |= fetched
        answers = iter(results)
        return [copies.get(item.id) if isinstance(item, Load) else next(answers, None) for item in batch]

    async def _exchange(
        self, groups: list[Group], loads: list[Load]
    ) -> tuple[list[list[Result]], dict[str, Copy]]:
        cursor, sent_at = self._cursor, self._clock.monotonic()
        reply = await self._storage.run([*groups, *((load,) for load in loads)], cursor)
        fetched = {
            load.id: _timed(Copy(load.id, result.version, result.fields), load.lifetime, result, sent_at)
            if result.version
            else NO_SESSION
            for load, (result,) in zip(loads, reply.results[len(groups) :], strict=False)
        }
        for id, version in reply.news or ():
            if not version:
                self.ended.put(id, True)
        if cursor != self._cursor:  # a call from another event loop overtook this one
            self.cache.clear()
            return reply.results, fetched

        if reply.news is None:
            self.cache.clear()
        for group, results in zip(groups, reply.results, strict=False):
            for operation, result in zip(group, results, strict=True):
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
            fields = codec.updated(before.fields, operation.changed, operation.removed)
            copy = Copy(operation.id, result.version, fields)
            self.cache.put(operation.id, _timed(copy, operation.lifetime, result, sent_at))


def _weight(item: Item) -> int:
    if isinstance(item, Load):
        return WORK // BATCH
    writes = (op for op in item if isinstance(op, Save | UserData))
    fields = sum(len(op.changed) + len(op.removed) + codec.size(op.changed) // FIELD_BYTES for op in writes)
    return max(1, len(item)) * (WORK // BATCH) + fields


def _timed(copy: Copy, lifetime: Lifetime, result: Result, at: float) -> Copy:
    copy.sure_until = at + min(result.idle_left, result.age_left) / 1000 - MARGIN
    copy.renew_at = at + (result.idle_left - lifetime.idle + lifetime.renew_after) / 1000
    return copy
