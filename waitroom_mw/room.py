"""A room: which paths it guards, how many it lets in, and the operations on its line."""

import copy
import logging
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias, TypedDict, Unpack

from starlette.requests import HTTPConnection

from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.queue import settings as live
from waitroom_mw.queue.line import Line
from waitroom_mw.queue.outage import OnOutage
from waitroom_mw.queue.protocol import End, Reason, Wait
from waitroom_mw.queue.settings import Settings
from waitroom_mw.queue.stores import EmbeddedStore, RedisStore, Store
from waitroom_mw.runtime import options
from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.breaker import Breaker
from waitroom_mw.runtime.options import Duration
from waitroom_mw.runtime.prefixes import Prefix, prefixes

logger = logging.getLogger("waitroom_mw")

Bypass: TypeAlias = Callable[[HTTPConnection], bool | Awaitable[bool]]


class RoomOptions(TypedDict, total=False):
    """See docs/configuration.md. `paths` and `capacity` are required."""

    paths: Sequence[str]
    exclude: Sequence[str]
    complete_on: Sequence[str]
    bypass: Bypass | None

    capacity: int
    admit_per_minute: float | None
    poll_interval: tuple[Duration, Duration] | Duration
    heartbeat: Duration | None
    idle_timeout: tuple[Duration, Duration] | Duration
    max_stay: Duration
    retention: Duration
    max_waiting: int

    template: str | os.PathLike[str] | None
    title: str | None
    logo: str | None
    color: str | None
    messages: Mapping[str, Mapping[str, str]] | None


@dataclass(frozen=True, kw_only=True)
class Status:
    """A room at one moment, over all workers. Durations are in seconds."""

    active: int
    waiting: int
    """Present visitors."""
    away: int
    eta: int | None
    """For a visitor who joins now."""
    idle_timeout: float
    """The timeout in force."""
    completion_rate: float | None
    settings: Settings


class Room:
    """Guards `paths`, and lets `capacity` visitors in at once.

    The operations work once a WaitingRoomMiddleware has the room, and act on the latest that took it.
    """

    def __init__(self, name: str, **given: Unpack[RoomOptions]) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[a-z0-9-]{1,40}", name) or name == "admin":
            fix = "use up to 40 lower-case letters, digits and hyphens, and not 'admin', which is reserved"
            raise options.bad("name", name, fix)
        options.only(given, RoomOptions.__optional_keys__)
        if not given.get("paths"):
            raise options.bad("paths", given.get("paths"), 'name what to guard, such as paths=["/checkout"]')
        if "capacity" not in given:
            raise ConfigError(
                "capacity is required: say how many may be inside at once, such as capacity=100"
            )

        self.name = name
        self.options = given
        self.paths: tuple[Prefix, ...] = prefixes("paths", given["paths"])
        self.exclude = prefixes("exclude", given.get("exclude") or ())
        for prefix in self.exclude:
            if not any(prefix.overlaps(guarded) for guarded in self.paths):
                logger.warning("exclude=%r of %r is under none of its paths: a typo?", prefix.text, self)
        self.complete_on = prefixes("complete_on", given.get("complete_on") or ())
        self.bypass = given.get("bypass")
        if self.bypass is not None and not callable(self.bypass):
            raise options.bad(
                "bypass", self.bypass, "use a function that takes the request and returns a bool"
            )
        values: dict[str, Any] = {name: value for name, value in given.items() if name in live.NAMES}
        self._code = Settings(**values)
        self._line: Line | None = None

    def __repr__(self) -> str:
        return f"Room({self.name!r})"

    def attach(self, backend: Backend, on_outage: OnOutage = "auto") -> Self:
        """For the middleware: give the room a store. The copy that it returns stays with that store."""
        store: Store = EmbeddedStore(backend.clock)
        if backend.redis:
            store = RedisStore(backend, Breaker(backend.redis, f"room {self.name!r}"), self.name)
        self._line = Line(store, self._code, backend.clock, on_outage)
        return copy.copy(self)

    @property
    def line(self) -> Line:
        if self._line is None:
            raise ConfigError(
                f"{self!r} has no store yet: pass it to WaitingRoomMiddleware(rooms=[...]) and start the app"
            )
        return self._line

    @property
    def settings(self) -> Settings:
        """The settings in force, as this worker last saw them."""
        return self._line.settings if self._line else self._code

    async def status(self) -> Status:
        """Ask the store. Raises StoreUnavailableError during an outage."""
        line = self.line
        await line.sync()
        if line.offline:
            raise StoreUnavailableError(f"Redis is unavailable to room {self.name!r}")
        seen = line.view.snapshot
        has_room = not seen.waiting and seen.active < line.settings.capacity
        return Status(
            active=seen.active,
            waiting=seen.waiting,
            away=seen.away,
            eta=0 if has_room else line.view.outlook.eta(seen.waiting + 1),
            idle_timeout=seen.idle_timeout / 1000,
            completion_rate=None if seen.completion < 0 else seen.completion / 1e6,
            settings=line.settings,
        )

    async def release(self, visit_id: str | None) -> None:
        """Complete a visit from outside its own requests, such as a payment's webhook.

        A waiter loses their place. An id that is unknown, ended or None changes nothing.
        """
        if isinstance(visit_id, str) and re.fullmatch(r"[0-9a-f]{22}", visit_id):
            answer = await self.line.send(End(visit_id, Reason.COMPLETED))
            if isinstance(answer, Wait) and not self.line.offline:
                await self.line.send(End(visit_id, Reason.LEFT))

    async def reset(self) -> None:
        """End every place and every pass. Old tickets gain nothing."""
        await self.line.configure(reset=True)
