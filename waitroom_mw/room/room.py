"""A room: which paths it guards, how many it lets in, and where its line lives."""

import contextlib
import copy
import logging
import re
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, Unpack

from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.events import Event, Outage
from waitroom_mw.queue import settings as live
from waitroom_mw.queue.client import LineClient
from waitroom_mw.queue.document import Document
from waitroom_mw.queue.ids import LineId
from waitroom_mw.queue.machine import Machine
from waitroom_mw.queue.outage import OnOutage
from waitroom_mw.queue.protocol import Call, Reply
from waitroom_mw.queue.settings import Settings
from waitroom_mw.queue.stores import EmbeddedStore, RedisStore, Store
from waitroom_mw.room.directory import TAG, Directory, tag_of
from waitroom_mw.room.keyed import KeyedLines
from waitroom_mw.room.listeners import Subscription, events_in
from waitroom_mw.room.operations import Operations, is_id
from waitroom_mw.room.options import Listener, RoomOptions
from waitroom_mw.room.status import Status, VisitStatus
from waitroom_mw.room.traffic import Traffic
from waitroom_mw.runtime import options
from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.breaker import Breaker
from waitroom_mw.runtime.prefixes import Prefix, prefixes
from waitroom_mw.runtime.signing import new_id
from waitroom_mw.runtime.table import Table

logger = logging.getLogger("waitroom_mw")

L = TypeVar("L", bound=Listener)


