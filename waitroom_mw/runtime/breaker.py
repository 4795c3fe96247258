"""Redis calls with a deadline, behind a circuit breaker."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from importlib.resources import files
from typing import Any, TypeVar

import anyio
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import NoScriptError, RedisClusterException, RedisError

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.runtime.connection import Connections
from waitroom_mw.runtime.redis_urls import Client

logger = logging.getLogger("waitroom_mw")
T = TypeVar("T")

TICK = 0.1
DEADLINE_TICKS = 6
COOLDOWN = 0.25


class Script:
    """A Lua script from package data. It may be split over files, which share one scope."""

    def __init__(self, package: str, *names: str) -> None:
        parts = (files(package).joinpath("lua", name).read_text("utf-8") for name in names)
        # With this first line, a Redis that is out of memory or a replica refuses the script whole.
        self._source = "\n".join(("#!lua", *parts))
        self._sha = hashlib.sha1(self._source.encode(), usedforsecurity=False).hexdigest()

    async def __call__(self, client: Client, keys: Sequence[str], args: Sequence[str | bytes | int]) -> Any:
        try:
            return await client.evalsha(self._sha, len(keys), *keys, *args)
        except NoScriptError:
            return await client.eval(self._source, len(keys), *keys, *args)


class Breaker:
    """One user's way to Redis. After a failure it refuses at once, but for one probe at a time."""

    def __init__(self, connections: Connections, name: str) -> None:
        self.down = False
        self.on_change: Callable[[bool], None] = lambda down: None
        self._connections = connections
        self._name = name
        self._down_since = self._probe_at = 0.0

    async def run(self, script: Script, keys: Sequence[str], *args: str | bytes | int) -> Any:
        return await self.call(lambda client: script(client, keys, args))

    async def call(self, command: Callable[[Client], Awaitable[T]]) -> T:
        """Run `command`, which must be safe to run twice, or raise StoreUnavailableError."""
        while True:
            pool = self._connections.pool()
            async with pool.turns:
                if pool.retired.is_set():
                    continue
                probing = self._admit()
                try:
                    result = await _within_deadline(command, pool.client)
                except (RedisError, RedisClusterException, OSError) as error:
                    # A new client looks up DNS, the sentinels or the cluster's slots afresh.
                    pool.retired.set()
                    raise self._failed(error) from error
                if probing:
                    self._recovered()
                return result

    def _admit(self) -> bool:
        """Whether this call is the probe of an outage. Raises if it is not time for one."""
        if self.down:
            if time.monotonic() < self._probe_at:
                raise StoreUnavailableError(f"Redis is unavailable to {self._name}")
            self._probe_at = time.monotonic() + TICK * DEADLINE_TICKS + COOLDOWN
        return self.down

    def _failed(self, error: Exception) -> StoreUnavailableError:
        message = f"Redis is unavailable to {self._name}: {type(error).__name__}: {error}"
        self._probe_at = time.monotonic() + COOLDOWN
        if not self.down:
            self.down, self._down_since = True, time.monotonic()
            logger.error("Outage: %s", message)
            self.on_change(True)
        return StoreUnavailableError(message)

    def _recovered(self) -> None:
        if self.down:
            self.down = False
            lasted = time.monotonic() - self._down_since
            logger.warning("Outage over: Redis is back for %s after %.1f s", self._name, lasted)
            self.on_change(False)


async def _within_deadline(command: Callable[[Client], Awaitable[T]], client: Client) -> T:
    """The deadline counts ticks of the event loop, so that an overloaded worker does not blame Redis."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick(left: int) -> None:
        nonlocal timer
        if left:
            timer = loop.call_later(TICK, tick, left - 1)
        else:
            scope.cancel()

    timer = loop.call_later(TICK, tick, DEADLINE_TICKS - 1)
    with anyio.CancelScope() as scope:
        try:
            return await command(client)
        except RedisConnectionError:
            return await command(client)  # a proxy may have closed an idle connection
        finally:
            timer.cancel()
    raise TimeoutError(f"no answer in {TICK * DEADLINE_TICKS:.1f} s")
