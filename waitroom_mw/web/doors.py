"""Finding the door of a request. A room with `key` has one for each key, made when it is first needed."""

import contextlib
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence

from starlette.types import ASGIApp

from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.queue.client import LineClient
from waitroom_mw.queue.protocol import End, Reason
from waitroom_mw.room import Room
from waitroom_mw.room.directory import MOST_LINES
from waitroom_mw.room.keyed import KEY
from waitroom_mw.runtime.lru import Recent
from waitroom_mw.web.door import Door
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.hooks import Hooks
from waitroom_mw.web.look import title_of
from waitroom_mw.web.page import Page
from waitroom_mw.web.paths import Guarded
from waitroom_mw.web.rejoining import AskBeforeRejoining
from waitroom_mw.web.request import Request
from waitroom_mw.web.site import Site

logger = logging.getLogger("waitroom_mw")

MOST_WARNINGS = 20  # of names that no room has, since anyone can make one up


class Doors:
    def __init__(
        self, app: ASGIApp, site: Site, rooms: Mapping[str, Room], features: Callable[[Room], Sequence[Hooks]]
    ) -> None:
        self.pages = {name: Page(room.options) for name, room in rooms.items()}
        self.fixed: dict[str, Door] = {}
        self._app, self._site, self._rooms, self._features = app, site, rooms, features
        self._keyed: Recent[str, Door] = Recent(MOST_LINES)
        self._key_failed = False
        self._unknown: set[str] = set()

    def of(self, room: Room) -> Door:
        """For a room without `key`, or for the line of one key."""
        if room.key:
            raise ConfigError(f"{room!r} has a line for each key: name one, as in '{room.name}.7'")
        whole, _, key = room.name.partition(".")
        door = self._keyed.get(room.name) if key else self.fixed.get(whole)
        if door is None or door.gate.line is not room.line:
            page = self.pages[whole].titled(title_of(room)) if key else self.pages[whole]
            door = Door(
                self._app, Gate(room, self._site, page, [AskBeforeRejoining(), *self._features(room)])
            )
        if key:
            self._keyed.put(room.name, door)
        else:
            self.fixed[whole] = door
        return door

    async def for_path(self, route: Guarded | None) -> tuple[Door | None, Guarded | None]:
        """Neither, if the path names no key. No door, if `key` raised: that lets nobody past the line."""
        while route and route.parameters:
            room = self._rooms[route.room]
            try:
                for parameters in route.parameters:
                    if (key := await _key(room, parameters)) is not None:
                        return self.of(room[key]), route
            except Exception:
                if not self._key_failed:
                    self._key_failed = True
                    logger.exception("The key or capacity of %r raised. Such requests get 404", room)
                return None, route
            route = route.otherwise
        return (self.fixed[route.room] if route else None), route

    async def completed_by(self, routes: Sequence[Guarded], request: Request) -> list[tuple[LineClient, End]]:
        """The request's visits in other rooms, which its path completes too."""
        doors = [(await self.for_path(route))[0] for route in routes]
        tickets = [(door.gate.line, door.gate.tickets.read(request)[0]) for door in doors if door]
        return [(line, End(ticket.id, Reason.COMPLETED)) for line, ticket in tickets if ticket]

    async def named(self, name: str) -> Door | None:
        """For `{room}.{key}`, if the app's function knows that key, or some worker has its line."""
        whole, _, key = name.partition(".")
        room = self._rooms.get(whole)
        if room is None or room.lines is None or not KEY.fullmatch(key):
            self._warn_of_unknown(name)
            return None
        if key not in room.lines.made:
            with contextlib.suppress(Exception):
                if await _key(room, dict.fromkeys(room.paths[0].parameters, key)) == key:
                    return self.of(room[key])
        with contextlib.suppress(StoreUnavailableError):
            if await room.lines.exists(key):
                return self.of(room[key])
            self._warn_of_unknown(name)
        return None

    def _warn_of_unknown(self, name: str) -> None:
        if (name := name[:100]) not in self._unknown and len(self._unknown) < MOST_WARNINGS:
            self._unknown.add(name)
            logger.warning(
                "A request under %s/ names the room %r, which does not exist, and gets 404. "
                "If the name comes from script_tag(), use one of: %s",
                self._site.url_prefix,
                name,
                ", ".join(f"{it.name}.<key>" if it.key else it.name for it in self._rooms.values()),
            )


async def _key(room: Room, parameters: Mapping[str, str]) -> str | None:
    key = room.key(dict(parameters)) if room.key else None
    found = await key if inspect.isawaitable(key) else key
    return None if found is None else str(found)
