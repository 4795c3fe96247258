"""Guarding a path in any case, since Express and ASP.NET take /CHECKOUT for /checkout."""

from collections.abc import Awaitable

from starlette.types import Receive, Scope, Send

from waitroom_mw.middleware import WaitingRoomMiddleware


class AnyCase:
    """Shows the room a path as its own options spell it. The upstream still gets `raw_path`."""

    def __init__(self, room: WaitingRoomMiddleware) -> None:
        self._room = room
        prefixes = [prefix for each in room.rooms.values() for prefix in each.config.paths]
        self._known = {segment for prefix in prefixes for segment in prefix.shape if segment}
        self._spellings = {segment.lower(): segment for segment in sorted(self._known)}

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if path := scope.get("path"):
            known, spellings = self._known, self._spellings
            segments = [it if it in known else spellings.get(it.lower(), it) for it in path.split("/")]
            scope["path"] = "/".join(segments)
        return self._room(scope, receive, send)
