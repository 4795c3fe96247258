"""How many polls a second each line may have: a share of what the workers carry, by their own measurement."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import TypeVar

from waitroom_mw.queue.client import LineClient
from waitroom_mw.room.lines import Lines
from waitroom_mw.runtime.clock import Clock
from waitroom_mw.runtime.signing import new_id

K = TypeVar("K")

FIRST_COST = 125e-6  # processor seconds a poll, until it is measured
COSTS = 30e-6, 2e-3
MEMORY = 0.99  # of a measurement, for each one that follows it
ENOUGH = 10  # requests of the crowd in the average measurement
REDIS_CARRIES = 8000  # polls a second, at about a quarter of its core
LISTED_FOR = 5
WORKERS = 1000


class Load:
    """What the crowd costs this worker, and until when its polls may come late through no fault of theirs."""

    def __init__(self, share: float) -> None:
        self.share = share
        self.cost = FIRST_COST
        self.clients: Sequence[LineClient] = ()
        """Those of the lines that have somebody waiting."""
        self._sums = [0.0] * 7

    def measure(self, seconds: float, crowd: int, others: int) -> None:
        """Take the processor time of a moment, and the requests in it.

        A poll's cost includes the server's own work, which no middleware can time. So the worker's whole
        time is split between the two kinds of request by least squares.
        """
        terms = (1, crowd, crowd * crowd, crowd * others, others * others, crowd * seconds, others * seconds)
        self._sums = [MEMORY * old + new for old, new in zip(self._sums, terms, strict=True)]
        count, total, cc, co, oo, cs, os_ = self._sums
        oo += 1e-6  # for a worker that serves nothing else
        if total >= ENOUGH * count and count > ENOUGH and (spread := cc * oo - co * co) > 1e-4 * cc * oo:
            self.cost = min(COSTS[1], max(COSTS[0], min((cs * oo - os_ * co) / spread, cs / cc)))

    def note_lateness(self, seconds: float) -> None:
        for client in self.clients:
            client.exchange.excuse_lateness(seconds)


class Budget:
    """Each worker lists what it can carry of a room's polls, and reads what all of them can."""

    def __init__(self, rooms: Sequence[Lines], load: Load, clock: Clock) -> None:
        self._rooms, self._load, self._clock = rooms, load, clock
        self._id, self._shared_at = new_id(), clock.monotonic()

    async def share_out(self) -> None:
        now, capacity = self._clock.monotonic(), self._load.share / self._load.cost
        seconds, self._shared_at = max(1, now - self._shared_at), now
        demands = {
            room: {line.client: _demand(line.client) for line in room if line.client.inhabited}
            for room in self._rooms
        }
        demands = {room: lines for room, lines in demands.items() if any(lines.values())}
        for room in {*self._rooms} - {*demands}:
            room.polls = 0
        self._load.clients = [client for lines in demands.values() for client in lines]
        shares = divide(capacity, {room: sum(lines.values()) for room, lines in demands.items()})
        for room, lines in demands.items():
            served = sum(client.take_count() for client in lines)
            table = room.storage.table("workers")
            if served:  # a worker that gets no polls carries none
                await table.put(
                    f"{self._id}.{os.getpid()}", json.dumps([shares[room], served / seconds]), LISTED_FOR
                )
            rows = [json.loads(row.text) for row in await table.rows(WORKERS)]
            total = min(sum(it for it, _ in rows) or shares[room], REDIS_CARRIES * shares[room] / capacity)
            room.poll_budget, room.polls = total, sum(it for _, it in rows)
            for client, budget in divide(total, lines).items():
                client.exchange.budget = budget


def divide(total: float, demands: Mapping[K, float]) -> dict[K, float]:
    """Small demands are met twice over, and the large ones get equal parts of the rest."""
    shares: dict[K, float] = {}
    for key in sorted(demands, key=demands.__getitem__):
        left = len(demands) - len(shares)
        shares[key] = total if left == 1 else min(total / left, 2 * demands[key] + 1)
        total -= shares[key]
    return shares


def _demand(client: LineClient) -> float:
    """The most polls a second that a line could want."""
    return client.view.snapshot.waiting / client.settings.poll_interval[0]