class Room(Operations):
    """Guards `paths`, and lets `capacity` visitors in at once.

    The operations work once a WaitingRoomMiddleware has the room, and act on the latest that took it.
    """

    def __init__(self, name: str, **given: Unpack[RoomOptions]) -> None:
        _check(name, given)
        self.name = name
        self.options = given
        self.paths: tuple[Prefix, ...] = prefixes("paths", given["paths"])
        self.exclude = prefixes("exclude", given.get("exclude") or ())
        for prefix in self.exclude:
            if not any(prefix.overlaps(guarded) for guarded in self.paths):
                logger.warning("exclude=%r of %r is under none of its paths: a typo?", prefix.text, self)
        self.complete_on = prefixes("complete_on", given.get("complete_on") or ())
        self.bypass = given.get("bypass")
        self.key = given.get("key")
        if self.key and not all(None in prefix.shape for prefix in (*self.paths, *self.complete_on)):
            fix = 'with key, each of paths and complete_on needs a parameter, as in "/events/{id}"'
            raise options.bad("paths", given["paths"], fix)

        values: dict[str, Any] = {name: value for name, value in given.items() if name in live.NAMES}
        self._capacity_of = _by_key(given["capacity"]) if self.key else None
        if self._capacity_of:
            values["capacity"] = 1  # each line has its own
        self.code = Settings(**values)
        self.lines: KeyedLines[Room] | None = None
        self.traffic: Traffic | None = None
        self._line: LineClient | None = None
        self._subscriptions: list[Subscription] = []
        if listener := given.get("on_event"):
            self.listen(listener)

    def __repr__(self) -> str:
        return f"Room({self.name!r})"

    def __getitem__(self, key: str | int) -> "Room":
        """The line of one key, with all the operations of a room."""
        if self.line and self.lines is None:
            raise ConfigError(f"{self!r} has no key, and so only one line")
        assert self.lines
        return self.lines.get(str(key))

    @property
    def family(self) -> str:
        """The name of the room itself, where this is the line of one of its keys."""
        return self.name.partition(".")[0]

    @property
    def title(self) -> str | None:
        """What pages and mails call it. With `key`, each line may have its own."""
        given, key = self.options.get("title"), self.name.partition(".")[2]
        if isinstance(given, Mapping):
            return next((title for its_key, title in given.items() if str(its_key) == key), None)
        return (given(key) if key else None) if callable(given) else given

    @property
    def line(self) -> LineClient:
        if self._line is None:
            raise ConfigError(
                f"{self!r} has no store yet: pass it to WaitingRoomMiddleware(rooms=[...]) and start the app"
            )
        return self._line

    @property
    def settings(self) -> Settings:
        """The settings in force, as this worker last saw them."""
        return self._line.settings if self._line else self.code

    def listen(self, listener: L, *kinds: type[Event]) -> L:
        """Have events of these kinds, or of all, told to a sync or async function. Also a decorator."""
        self._subscriptions.append(Subscription(listener, kinds))
        return listener

    # A room with `key` passes these on to its lines.

    async def status(self) -> Status:
        status = await super().status()
        return await self.lines.summed(status) if self.lines else status

    async def reset(self) -> None:
        for room in await self._each_line():
            await room.reset()
        await super().reset()
        if self.lines:
            await self.lines.directory.reset()

    async def lookup(self, visit_id: str) -> VisitStatus:
        room = await self.lines.find(visit_id) if self.lines and is_id(visit_id) else None
        return await Operations.lookup(room or self, visit_id)

    async def end_visit(self, visit_id: str) -> VisitStatus:
        room = await self.lines.find(visit_id) if self.lines and is_id(visit_id) else None
        return await Operations.end_visit(room or self, visit_id)

    async def release(self, visit_id: str | None) -> None:
        if visit_id and is_id(visit_id):
            await (self.lines.release(visit_id) if self.lines else super().release(visit_id))

    async def _each_line(self) -> list["Room"]:
        if self.lines is None:
            return []
        keys = list(self.lines.made)
        with contextlib.suppress(StoreUnavailableError):  # an operation that must raise will do so itself
            keys += await self.lines.listed()
        return [self[key] for key in dict.fromkeys(keys)]

    # For the middleware and its features

    def attach(self, backend: Backend, on_outage: OnOutage = "auto", start: Document | None = None) -> Self:
        """Give the room a store. The copy that it returns stays with that store."""
        room = copy.copy(self)
        room._backend, room._on_outage, room.traffic = backend, on_outage, None
        room._breaker = Breaker(backend.redis, f"room {self.name!r}") if backend.redis else None
        if room._breaker:
            room._breaker.on_change = room._outage
        room._embedded = {}
        room._tables = {}
        room._open_line(start or Document(self.code))
        room.lines = KeyedLines(room.line, room._line_of, Directory(room.table)) if self.key else None
        vars(self).update(vars(room))
        return room

    def table(self, name: str) -> Table:
        """Storage beside the room's own, which the lines of its keys share."""
        if name not in self._tables:
            self._tables[name] = Table(self._backend, self._breaker, self.family, name)
        return self._tables[name]

    def measure_traffic(self) -> Traffic:
        self.traffic = self.traffic or Traffic(self.table("traffic"), self.table("silent-pages"))
        return self.traffic

    async def sync(self) -> None:
        await self.line.sync()
        if self.lines:
            await self.lines.sync()

    async def flush(self) -> None:
        """Before the worker stops."""
        for room in self._in_memory():
            await room.line.close()

    async def keep_holders(self) -> None:
        """From another thread, while the event loop is blocked."""
        assert self._backend.redis
        breaker = Breaker(self._backend.redis, f"the holders of blocked {self!r}")
        for room in self._in_memory():
            await room.line.keep_holders(RedisStore(self._backend, breaker, LineId.parse(room.name)))

    @property
    def idle(self) -> bool:
        return self.line.idle and not (self.lines and self.lines.made)

    def new_visit_id(self) -> str:
        """In the line of a key it starts with the key's tag, by which `release` finds the line."""
        key = self.name.partition(".")[2]
        return tag_of(key) + new_id()[TAG:] if key else new_id()

    def _in_memory(self) -> list["Room"]:
        return [self, *(self.lines.made.values() if self.lines else ())]

    _backend: Backend
    _on_outage: OnOutage
    _breaker: Breaker | None
    _embedded: dict[LineId, Machine]
    _tables: dict[str, Table]

    def _open_line(self, start: Document) -> None:
        store: Store
        if self._breaker:
            store = RedisStore(self._backend, self._breaker, LineId.parse(self.name))
        else:
            store = EmbeddedStore(self._backend.clock, self._embedded, LineId.parse(self.name))
        self._line = LineClient(store, start, self._backend.clock, self._on_outage)
        self._line.observer = self._observe

    def _line_of(self, key: str) -> "Room":
        room, code = copy.copy(self), self.line.exchange.own.code
        room.name, room.key, room.lines = f"{self.name}.{key}", None, None
        room._open_line(
            Document(code.changed({"capacity": self._capacity_of(key)} if self._capacity_of else {}))
        )
        room.line.parent = self.line
        room.line.exchange.is_worker = self.line.exchange.is_worker
        return room

    def _observe(self, call: Call, reply: Reply) -> None:
        if self._subscriptions:
            for event in events_in(self.name, call, reply, self.line.passes):
                self._tell(event)

    def _outage(self, down: bool) -> None:
        self._tell(Outage(room=self.name, at=self._backend.clock.time(), over=not down))

    def _tell(self, event: Event) -> None:
        for subscription in self._subscriptions:
            if isinstance(event, subscription.kinds):
                subscription.tell(event)


def _check(name: object, given: RoomOptions) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[a-z0-9-]{1,40}", name) or name == "admin":
        fix = "use up to 40 lower-case letters, digits and hyphens, and not 'admin', which is reserved"
        raise options.bad("name", name, fix)
    options.only(given, RoomOptions.__optional_keys__)
    if not given.get("paths"):
        raise options.bad("paths", given.get("paths"), 'name what to guard, such as paths=["/checkout"]')
    if "capacity" not in given:
        raise ConfigError("capacity is required: say how many may be inside at once, such as capacity=100")
    options.function("bypass", given.get("bypass"), "takes the request and returns a bool")
    options.function("key", given.get("key"), "takes the path's parameters and returns a key or None")
    options.flag("expiry_notice", given.get("expiry_notice", True))
    options.function("on_event", given.get("on_event"), "takes an event")


def _by_key(capacity: object) -> Callable[[str], int] | None:
    if not isinstance(capacity, Mapping):
        return capacity if callable(capacity) else None
    known = {str(key): Settings(capacity=each).capacity for key, each in capacity.items()}

    def look_up(key: str) -> int:
        if key not in known:
            raise options.bad("key", key, "capacity has no entry for it")
        return known[key]

    return look_up
