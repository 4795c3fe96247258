"""What a handler can do with the visit that it serves."""

import logging
import math
from collections.abc import Callable, Mapping
from datetime import timedelta

from waitroom_mw.queue.protocol import End, Extend, Reason
from waitroom_mw.runtime.options import Duration
from waitroom_mw.web.referers import Referers
from waitroom_mw.web.request import Request

logger = logging.getLogger("waitroom_mw")

SCOPE_KEY = "waitroom_mw.visit"
LONGEST_HOLD = 3600


class Visit:
    """One admitted visitor. Where no room applies it is falsy, and its methods do nothing.

    The methods are plain calls, for sync and async handlers alike. They act when the response
    starts, unless that is a 5xx.
    """

    __slots__ = ("_act", "_origin", "_wish", "id", "room")

    def __init__(
        self, id: str | None = None, room: str | None = None, origin: tuple[Referers, Request] | None = None
    ) -> None:
        self.id = id
        """Keep it with the order, for `Room.release`."""
        self.room = room
        self._origin = origin
        self._wish: End | Extend | None = None
        self._act: Callable[[End | Extend], None] | None = None

    def __bool__(self) -> bool:
        return self.id is not None

    def __repr__(self) -> str:
        return f"Visit(id={self.id!r}, room={self.room!r})"

    @property
    def referer(self) -> str | None:
        """The Referer of the visit's first request, from before any wait. It is the visitor's own text."""
        return self._origin and self._origin[0].recall(self._origin[1])

    def complete(self) -> None:
        """Free the slot. The visitor's GETs still pass for 30 seconds, so that the receipt shows."""
        if self.id:
            self._ask_for(End(self.id, Reason.COMPLETED))

    def hold(self, seconds: Duration) -> None:
        """Keep the slot through silence and past `max_stay`, until the visitor is back: 3,600 s at most."""
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        if not seconds > 0:
            raise ValueError(f"hold({seconds!r}): use a number of seconds above 0")
        if seconds > LONGEST_HOLD:  # an exception here would fail a payment that is under way
            logger.warning("hold(%r) keeps the slot for only %d s, which is the limit", seconds, LONGEST_HOLD)
        if self.id and not isinstance(self._wish, End):
            self._ask_for(Extend(self.id, hold=math.ceil(min(seconds, LONGEST_HOLD) * 1000)))

    def _ask_for(self, wish: End | Extend) -> None:
        self._wish = wish
        if self._act:
            self._act(wish)


def settle(visit: Visit, later: Callable[[End | Extend], None] | None) -> End | Extend | None:
    """The response is starting: take what the handler asked for, and send what follows to `later`."""
    wish, visit._wish, visit._act = visit._wish, None, later
    return wish


def late_wish(visit: Visit) -> bool:
    return visit._wish is not None and visit._act is not None


def get_visit(request: object) -> Visit:
    """The visit of a request, a WebSocket or an ASGI scope, in any framework."""
    scope = getattr(request, "scope", request)
    visit = scope.get(SCOPE_KEY) if isinstance(scope, Mapping) else None
    return visit if isinstance(visit, Visit) else Visit()
