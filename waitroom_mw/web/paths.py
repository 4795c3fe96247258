"""Which room a path belongs to.

Servers and frameworks disagree on what a path is, so a request is gated if any of their readings is
protected, and exempt only if its path is so clean that all readings agree.
"""

import logging
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from waitroom_mw.room.options import RoomConfig
from waitroom_mw.runtime import options
from waitroom_mw.runtime.prefixes import Prefix, covers

logger = logging.getLogger("waitroom_mw")

_UNCLEAN = re.compile(r"^[^/]|//|/\.\.?(/|$)|[\\%;\x00-\x1f\x7f]|/\s|\s/|\s$")
_ABSOLUTE = re.compile(r"^\s*(?:[A-Za-z][\w+.-]*:)?//[^/]*")


class Match(NamedTuple):
    """A path that a room guards, or that completes its visits."""

    room: str
    gated: bool
    """False for a path that only `complete_on` names."""
    completes: bool
    parameters: tuple[dict[str, str], ...] = ()
    """For a room with `key`: those of each reading of the path."""
    otherwise: "Match | None" = None
    """What holds if they name no key."""
    completes_too: "tuple[Match, ...]" = ()
    """Other rooms whose `complete_on` has the path."""


class Endpoint(NamedTuple):
    """A path under `url_prefix`: `{owner}/{rest}`, where the owner is a line or a feature."""

    owner: str
    rest: str


class Paths:
    def __init__(self, rooms: Sequence[RoomConfig], url_prefix: str) -> None:
        self._rooms = rooms
        self._own = url_prefix + "/"
        # The most specific prefix wins, so /shop/sale can have a room of its own inside /shop.
        self._guards = sorted(
            ((prefix, room) for room in rooms for prefix in room.paths),
            key=lambda guard: (-len(guard[0].shape), guard[0].shape.count(None)),
        )
        owners: dict[object, RoomConfig] = {}
        for prefix, room in self._guards:
            if (owner := owners.setdefault(prefix.shape, room)) is not room:
                fix = f"both Room({owner.name!r}) and Room({room.name!r}) guard it, so give it to one"
                raise options.bad("paths", prefix.text, fix)
        for room in rooms:
            for prefix in room.exclude:
                if not any(prefix.overlaps(guarded) for guarded in room.paths):
                    text = "exclude=%r of Room(%r) is under none of its paths: a typo?"
                    logger.warning(text, prefix.text, room.name)

    def room_guarding(self, url: str | None) -> str | None:
        """The room that stands between a visitor and an address on this site."""
        match = url and url.startswith("/") and self.match(url.partition("?")[0], "")
        return match.room if isinstance(match, Match) and match.gated else None

    def match(self, path: str, root: str) -> Match | Endpoint | None:
        root = root.rstrip("/")
        inner = path.removeprefix(root) if (path + "/").startswith(root + "/") else path
        if inner.startswith(self._own):
            name, _, endpoint = inner.removeprefix(self._own).partition("/")
            return Endpoint(name, endpoint)

        # An app may name its paths with or without the root that it is served under.
        plain = [_segments(inner), _segments(root + inner)] if root else [_segments(inner)]
        clean = not _UNCLEAN.search(path) and not (root and inner is path and root in path)
        readings = plain if clean else plain + _readings(path, root)
        completed = [room for room in self._rooms if _any_covered(room.complete_on, plain)]
        endings = {
            room: Match(room.name, False, True, _parameters(room.complete_on, plain) if room.key else ())
            for room in completed
        }
        candidates = [
            (
                room,
                Match(room.name, True, room in endings, _parameters([prefix], readings) if room.key else ()),
            )
            for prefix, room in self._guards
            if _any_covered([prefix], readings) and not (clean and _any_covered(room.exclude, plain))
        ]
        found = None
        for room, route in reversed([*candidates, *endings.items()]):
            others = tuple(ending for other, ending in endings.items() if other is not room)
            found = route._replace(otherwise=found if room.key else None, completes_too=others)
        return found


def _parameters(prefixes: Sequence[Prefix], readings: list[list[str]]) -> tuple[dict[str, str], ...]:
    found = (prefix.match(reading) for prefix in prefixes for reading in readings)
    return tuple({tuple(each.items()): each for each in found if each}.values())


def _any_covered(prefixes: Sequence[Prefix], readings: list[list[str]]) -> bool:
    return any(covers(prefixes, reading) for reading in readings)


def _segments(path: str) -> list[str]:
    return [segment for segment in path.split("/") if segment]


def _readings(path: str, root: str) -> list[list[str]]:
    paths = {path, unquote(path)}
    # Quart parses a path that has no leading slash as a URL, which drops these.
    paths |= {re.split(r"[?#;]", re.sub(r"[\t\r\n]", "", each))[0] for each in paths}
    paths |= {_ABSOLUTE.sub("", each) for each in paths}
    paths |= {re.sub(r"^\s*[A-Za-z][\w+.-]*:", "", each) for each in paths}
    if root:  # Litestar cuts at the root wherever it occurs
        paths |= {each.split(root, 1)[-1] for each in paths}
        paths |= {f"{root}/{each}" for each in paths}
    paths |= {posixpath.normpath("/" + each.replace("\\", "/")) for each in paths}
    # A route's `$` also matches before a final newline, so /checkout%0A reaches /checkout.
    return [[segment.strip() for segment in _segments(each)] for each in paths]
