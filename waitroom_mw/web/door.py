"""Everything that one line shows on the wire."""

import inspect
import logging

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp

from waitroom_mw.web.admitted import Admitted
from waitroom_mw.web.answers import Answers
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.request import Request

logger = logging.getLogger("waitroom_mw")


class Door:
    def __init__(self, app: ASGIApp, gate: Gate) -> None:
        self.room = gate.room
        self.gate = gate
        self.answers = Answers(gate)
        self.admitted = Admitted(app, gate)
        self.endpoints = {name: it for feature in gate.features for name, it in feature.endpoints().items()}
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
