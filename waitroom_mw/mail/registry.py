"""Who has asked for mail.

A registration is also its own outbox: it says which mail is owed and when. So one write both decides
on a mail and queues it, and deleting the address takes back whatever was still to be sent.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple, TypeAlias

from waitroom_mw.room import Line, Room
from waitroom_mw.room.kept import KeptPlace
from waitroom_mw.runtime.signing import new_id
from waitroom_mw.runtime.table import Table

News: TypeAlias = Literal["sold_out", "reset"]
Kind: TypeAlias = Literal["confirmation", "reminder", News]

KEPT = 30 * 86_400
LEAD = 300  # seconds from the reminder to the turn
CALLED = 2**52  # taken off a rank, it puts those who were called before all who are still to be


class Registration(NamedTuple):
    """Times are the store's, in seconds."""

    visit_id: str
    key: str
    """Of its line; empty in a room without `key`."""
    order: int
    rank: int
    address: str
    language: str
    next: str
    serial: str
    """Stands for its place and its address, and so outlasts a change of ticket."""
    at: float
    due: float
    """When the outbox is to look at it again."""
    confirmed: bool = False
    called: bool = False
    """The turn is near."""
    reminded_at: float | None = None
    attempts: int = 0
    claim: str = ""
    """New at each attempt, so that only one worker wins it."""
    news: News | None = None
    """What has become of the line, while that is still to be told."""
    told: News | None = None
    """The latest news that was sent, since each is sent once."""

    @property
    def awaits_reminder(self) -> bool:
        return self.reminded_at is None and self.news != "reset"

    @property
    def owed(self) -> Kind | None:
        if not self.confirmed and self.news != "reset":
            return "confirmation"
        return self.news or ("reminder" if self.called and self.awaits_reminder else None)

    def news_in(self, line: Line) -> News | None:
        """What stands between the visitor and their reminder."""
        return "reset" if self.order <= line.last_reset else "sold_out" if line.sold_out else None

    def owing(self, news: News) -> "Registration":
        due = self.due if self.owed else 0  # a mail may be on its way
        return self._replace(called=False, news=None if news == self.told else news, due=due)

    def keeps_place(self, now: float, retention: float) -> bool:
        return retention > 0 and (self.reminded_at is None or now <= self.reminded_at + retention)


class Registry:
    """The registrations of one room.

    Only `entries` holds addresses; `ranks` has each line's registered visits in order.
    """

    def __init__(self, room: Room) -> None:
        self.room = room
        self.entries = room.line.table("mail")
        self.lines = room.line.table("mail-lines")
        self.counts = room.line.table("mail-counts")
        # A place can move to another ticket, and these keep the links in earlier mails working.
        self.visits = room.line.table("mail-visits")
        """By serial, the visit that last had the registration."""
        self.orders = room.line.table("mail-orders")
        """By visit, the order of the place that its reminder was about."""

    def now(self) -> float:
        return self.room.line.now()

    def line(self, key: str) -> Line:
        return self.room[key] if key else self.room.line

    def ranks(self, key: str) -> Table:
        return self.room.line.table(f"mail-ranks.{key}")

    async def get(self, visit_id: str) -> Registration | None:
        text = await self.entries.get(visit_id)
        return Registration(**json.loads(text)) if text else None

    async def find(self, serial: str, visit_id: str) -> Registration | None:
        """The registration with this serial, which was the given visit's unless it has moved."""
        found = await self.get(await self.visits.get(serial) or visit_id)
        return found if found and found.serial == serial else None

    async def due(self, count: int) -> list[Registration]:
        rows = await self.entries.rows(count, high=int(self.now()))
        return [Registration(**json.loads(row.text)) for row in rows]

    async def swap(self, old: Registration | None, new: Registration) -> bool:
        """Store `new`, unless another worker has changed `old` meanwhile."""
        lasts = new.at + KEPT - self.now()
        return await self.entries.put(new.visit_id, _text(new), lasts, int(new.due), expect=_text(old))

    async def change(self, known: Registration, how: Callable[[Registration], Registration]) -> None:
        """Change a registration, unless it has been deleted or replaced."""
        current: Registration | None = known
        while current and current.serial == known.serial and not await self.swap(current, how(current)):
            current = await self.get(known.visit_id)

    async def enlist(self, registration: Registration) -> None:
        """Have the line watched for this visitor's turn."""
        key, visit_id = registration.key, registration.visit_id
        await self.visits.put(registration.serial, visit_id, KEPT)
        await self.ranks(key).put(visit_id, "1", KEPT, registration.rank)
        await self.lines.put(key, new_id(), KEPT)
        await self.show_kept(registration)

    async def show_kept(self, it: Registration) -> None:
        """Tell the desk and the journal for how long the place is kept."""
        ends = (
            it.at + KEPT if it.reminded_at is None else it.reminded_at + self.line(it.key).settings.retention
        )
        place = KeptPlace(it.visit_id, it.key, it.order, it.rank)
        await self.room.line.kept_places.keep(place, max(1, ends - self.now()))

    async def move(self, old: Registration, visit_id: str, order: int, rank: int) -> None:
        """Hand a registration to the ticket that has taken over its place."""
        new = old._replace(visit_id=visit_id, order=order, rank=rank)
        await self.swap(None, new)
        await self.enlist(new)
        await self.forget(old.key, old.visit_id)

    def tally(self, key: str, more: int = 0) -> Awaitable[int]:
        """The visitors of a line who have registered since its last reset."""
        return self.counts.add(f"{key}.{self.line(key).last_reset}", more, KEPT)

    async def delist(self, key: str, visit_id: str) -> None:
        """Stop keeping a visitor's place and watching for their turn."""
        await asyncio.gather(self.ranks(key).delete(visit_id), self.room.line.kept_places.drop(visit_id))

    async def forget(self, key: str, visit_id: str) -> None:
        await asyncio.gather(self.entries.delete(visit_id), self.delist(key, visit_id))


def _text(registration: Registration | None) -> str:
    if registration is None:
        return ""
    fields = registration._asdict()
    for name in ("news", "told"):  # a swap compares texts, and stored ones may lack these members
        if fields[name] is None:
            del fields[name]
    return json.dumps(fields)
