"""The Redis connections of a process, shared by everything that names the same store."""

import asyncio
import contextlib
import functools
import weakref
from typing import ClassVar

from redis.asyncio import Redis, RedisCluster
from redis.exceptions import NoPermissionError, SlotNotCoveredError

from waitroom_mw.errors import ConfigError
from waitroom_mw.runtime.pool import Pool
from waitroom_mw.runtime.redis_urls import Client, ClientFactory, client_factory


class Connections:
    """One pool for each node of a cluster, and for each event loop: a connection belongs to its loop."""

    _shared: ClassVar[weakref.WeakValueDictionary[object, "Connections"]] = weakref.WeakValueDictionary()

    def __init__(self, factory: ClientFactory, timeout: float) -> None:
        self.factory = factory
        self.timeout = timeout
        self.pools: dict[tuple[asyncio.AbstractEventLoop, str], Pool] = {}
        self.cluster: RedisCluster | None = None  # the last to connect, which knows where keys lie

    @classmethod
    def to(cls, store: str | ClientFactory, timeout: float) -> "Connections":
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
        return cls._shared.setdefault((store, timeout), cls(factory, timeout))

    def pool(self, key: str | None = None) -> Pool:
        """The connections to the server that has `key`."""
        where = asyncio.get_running_loop(), self._node(key)
        pool = self.pools.get(where)
        if pool is None:
            self.pools = {other: its for other, its in list(self.pools.items()) if not other[0].is_closed()}
            pool = self.pools[where] = Pool(self.factory, functools.partial(self._greet, key), self.timeout)
        return pool

    async def close(self) -> None:
        """Close this loop's connections. A later call opens new ones."""
        for where in list(self.pools):
            if where[0] is asyncio.get_running_loop():
                await self.pools.pop(where).close()

    def _node(self, key: str | None) -> str:
        if self.cluster is None or key is None:
            return ""
        try:
            node = self.cluster.get_node_from_key(key)
        except SlotNotCoveredError:
            return ""
        return node.name if node else ""

    async def _greet(self, key: str | None, client: Client) -> None:
        with contextlib.suppress(NoPermissionError):  # a refusal proves the connection too
            await (client.exists(key) if key else client.ping())
        if isinstance(client, RedisCluster):
            self.cluster = client
