"""The room options that say how its pages look and who may frame them, checked."""

import logging
import re
from collections.abc import Mapping

from waitroom_mw.room import Room, RoomOptions
from waitroom_mw.runtime import options

logger = logging.getLogger("waitroom_mw")

_ANCESTOR = r"'self'|https?://(?:(?:\*\.)?[a-z0-9-]+(?:\.[a-z0-9-]+)*)(?::(?:\d{1,5}|\*))?"


def logo(given: RoomOptions) -> str | None:
    fix = "use a path on this site, or a data: URL"
    return _matching("logo", given.get("logo"), r"/(?!/)\S*|data:image/\S+", fix)


def color(given: RoomOptions) -> str | None:
    fix = 'use a colour such as "#0a7d55"'
    return _matching("color", given.get("color"), r"#(?:[0-9a-fA-F]{3}){1,2}|[a-zA-Z]+", fix)


def shared_title(given: RoomOptions) -> str | None:
    """The title, unless the line of each key has its own."""
    title = given.get("title")
    if not isinstance(title, Mapping) and not callable(title):
        return _title(title)
    if not given.get("key"):
        raise options.bad("title", title, "use a string: only a room with key has a title for each key")
    for each in title.values() if isinstance(title, Mapping) else ():
        _title(each)
    return None


def title_of(line: Room) -> str | None:
    """A function that fails costs the line its title, and nobody their place."""
    try:
        return _title(line.title)
    except Exception:
        logger.exception("The title of %r failed, so its pages have none", line)
        return None


def frame_ancestors(given: RoomOptions) -> str:
    """The value of that directive of a Content-Security-Policy."""
    sources = ["'self'"]
    for source in options.strings("frame_ancestors", given.get("frame_ancestors") or ()):
        sources.append(source.strip().rstrip("/").lower())
        if not re.fullmatch(_ANCESTOR, sources[-1], re.ASCII):
            fix = 'name each origin in full, such as "https://partner.example" or "https://*.example.com"'
            raise options.bad("frame_ancestors", source, fix)
    return " ".join(dict.fromkeys(sources))


def _title(value: object) -> str | None:
    return _matching("title", value, r"(?s).+", "use the name of the shop or the sale")


def _matching(option: str, value: object, pattern: str, fix: str) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not re.fullmatch(pattern, value.strip()):
        raise options.bad(option, value, fix)
    return value.strip()
