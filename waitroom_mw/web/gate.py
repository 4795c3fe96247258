"""Between the wire and a line: from a request's ticket to where its visitor stands."""

from collections.abc import Sequence
from dataclasses import dataclass

from waitroom_mw.queue.protocol import Answer, Ask, End, Gone, Intent, Pass, Reason, Wait
from waitroom_mw.room import Room
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.runtime.signing import new_id
from waitroom_mw.web.request import SAFE_METHODS, Request
from waitroom_mw.web.site import Site
from waitroom_mw.web.tickets import Tickets, Token

RECEIPT_TIME = 30_000  # how long after a completion that visitor's GETs pass uncounted
KNOWN = Pass(0, 0, 0)  # stands for a cached pass, where its times are of no interest
POLL, ACT, JOIN = Intent.POLL, Intent.ACT, Intent.JOIN  # an enum is slow to look into


@dataclass(slots=True)
class Standing:
    answer: Answer | None
    """None without a ticket."""
    ticket: Token | None = None
    earlier: int | None = None
    """The Reason that an earlier ticket ended for."""
    cookies: Sequence[Header] = ()
    issued: str | None = None
    """What a client without cookies is to send from now on, if that has changed."""

    @property
    def live(self) -> bool:
        return type(self.answer) in (Wait, Pass)

    def sees_receipt(self, request: Request) -> bool:
        answer = self.answer
        recent = isinstance(answer, Gone) and answer.reason == Reason.COMPLETED and answer.ago < RECEIPT_TIME
        return recent and request.method in SAFE_METHODS


class Gate:
    def __init__(self, room: Room, site: Site) -> None:
        self.room = room
        self.name = room.name
        self.line = room.line
        self.site = site
        self.tickets = Tickets(site, room.name)

    def url(self, request: Request, endpoint: str) -> str:
        return request.url(f"{self.site.url_prefix}/{self.name}/{endpoint}")

    def trusts_origin(self, request: Request) -> bool:
        return request.headers.get(b"origin") in self.site.allow_origins

    def holder(self, request: Request) -> Token | None:
        """The ticket of a request whose pass this worker is sure of. It counts as activity."""
        ticket, _ = self.tickets.read(request)
        return ticket if ticket and self.line.passes.holds(ticket.id, not request.speculative) else None

    async def check(self, request: Request, intent: Intent) -> Standing:
        """Where the request's ticket stands. This can admit it, but issues no new one."""
        ticket, proof = self.tickets.read(request)
        if ticket is None:
            return Standing(None)
        if known := self.line.passes.known(ticket.id, intent is ACT):
            return Standing(known, ticket)
        ask = Ask(ticket.id, intent, ticket.time, 0, proof.time if proof else 0)
        answer = await self.line.send(ask)
        if type(answer) is Wait:
            return Standing(answer, ticket)
        if isinstance(answer, Gone) and intent is not Intent.LOOK and self._unregistered(ticket, proof):
            answer = await self.line.send(ask._replace(intent=Intent.VOUCH))
        standing = Standing(answer, ticket, answer.reason if isinstance(answer, Gone) else None)
        if isinstance(answer, Pass) and (answer.fresh or not proof):
            self.issue_proof(standing, request, answer.stay, answer.provisional)
        return standing

    async def join(self, request: Request, earlier: Standing) -> Standing:
        """Issue a ticket to a visitor who has no live one."""
        id = new_id()
        answer = await self.line.send(Ask(id, JOIN))
        standing = Standing(answer, None, earlier.earlier)
        if type(answer) is Wait or type(answer) is Pass:
            standing.ticket = Token(id, answer.order, type(answer) is Wait and not answer.position)
            standing.issued = self.tickets.ticket.encode(standing.ticket)
            standing.cookies = [self.tickets.ticket.cookie(standing.issued, request)]
            if isinstance(answer, Pass):
                self.issue_proof(standing, request, answer.stay, answer.provisional)
            if earlier.ticket is None and request.cookies_withheld:
                standing.cookies = ()  # they would overwrite those of a visitor who is paying
        return standing

    async def end(self, request: Request, reason: Reason) -> Standing:
        ticket, _ = self.tickets.read(request)
        if ticket is None:
            return Standing(None)
        answer = await self.line.send(End(ticket.id, reason))
        if isinstance(answer, Gone) and answer.reason == reason:
            return Standing(answer, ticket, reason)
        return await self.check(request, Intent.POLL)  # a waiter has nothing to complete

    def issue_proof(self, standing: Standing, request: Request, stay: int, provisional: bool = False) -> None:
        if ticket := standing.ticket:
            proof = self.tickets.proof.encode(Token(ticket.id, self.line.view.time() + stay, provisional))
            standing.cookies = [*standing.cookies, self.tickets.proof.cookie(proof, request)]
            standing.issued = f"{self.tickets.ticket.encode(ticket)}~{proof}"

    def _unregistered(self, ticket: Token, proof: Token | None) -> bool:
        """Whether a worker that was cut off from the store issued this, recently enough to count."""
        now, settings = self.line.view.time(), self.line.settings
        if proof:
            return proof.provisional and proof.time > now
        lasts = max(settings.retention, 2 * settings.poll_interval[1]) * 1000
        return ticket.provisional and now <= ticket.time // 1000 + lasts
