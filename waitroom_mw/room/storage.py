"""Where one room keeps its lines and its features' tables: in Redis, or in this process."""

from collections import deque
from typing import Literal

from waitroom_mw.queue.finding import EmbeddedFinder, Finder, RedisFinder
from waitroom_mw.queue.ids import LineId
from waitroom_mw.queue.machine import Machine
from waitroom_mw.queue.slots import stores as slot_stores
from waitroom_mw.queue.stores import EmbeddedStore, RedisStore, Store
from waitroom_mw.room.kept import KeptPlaces
from waitroom_mw.room.known import Recall, recall_nothing
from waitroom_mw.room.measuring.traffic import Traffic
from waitroom_mw.room.trail import RoomTrail
from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.breaker import Breaker
from waitroom_mw.runtime.roster import Roster
from waitroom_mw.runtime.table import Table

RELEASES = 10_000


class Storage:
    """What all the lines of a room share on one worker: the store, the tables and the trail."""

    def __init__(self, backend: Backend, room: str, roster: Roster) -> None:
        self.backend, self.roster = backend, roster
        self.breaker = Breaker(backend.redis, f"room {room!r}") if backend.redis else None
        self.traffic: Traffic | None = None
        """None until a feature asks for it, since measuring costs each request a little."""
        self.counted_by: Literal["shop", "completion"] | None = None
        """What takes a unit of a stock, if that was chosen."""
        self.recall: Recall = recall_nothing
        self.releases: deque[tuple[str, int]] = deque(maxlen=RELEASES)
        """The visits, each with its units, that were released in an outage and could not be found."""
        self.trail = RoomTrail(backend, room)
        self._room = room
        self._machines: dict[LineId, Machine] = backend.embedded(room, "lines", dict)
        self._tables: dict[str, Table] = {}

    def store(self, line: LineId) -> Store:
        if self.breaker:
            return RedisStore(self.backend, self.breaker, line)
        return EmbeddedStore(self.backend.clock, self._machines, self.trail.embedded, line)

    def slot_store(self, breaker: Breaker | None = None) -> slot_stores.Store:
        if breaker := breaker or self.breaker:
            return slot_stores.RedisStore(self.backend, breaker, self._room)
        return self.backend.embedded(
            self._room, "slots", lambda: slot_stores.EmbeddedStore(self.backend.clock)
        )

    def finder(self, line: LineId) -> Finder:
        if self.breaker:
            return RedisFinder(self.backend, self.breaker, line)
        return EmbeddedFinder(self._machines, line)

    def table(self, name: str) -> Table:
        if name not in self._tables:
            self._tables[name] = Table(self.backend, self.breaker, self._room, name)
        return self._tables[name]

    @property
    def kept(self) -> KeptPlaces:
        return KeptPlaces(self.table("kept-places"), self.table("kept-places-ended"))

    def measure_traffic(self) -> Traffic:
        self.traffic = self.traffic or Traffic(self.table, self.backend.clock)
        return self.traffic
