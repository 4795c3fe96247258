"""Everything that one room shows on the wire."""

import inspect
import logging

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp

from waitroom_mw.room import Room
from waitroom_mw.web.admitted import Admitted
from waitroom_mw.web.answers import Answers
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.page import Page
from waitroom_mw.web.request import Request
from waitroom_mw.web.site import Site

logger = logging.getLogger("waitroom_mw")


class Door:
    def __init__(self, app: ASGIApp, room: Room, site: Site) -> None:
        self.room = room
        self.gate = Gate(room, site)
        self.answers = Answers(self.gate, Page(room.options))
        self.admitted = Admitted(app, self.gate)
        self._bypass_failed = False

    async def bypasses(self, request: Request) -> bool:
        """A predicate that raises, on a header that it did not expect say, lets nobody past the line."""
        try:
            verdict = self.room.bypass and self.room.bypass(HTTPConnection(request.scope))
            return bool(await verdict if inspect.isawaitable(verdict) else verdict)
        except Exception:
            if not self._bypass_failed:
                self._bypass_failed = True
                logger.exception("The bypass of %r raised. Such requests wait in line", self.room)
            return False
