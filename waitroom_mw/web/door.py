"""Everything that one line shows on the wire."""

from starlette.types import ASGIApp

from waitroom_mw.web.admitted import Admitted
from waitroom_mw.web.answers import Answers
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.question import Question


class Door:
    def __init__(self, app: ASGIApp, gate: Gate) -> None:
        self.room = gate.room
        self.gate = gate
        self.answers = Answers(gate)
        self.admitted = Admitted(app, gate)
        self.endpoints = {name: it for feature in gate.features for name, it in feature.endpoints().items()}
        bypass = self.room.bypass
        self.bypass = bypass and Question(f"The bypass of {self.room!r}", bypass, "wait in line")
