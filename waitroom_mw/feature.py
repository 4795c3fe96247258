"""What a feature may bring. web/hooks.py has its ways into a visitor's request."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from starlette.types import Send

from waitroom_mw.queue.document import Document
from waitroom_mw.room import Room
from waitroom_mw.runtime import options
from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.tasks import Job
from waitroom_mw.web.doors import Doors
from waitroom_mw.web.hooks import Hooks
from waitroom_mw.web.paths import Paths
from waitroom_mw.web.request import Request
from waitroom_mw.web.site import Site

TICK = 1

Route: TypeAlias = Callable[[str, Request, Send], Awaitable[None]]
Action: TypeAlias = Callable[[Room, Mapping[str, Any], Request], Awaitable[Mapping[str, Any]]]


@dataclass(frozen=True)
class Host:
    """The middleware, as a feature sees it."""

    rooms: Mapping[str, Room]
    paths: Paths
    doors: Doors
    site: Site
    backend: Backend
    features: Sequence["Feature"]


@dataclass(frozen=True)
class Panel:
    """A feature's status, for the dashboard and the HTTP API."""

    title: str
    facts: Mapping[str, str | int]
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Form:
    """Something that an operator can do with a feature."""

    button: str
    act: Action
    fields: Mapping[str, str] = field(default_factory=dict)
    """Their defaults, by name."""


class Feature(Hooks):
    """It serves the `rooms` that it names, or all, of the latest middleware that took it."""

    host: Host

    def __init__(self, *, rooms: Sequence[str] | None = None) -> None:
        self._room_names = None if rooms is None else options.strings("rooms", rooms)
        if self._room_names == ():
            raise options.bad("rooms", rooms, "name a room, or leave it out to serve all")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    def serves(self, room: Room) -> bool:
        return self._room_names is None or room.family in self._room_names

    @property
    def rooms(self) -> list[Room]:
        return [room for room in self.host.rooms.values() if self.serves(room)]

    def prepare(self, room: Room, document: Document) -> Document:
        """Change the settings that a room starts from."""
        return document

    def install(self, host: Host) -> None:
        """The rooms have their store. Raise ConfigError here; there is no event loop yet."""
        options.only(self._room_names or (), host.rooms, "room")
        self.host = host

    def routes(self) -> Mapping[str, Route]:
        """By the first segment under `url_prefix`. Each is given the rest of the path."""
        return {}

    def jobs(self) -> Sequence[Job]:
        """Each runs about once a second on every worker, and waits for no other."""
        return ()

    async def panel(self, room: Room) -> Panel | None:
        return None

    def forms(self) -> Mapping[str, Form]:
        """By name, under `admin/api/rooms/{room}/`."""
        return {}
