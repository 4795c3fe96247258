"""Group commit: what arrives while one round trip is in flight goes together in the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from waitroom_mw.runtime.tasks import spawn

T = TypeVar("T")
R = TypeVar("R")


class GroupCommit(Generic[T, R]):
    """No timer is involved, so a lone caller waits for nobody.

    The queue holds one entry for each caller that awaits an answer, so the server's own limit on
    open requests bounds it. A caller that is cancelled leaves the others unharmed.

    A batch holds `limit` items. With `weight`, it holds items that weigh that much together, or one heavier.
    """

    def __init__(
        self,
        send: Callable[[list[T]], Awaitable[Sequence[R]]],
        limit: int,
        weight: Callable[[T], int] = lambda item: 1,
    ) -> None:
        self._send = send
        self._limit = limit
        self._weight = weight
        self._queues: dict[asyncio.AbstractEventLoop, deque[tuple[T, asyncio.Future[R]]]] = {}

    def submit(self, item: T) -> asyncio.Future[R]:
        loop = asyncio.get_running_loop()
        queue = self._queues.get(loop)
        if queue is None:
            queue = self._queues[loop] = deque()
            spawn(self._drain(loop, queue))
        answer: asyncio.Future[R] = loop.create_future()
        queue.append((item, answer))
        return answer

    async def _drain(
        self, loop: asyncio.AbstractEventLoop, queue: deque[tuple[T, asyncio.Future[R]]]
    ) -> None:
        try:
            while queue:
                # The next batch leaves before this one's callers wake, so the store works while they do.
                batch: list[tuple[T, asyncio.Future[R]]] = []
                room = self._limit
                while queue and room > 0:
                    room -= self._weight(queue[0][0])
                    if room >= 0 or not batch:
                        batch.append(queue.popleft())
                await self._commit(batch)
                if room <= 0:
                    await asyncio.sleep(0)  # an embedded store answers without yielding
        finally:
            del self._queues[loop]

    async def _commit(self, batch: list[tuple[T, asyncio.Future[R]]]) -> None:
        try:
            results = await self._send([item for item, _ in batch])
        except Exception as error:
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)
        else:
            for (_, answer), result in zip(batch, results, strict=True):
                if not answer.done():
                    answer.set_result(result)
