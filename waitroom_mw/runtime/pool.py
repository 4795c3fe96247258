"""Open connections to one Redis server, on one event loop.

Each is a client of its own that carries one call at a time. It is opened and greeted in the background
before any call gets it, so a handshake never uses up a call's time, whatever the kind of client.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeAlias, TypeVar

import anyio
from redis.exceptions import (
    ClusterError,
    DataError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
    ResponseError,
)
from redis.exceptions import ConnectionError as RedisConnectionError

from waitroom_mw.runtime.redis_urls import Client, ClientFactory
from waitroom_mw.runtime.tasks import spawn

T = TypeVar("T")
Command: TypeAlias = Callable[[Client], Awaitable[T]]

CONNECTIONS = 8  # more calls wait their turn, so a busy pool is no error
HANDSHAKE = 10  # the time to open a connection, in times the timeout of a call
RETRY_EVERY = 0.4
CANCEL_EVERY = 0.02
KEEP_ALIVE = 15  # a NAT or a load balancer may drop what has been idle for a minute, and tell nobody
LOOKS = 60  # how often an idle loop looks at the time before a deadline
TURNS = 40  # a new connection to Redis needs 17 turns of the loop, and a call 3
ERRORS = (RedisError, RedisClusterException, OSError)


class PoolClosedError(RedisConnectionError):
    """Another user of the pool has closed it, as each does when the worker stops. That is no outage."""


class StillConnectingError(TimeoutError):
    """The first connection takes longer to open than a call may wait. That is no outage yet."""


class Deadline:
    """A time limit that a busy or blocked event loop cannot use up.

    It calls `then` once `seconds` have passed and the loop has had `turns` to read a reply. On an idle
    loop only the time counts. On a busy one a reply can lie unread for many turns, through no fault of Redis.
    """

    __slots__ = ("_ends", "_step", "_then", "_timer", "_turns")

    def __init__(self, seconds: float, then: Callable[[], object], turns: int = TURNS) -> None:
        self._ends = time.monotonic() + seconds
        self._step = seconds / LOOKS * TURNS / turns
        self._then, self._turns = then, turns

    def __enter__(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._step, self._look)

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        self._turns -= 1
        if self._turns > 0 or time.monotonic() < self._ends:
            self.__enter__()
        else:
            self._then()


class Pool:
    """A pool of connections. After a failure every call is refused at once, until a new connection opens."""

    def __init__(self, factory: ClientFactory, greet: Command[object], timeout: float) -> None:
        self._factory, self._greet, self._timeout = factory, greet, timeout
        self._failure: Exception | None = None
        self._clients: set[Client] = set()  # all that are not closed yet
        self._idle: list[Client] = []  # the last used is last
        self._fewest_idle = 0  # since the last keep-alive
        self._busy = self._opening = 0
        self._waiting: deque[asyncio.Future[Client]] = deque()
        self._settled = asyncio.Event()
        self._closing = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._keeper = spawn(self._keep())

    async def run(self, command: Command[T]) -> T:
        """Run a command, or raise one of ERRORS. If its connection was dropped, it runs on a new one."""
        try:
            return await self._attempt(command, last=False)
        except RedisConnectionError:
            return await self._attempt(command, last=True)

    async def connect(self) -> None:
        """Wait until the first connection has opened, or has failed to."""
        if not self._clients and not self._opening:
            self._open()
        await self._settled.wait()

    async def close(self) -> None:
        self._closing.set()
        await self._keeper

    async def _attempt(self, command: Command[T], last: bool) -> T:
        client, usable, outcome = await self._take(), False, anyio.CancelScope()
        error: Exception = TimeoutError(f"no answer in {self._timeout:g} s")

        def abandon() -> None:
            """Give this connection up as dropped: it is silent while Redis greets a new one."""
            nonlocal error
            if not usable and not outcome.cancel_called:
                error = RedisConnectionError("the connection was dropped")
                outcome.cancel()
                self._drop_idle()

        doubt = Deadline(self._timeout / 2, lambda: self._open(abandon), TURNS // 4)
        try:
            with outcome, doubt, Deadline(self._timeout, outcome.cancel):
                result = await command(client)
                usable = True
                return result
            raise error
        except ERRORS as failure:
            usable = _leaves_it_usable(failure)
            if isinstance(failure, RedisConnectionError) and not last:
                if failure is not error:
                    self._drop_idle()
            elif not usable:
                self._fail(failure)
            raise
        finally:
            self._busy -= 1
            self._put(client) if usable else self._drop(client)
            usable = True  # a spare connection that opens from now on proves nothing

    async def _take(self) -> Client:
        if self._failure:
            raise self._failure.with_traceback(None)
        if self._idle:
            self._busy += 1
            self._fewest_idle = min(self._fewest_idle, len(self._idle) - 1)
            return self._idle.pop()
        turn: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._grow()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled() and not turn.exception():
                self._busy -= 1
                self._put(turn.result())
            raise

    def _put(self, client: Client) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                self._busy += 1
                return turn.set_result(client)
        if self._failure or self._busy + len(self._idle) >= CONNECTIONS:
            return self._drop(client)
        return self._idle.append(client)

    def _grow(self) -> None:
        if self._waiting and not self._opening and self._busy < CONNECTIONS:
            self._open()

    def _open(self, opened: Callable[[], None] = lambda: None) -> None:
        self._opening += 1
        self._start(self._handshake(opened))

    async def _handshake(self, opened: Callable[[], None]) -> None:
        self._clients.add(client := self._factory())
        limit = self._timeout * HANDSHAKE
        try:
            with (
                anyio.CancelScope() as scope,
                Deadline(limit, scope.cancel),
                Deadline(self._timeout, self._stop_waiting),
            ):
                await self._greet(client)
            if scope.cancelled_caught:
                raise TimeoutError(f"no connection in {limit:g} s")
        except ERRORS as error:
            self._fail_if_empty(error)
            self._drop(client)
        else:
            self._failure = None
            opened()
            self._put(client)
            asyncio.get_running_loop().call_soon(self._grow)
        finally:
            self._opening -= 1
            self._settled.set()

    def _stop_waiting(self) -> None:
        if self._failure is None:
            self._fail_if_empty(StillConnectingError("the connection is not open yet"))

    def _fail_if_empty(self, error: Exception) -> None:
        """Count the pool as failed if no connection is open. Any that is will tell how Redis is."""
        if not self._busy and not self._idle:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if isinstance(self._failure, PoolClosedError):
            return
        if self._failure is None:
            self._start(self._reconnect())
        self._failure = error
        self._drop_idle()
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_exception(error)

    async def _reconnect(self) -> None:
        """Connect until it works. Attempts overlap, since one may hang, and each finds the server afresh."""
        await asyncio.sleep(RETRY_EVERY)
        while self._failure:
            self._open()
            await asyncio.sleep(RETRY_EVERY)

    def _drop_idle(self, count: int | None = None) -> None:
        dropped = self._idle[:count]
        del self._idle[:count]
        for client in dropped:
            self._drop(client)

    def _drop(self, client: Client) -> None:
        self._start(self._disconnect(client))
        self._grow()

    async def _disconnect(self, client: Client) -> None:
        with anyio.move_on_after(1, shield=True), contextlib.suppress(Exception):
            await client.aclose()
        self._clients.discard(client)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        if self._closing.is_set():
            return work.close()
        self._tasks.add(task := spawn(work))
        return task.add_done_callback(self._tasks.discard)

    async def _keep(self) -> None:
        """Keeps one connection alive and closes those not needed. Closes all when the loop ends."""
        try:
            while not self._closing.is_set():
                with anyio.move_on_after(KEEP_ALIVE) as period:
                    await self._closing.wait()
                if period.cancelled_caught:
                    self._drop_idle(max(0, min(self._fewest_idle, len(self._idle) - 1)))
                    self._fewest_idle = len(self._idle)
                    self._start(self._keep_alive())
        finally:
            self._closing.set()
            while self._tasks:  # redis-py can swallow a cancellation, and then connect a closed client again
                for task in self._tasks:
                    task.cancel()
                await asyncio.wait(self._tasks, timeout=CANCEL_EVERY)
            self._fail(PoolClosedError("the connections are closed"))
            for client in list(self._clients):
                await self._disconnect(client)

    async def _keep_alive(self) -> None:
        with contextlib.suppress(*ERRORS):
            await self.run(self._greet)


def _leaves_it_usable(error: Exception) -> bool:
    """Whether Redis refused only this command. A replica or a broken cluster calls for a new client."""
    return isinstance(error, ResponseError | DataError) and not isinstance(
        error, ReadOnlyError | ClusterError
    )
