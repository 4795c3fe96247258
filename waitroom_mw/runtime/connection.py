"""The Redis connections of a process, shared by everything that names the same store."""

import asyncio
import contextlib
import weakref
from typing import ClassVar

import anyio
from redis.asyncio import Redis, RedisCluster

from waitroom_mw.errors import ConfigError
from waitroom_mw.runtime.redis_urls import Client, ClientFactory, client_factory
from waitroom_mw.runtime.tasks import spawn

CONNECTIONS = 8  # calls in flight on one loop; more wait their turn, so a busy pool is no error


class Pool:
    """One client on one event loop. It closes when the loop ends, or once it is retired and idle."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.turns = asyncio.Semaphore(CONNECTIONS)
        self.retired = asyncio.Event()
        self.closed = spawn(self._close_at_the_end())

    async def _close_at_the_end(self) -> None:
        try:
            await self.retired.wait()
            for _ in range(CONNECTIONS):
                await self.turns.acquire()
        finally:
            self.retired.set()
            with anyio.move_on_after(1, shield=True), contextlib.suppress(Exception):
                await self.client.aclose()


class Connections:
    """A connection belongs to the loop that opened it, so each loop gets a pool of its own."""

    _shared: ClassVar[weakref.WeakValueDictionary[object, "Connections"]] = weakref.WeakValueDictionary()

    def __init__(self, factory: ClientFactory) -> None:
        self._factory = factory
        self._pools: dict[asyncio.AbstractEventLoop, Pool] = {}

    @classmethod
    def to(cls, store: str | ClientFactory) -> "Connections":
        if isinstance(store, str):
            store = store.strip()
        elif not callable(store):
            raise ConfigError(
                f"store is a {type(store).__name__}: use a Redis URL, or a function that returns a new "
                "redis.asyncio client, since a client serves only one event loop"
            )
        factory = client_factory(store) if isinstance(store, str) else store
        if not isinstance(client := factory(), Redis | RedisCluster):
            kind = f"{type(client).__module__}.{type(client).__name__}"
            raise ConfigError(f"store returned a {kind}: return a redis.asyncio Redis or RedisCluster")
        return cls._shared.setdefault(store, cls(factory))

    def pool(self) -> Pool:
        loop = asyncio.get_running_loop()
        pool = self._pools.get(loop)
        if pool is None or pool.retired.is_set():
            self._pools = {other: its for other, its in list(self._pools.items()) if not other.is_closed()}
            pool = self._pools[loop] = Pool(self._factory())
        return pool

    async def close(self) -> None:
        """Close this loop's connections. A later call opens new ones."""
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            pool.retired.set()
            await pool.closed
