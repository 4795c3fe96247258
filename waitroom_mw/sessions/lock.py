"""An exclusive lock for long jobs, over all workers."""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import anyio

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.runtime.clock import Clock
from waitroom_mw.runtime.lease import Lease, Leases
from waitroom_mw.runtime.signing import new_id
from waitroom_mw.runtime.tasks import spawn

LASTS = 120
REFRESH = 30
LOOK_EVERY = 0.1


@dataclass(frozen=True)
class Holder:
    owner: str
    reason: str
    since: datetime


class LockHeldError(RuntimeError):
    def __init__(self, name: str, holder: Holder) -> None:
        why = f" for {holder.reason!r}" if holder.reason else ""
        super().__init__(f"lock {name!r} is held by {holder.owner!r}{why} since {holder.since:%F %T} UTC")
        self.holder = holder


class LockLostError(RuntimeError):
    """The lock went stale while its block ran, so somebody else may have held it meanwhile."""


class Lock:
    """A lock from `SessionStore.lock`. It lasts 120 s, and refreshes itself every 30 s until released."""

    def __init__(self, leases: Leases, clock: Clock, name: str, owner: str, reason: str, wait: float) -> None:
        self.name = name
        self._leases = leases
        self._clock = clock
        self._note = json.dumps([owner, reason])
        self._wait = wait
        self._token: str | None = None
        self._refreshed_at = 0.0
        self._taken_over = False

    @property
    def lost(self) -> bool:
        """Whether the lock was acquired, and is no longer certain to be this holder's."""
        stale = self._clock.monotonic() >= self._refreshed_at + LASTS
        return self._token is not None and (self._taken_over or stale)

    async def acquire(self) -> bool:
        """Take the lock if it is free, or comes free within `wait`."""
        return await self._acquire() is None

    async def release(self) -> bool:
        """Release the lock, and return whether it was still held. Another's lock is never released."""
        token, self._token = self._token, None
        if token is None:
            return False
        self._refreshing.cancel()
        with anyio.CancelScope(shield=True):
            lease = await self._leases.run("release", self.name, token)
        return lease is not None and lease.token == token

    async def holder(self) -> Holder | None:
        lease = await self._leases.run("look", self.name)
        return _holder(lease) if lease else None

    async def refresh(self) -> bool:
        """Refresh it now, and say whether it is still held: the check before a step that cannot be undone."""
        token, asked_at = self._token, self._clock.monotonic()
        if token is None:
            return False
        lease = await self._leases.run("renew", self.name, token, seconds=LASTS)
        held = lease is not None and lease.token == token
        if token == self._token:
            self._refreshed_at, self._taken_over = asked_at, not held
        return held

    async def __aenter__(self) -> Self:
        if other := await self._acquire():
            raise LockHeldError(self.name, _holder(other))
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        try:
            held = await self.release()
        except StoreUnavailableError:  # it goes stale by itself
            held = not self._taken_over and self._clock.monotonic() < self._refreshed_at + LASTS
        if not held and kind is None:
            raise LockLostError(f"lock {self.name!r} was lost before its block ended")

    async def _acquire(self) -> Lease | None:
        """Try to take the lock. Return the other owner's lease, if one is in the way."""
        token, give_up_at = new_id(), self._clock.monotonic() + self._wait
        while True:
            asked_at = self._clock.monotonic()
            lease = await self._leases.run("take", self.name, token, self._note, LASTS)
            if lease and lease.token == token:
                self._token, self._refreshed_at, self._taken_over = token, asked_at, False
                self._refreshing = anyio.CancelScope()
                spawn(self._keep_fresh(self._refreshing))
                return None
            if asked_at >= give_up_at:
                return lease
            await asyncio.sleep(LOOK_EVERY)

    async def _keep_fresh(self, scope: anyio.CancelScope) -> None:
        with scope:
            while not self.lost:
                await anyio.sleep(LOOK_EVERY)  # and not for 30 s, since the clock may be a manual one
                if self._clock.monotonic() >= self._refreshed_at + REFRESH:
                    with contextlib.suppress(StoreUnavailableError):
                        await self.refresh()


def _holder(lease: Lease) -> Holder:
    owner, reason = json.loads(lease.note)
    return Holder(owner, reason, datetime.fromtimestamp(lease.since / 1000, UTC))
