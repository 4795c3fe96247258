"""Those who accepted an invitation before the opening, and need not keep the page open until then."""

import contextlib

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.events import Admitted, Event, Left, VisitEvent
from waitroom_mw.feature import LineId, Ticket
from waitroom_mw.room import Line, Room
from waitroom_mw.sale import ranks

POSTPONED_BY = 30 * 86_400  # the longest delay of an opening that their places outlast


class EarlyGuests:
    """Each has a row until they are admitted or leave, since the line forgets an ended ticket in an hour."""

    def __init__(self, room: Room) -> None:
        self._room, self._table = room, room.line.table("early-guests")
        room.listen(self._strike_off, Admitted, Left)

    async def note(self, line: Line, ticket: Ticket, replaced: Ticket | None) -> None:
        if not ranks.is_invited(ticket.rank) or not (lasts := _time_left(line)):
            return
        with contextlib.suppress(StoreUnavailableError):  # then the place lasts as any other does
            if replaced:
                await self._table.delete(replaced.id)
            await self._table.put(ticket.id, "1", lasts + POSTPONED_BY)

    async def includes(self, line: Line, ticket: Ticket) -> bool:
        return bool(_time_left(line) and await self._table.get(ticket.id))

    async def _strike_off(self, event: Event) -> None:
        key = LineId.parse(event.room).key
        if isinstance(event, VisitEvent) and _time_left(self._room[key] if key else self._room.line):
            with contextlib.suppress(StoreUnavailableError):
                await self._table.delete(event.visit_id)


def _time_left(line: Line) -> float:
    """Seconds for which the places are still kept: until `retention` after the opening."""
    return max(0, (line.settings.opens_at or 0) + line.settings.retention - line.now())
