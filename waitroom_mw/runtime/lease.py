"""Exclusive leases by name, on either store.

redis-py's Lock would serve on Redis in real time, but a manual clock could not move it.
"""

import json
import threading
from typing import Literal, NamedTuple, Protocol, TypeAlias

from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.breaker import Breaker, Script
from waitroom_mw.runtime.clock import Clock
from waitroom_mw.runtime.signing import digest

Action: TypeAlias = Literal["take", "renew", "release", "look"]

_SCRIPT = Script("waitroom_mw.runtime", "lease.lua")


class Lease(NamedTuple):
    token: str
    note: str
    since: int
    """Milliseconds since the Unix epoch."""


class Leases(Protocol):
    async def run(
        self, action: Action, name: str, token: str = "", note: str = "", seconds: float = 0
    ) -> Lease | None:
        """Act for the owner of `token`. Returns who holds the lease; after a release, who did."""


class EmbeddedLeases:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._leases: dict[str, tuple[Lease, float]] = {}
        self._lock = threading.Lock()

    async def run(
        self, action: Action, name: str, token: str = "", note: str = "", seconds: float = 0
    ) -> Lease | None:
        with self._lock:
            now = self._clock.time()
            self._leases = {name: entry for name, entry in self._leases.items() if entry[1] > now}
            held = self._leases[name][0] if name in self._leases else None
            mine = held is not None and held.token == token
            if action == "release" and mine:
                del self._leases[name]
            elif (action == "take" and not held) or (mine and action != "look"):
                held = held or Lease(token, note, round(now * 1000))
                self._leases[name] = held, now + seconds
            return held


class RedisLeases:
    def __init__(self, backend: Backend, breaker: Breaker) -> None:
        self._backend = backend
        self._breaker = breaker

    async def run(
        self, action: Action, name: str, token: str = "", note: str = "", seconds: float = 0
    ) -> Lease | None:
        key = self._backend.key("lease:" + digest(name))
        arguments = (action, token, note, round(seconds * 1000), self._backend.clock.script_time())
        held = json.loads(await self._breaker.run(_SCRIPT, [key], *arguments))
        return Lease(held[0], held[1], int(held[2])) if held else None
