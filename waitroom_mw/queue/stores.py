"""The two stores that run the state machine: one in this process, and one on Redis."""

import json
import threading
from collections.abc import Callable
from typing import Protocol

from waitroom_mw.queue.ids import LineId
from waitroom_mw.queue.machine import SWEEP, Machine
from waitroom_mw.queue.protocol import (
    Ask,
    Call,
    Configure,
    End,
    Extend,
    Full,
    Gone,
    Location,
    Move,
    Pass,
    Peek,
    Register,
    Registered,
    Reply,
    Rerank,
    Result,
    Return,
    Snapshot,
    Totals,
    Wait,
)
from waitroom_mw.queue.state import read_ending
from waitroom_mw.queue.trail import Entry, Trail
from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.breaker import Breaker, Script
from waitroom_mw.runtime.clock import Clock

_SCRIPT = Script("waitroom_mw.queue", "trail.lua", "state.lua", "machine.lua", frees_memory=True)
_REMOVE = Script("waitroom_mw.queue", "remove.lua", frees_memory=True)
_PARTS = (
    "meta",
    "places",
    "present",
    "leases",
    "admitted",
    "lapsed",
    "ended",
    "asleep",
    "unproven",
    "sales",
    "reserved",
)
_OPERATIONS = {Ask: 1, Extend: 2, End: 3, Configure: 4, Peek: 5, Move: 6, Return: 7, Rerank: 8, Register: 9}
_RESULTS: tuple[Callable[..., Result], ...] = (Wait, Pass, Gone, Full, Location, Registered)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Store(Protocol):
    timeout: float
    """Seconds after which a caller gives up on a call; 0 is never."""

    async def run(self, call: Call) -> Reply: ...

    async def remove(self, revision: int) -> bool:
        """Delete the line, unless somebody is in it, units were taken, or its settings have changed."""


class EmbeddedStore:
    timeout = 0.0
    lock = threading.Lock()  # TestClient runs event loops in threads

    def __init__(
        self, clock: Clock, machines: dict[LineId, Machine], trail: Trail, line: LineId, sweep: int = SWEEP
    ) -> None:
        """The lines of one room share `machines` and `trail`, which outlast this handle."""
        self._trail = trail
        self._clock, self._machines, self._line, self._sweep = clock, machines, line, sweep

    async def run(self, call: Call) -> Reply:
        with self.lock:
            machine = self._machines.get(self._line)
            if machine is None:
                machine = self._machines[self._line] = Machine(self._sweep, self._trail, self._line.key)
            return machine.run(call, round(self._clock.time() * 1e6))

    async def remove(self, revision: int) -> bool:
        with self.lock:
            it = self._machines.get(self._line)
            if it and (
                it.revision != revision or any((it.taken, it.places, it.leases, it.lapsed, it.asleep))
            ):
                return False
            self._machines.pop(self._line, None)
            return True


def redis_key(backend: Backend, line: LineId, part: str) -> str:
    """Return the key of one part of a line. The lines of a room share its hash tag.

    These keys get no TTL, so that a `volatile-*` policy cannot evict them.
    """
    return backend.key(line.room, line.key, part) if line.key else backend.key(line.room, part)


def trail_keys(backend: Backend, room: str) -> list[str]:
    """Return the keys of a room's trail and of its length."""
    return [backend.key(room, "trail"), backend.key(room, "trail-length")]


class RedisStore:
    def __init__(self, backend: Backend, breaker: Breaker, line: LineId, sweep: int = SWEEP) -> None:
        self._backend = backend
        self._breaker = breaker
        self._keys = [redis_key(backend, line, part) for part in _PARTS]
        self._keys += trail_keys(backend, line.room)
        self._sweep, self._line_key = sweep, line.key
        self.timeout = backend.redis.timeout if backend.redis else 0

    async def run(self, call: Call) -> Reply:
        operations = [(_OPERATIONS[type(operation)], operation) for operation in call.operations]
        request = _encode((*call[:-1], operations))
        text = await self._breaker.run(
            _SCRIPT, self._keys, request, self._backend.clock.script_time(), self._sweep, self._line_key
        )
        snapshot, totals, results, document, ended, lapsed, trail, journeys, cut_off, sales = json.loads(text)
        return Reply(
            Snapshot(*snapshot),
            Totals(*totals),
            results and [_RESULTS[kind](*fields) for kind, *fields in results],
            document,
            [read_ending(member) for member in ended],
            lapsed,
            () if trail is None else [Entry(*row) for row in trail],
            journeys,
            cut_off,
            [(id, units) for id, units in sales],
        )

    async def remove(self, revision: int) -> bool:
        return bool(await self._breaker.run(_REMOVE, self._keys[: len(_PARTS)], revision))
