"""Whether the page that sent a request has the heartbeat script already."""

from urllib.parse import unquote, urlsplit

from waitroom_mw.room import Room
from waitroom_mw.runtime.prefixes import covers
from waitroom_mw.web.request import Request


def is_inside(room: Room, request: Request) -> bool:
    """Whether that page is protected by the same line as the address that it asks for."""
    page = request.sent_from
    line = _line_of(room, page, request.root) if page else None
    return line is not None and line == _line_of(room, request.own_url, request.root)


def _line_of(room: Room, url: str, root: str) -> dict[str, str] | None:
    """The path parameters that pick one of the room's lines, or None for an open address."""
    path, has_key = unquote(urlsplit(url).path), "." in room.name
    for reading in (path.removeprefix(root.rstrip("/")), path):
        segments = [segment for segment in reading.split("/") if segment]
        for prefix in () if covers(room.exclude, segments) else room.paths:
            if (parameters := prefix.match(segments)) is not None:
                return parameters if has_key else {}
    return None
