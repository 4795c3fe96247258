"""A room's slots for requests, as one process uses them."""

import asyncio
import math
from collections.abc import Callable

from waitroom_mw.queue.client import LineClient
from waitroom_mw.queue.protocol import UNLIMITED
from waitroom_mw.queue.slots.protocol import Call, Figures
from waitroom_mw.queue.slots.stores import Store
from waitroom_mw.queue.slots.worker import Worker

LONGEST_RETRY = 60  # stock clients ignore a longer Retry-After


class Slots:
    def __init__(self, store: Store, line: LineClient, count_workers: Callable[[], int]) -> None:
        self._store, self._line, self._count_workers = store, line, count_workers
        self._workers: dict[asyncio.AbstractEventLoop, Worker] = {}
        self._next_recall = -math.inf
        self.figures = Figures()
        """As of the last `look`."""

    def worker(self) -> Worker:
        """The part of the running event loop. A test client may run several loops."""
        if (worker := self._workers.get(loop := asyncio.get_running_loop())) is None:
            worker = Worker(self._store, self._line, self._share_of)
            self._workers = {it: its for it, its in self._workers.items() if not it.is_closed()} | {
                loop: worker
            }
        return worker

    async def look(self) -> Figures:
        """Ask the store. An outage raises StoreUnavailableError."""
        worker = self.worker()
        await worker.flush()
        self.figures = (await self._store.run(Call(worker.id))).figures
        return self.figures

    async def keep(self, store: Store) -> None:
        """Renew the leases from another thread, while the event loop is blocked."""
        for worker in self._workers.values():
            if worker.busy:
                await store.run(Call(worker.id))

    def eta(self, figures: Figures) -> int | None:
        """Seconds until all who wait have started, or None if nothing measured says that they will."""
        capacity, phase = self._line.settings.capacity, self._line.phase
        if phase == "everyone" or (phase == "open" and not figures.waiting and figures.active < capacity):
            return 0
        if phase != "open" or not figures.mean_stay:
            return None
        return math.ceil((figures.waiting + 1) * figures.mean_stay / capacity / 1000)

    def recall(self, figures: Figures) -> tuple[int, int] | None:
        """Return the position and the seconds to wait for a request whose `max_wait` is over, if known.

        Such requests are asked back in the order of their refusal, as fast as slots come free.
        """
        if self._line.phase != "open" or not figures.mean_stay:
            return None
        now, workers = self._line.clock.monotonic(), self._count_workers()
        gap = figures.mean_stay / 1000 / self._line.settings.capacity
        delay = min(max(gap, self._next_recall - now), LONGEST_RETRY)
        self._next_recall = now + delay + gap * workers  # each of the others asks one back meanwhile
        return max(1, round(delay / gap)), math.ceil(round(delay, 3))

    def _share_of(self, capacity: int) -> int:
        if self._line.on_outage != "auto":
            return UNLIMITED if self._line.on_outage == "admit" else 0
        return max(1, capacity // self._count_workers())
