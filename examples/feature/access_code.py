"""A complete feature: only visitors who bring a code may join the line."""

from collections.abc import Mapping

from waitroom_mw.feature import Answer, Arrival, Endpoint, Feature, Panel, Proceed, Response, Visitor
from waitroom_mw.room import Line

DAY = 86_400


class AccessCode(Feature):
    def __init__(self, code: str) -> None:
        super().__init__()
        self._code = code

    async def join(self, arrival: Arrival, proceed: Proceed) -> Answer:
        if arrival.visitor.query("code") == self._code:
            return await proceed()
        await arrival.visitor.line.table("access-code").add("refused", 1, DAY)
        return Answer("closed", 60, {"detail": "code_required", "message": "This sale needs an access code."})

    def endpoints(self) -> Mapping[str, Endpoint]:
        return {"code": self._try_code}

    async def _try_code(self, visitor: Visitor) -> Response:
        return Response.json({"valid": visitor.query("code") == self._code})

    async def panel(self, line: Line) -> Panel:
        return Panel("Access code", {"Refused": int(await line.table("access-code").get("refused") or 0)})
