"""The session store, and what can be done with it outside a request."""

import os
import socket

from waitroom_mw.runtime import options
from waitroom_mw.runtime.backend import DEFAULT_TIMEOUT, Backend
from waitroom_mw.runtime.breaker import Breaker
from waitroom_mw.runtime.clock import Clock
from waitroom_mw.runtime.lease import EmbeddedLeases, Leases, RedisLeases
from waitroom_mw.runtime.options import Duration
from waitroom_mw.runtime.redis_urls import ClientFactory
from waitroom_mw.sessions.cache import Cache
from waitroom_mw.sessions.client import Client, Storage
from waitroom_mw.sessions.embedded import EmbeddedSessions
from waitroom_mw.sessions.lock import Lock
from waitroom_mw.sessions.on_redis import RedisSessions
from waitroom_mw.sessions.protocol import Delete, UserSessions

BARRED_FOR = 400 * 86_400_000  # no browser keeps a cookie longer


class SessionStore:
    """In a handler this is `request.session.store`. Elsewhere, make one with the middleware's `store`."""

    def __init__(
        self,
        store: str | ClientFactory | None = None,
        *,
        store_timeout: Duration = DEFAULT_TIMEOUT,
        namespace: str = "waitroom",
        clock: Clock | None = None,
        cache_entries: int = 50_000,
        cache_bytes: int = 64 * 1024 * 1024,
    ) -> None:
        self.backend = backend = Backend.open(store, namespace, clock, timeout=store_timeout)
        storage: Storage = EmbeddedSessions(backend.clock)
        self._leases: Leases = EmbeddedLeases(backend.clock)
        if backend.redis:
            storage = RedisSessions(backend, Breaker(backend.redis, "sessions"))
            self._leases = RedisLeases(backend, Breaker(backend.redis, "locks"))
        cache = Cache(
            options.whole("cache_entries", cache_entries, 0, 10**8),
            options.whole("cache_bytes", cache_bytes, 0, 10**12),
        )
        self.client = Client(storage, cache, backend.clock)

    async def end_sessions(self, user: str | int) -> None:
        """End every session that `regenerate(user=...)` tied to this user, or that has yet to move in.

        Their own area stays.
        """
        # Asking again finds a session that moved to a new id meanwhile.
        while ids := (await self.client.send(UserSessions(str(user), BARRED_FOR)))[0].fields:
            await self.client.send(*(Delete(id, str(user)) for id in ids))

    def lock(self, name: str, *, owner: str | None = None, reason: str = "", wait: Duration = 0) -> Lock:
        """An exclusive lock. Others see `owner`, by default this process, and `reason`."""
        owner = f"{socket.gethostname()}:{os.getpid()}" if owner is None else str(owner)
        seconds = options.seconds("wait", wait, 0, 86_400)
        return Lock(self._leases, self.backend.clock, name, owner, reason, seconds)
