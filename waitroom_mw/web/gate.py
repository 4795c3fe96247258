"""Between the wire and a line: from a request's ticket to where its visitor stands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from waitroom_mw.queue import pacing
from waitroom_mw.queue.protocol import Answer, Ask, End, Full, Gone, Intent, Pass, Reason, Wait
from waitroom_mw.room import Room
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.runtime.signing import new_id
from waitroom_mw.web.request import SAFE_METHODS, Request
from waitroom_mw.web.site import Site
from waitroom_mw.web.tickets import Token, codecs

RECEIPT_TIME = 30_000  # how long after a completion that visitor's GETs pass uncounted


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
        return isinstance(self.answer, Wait | Pass)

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
        self.tickets, self._proofs = codecs(site, room.name)

    def url(self, request: Request, endpoint: str) -> str:
        return request.url(f"{self.site.url_prefix}/{self.name}/{endpoint}")

    def trusts_origin(self, request: Request) -> bool:
        return request.headers.get(b"origin") in self.site.allow_origins

    async def check(self, request: Request, intent: Intent) -> Standing:
        """Where the request's ticket stands. This can admit it, but issues no new one."""
        ticket = self.tickets.read(request)
        if ticket is None:
            return Standing(None)
        if known := self.line.passes.known(ticket.id, intent is Intent.ACT):
            return Standing(known, ticket)

        proof = self._proofs.read(request)
        if proof and proof.id != ticket.id:
            proof = None
        ask = Ask(ticket.id, intent, ticket.time, 0, proof.time if proof else 0)
        answer = await self.line.send(ask)
        if isinstance(answer, Gone) and intent is not Intent.LOOK and self._unregistered(ticket, proof):
            answer = await self.line.send(ask._replace(intent=Intent.VOUCH))
        standing = Standing(answer, ticket, answer.reason if isinstance(answer, Gone) else None)
        if isinstance(answer, Pass) and (answer.fresh or not proof):
            self.issue_proof(standing, request, answer.stay, answer.provisional)
        return standing

    async def join(self, request: Request, earlier: Standing) -> Standing:
        """Issue a ticket to a visitor who has no live one."""
        id = new_id()
        answer = await self.line.send(Ask(id, Intent.JOIN))
        standing = Standing(answer, None, earlier.earlier)
        if isinstance(answer, Wait | Pass):
            standing.ticket = Token(id, answer.order, isinstance(answer, Wait) and not answer.position)
            standing.issued = self.tickets.encode(standing.ticket)
            standing.cookies = [self.tickets.cookie(standing.issued, request)]
            if isinstance(answer, Pass):
                self.issue_proof(standing, request, answer.stay, answer.provisional)
            if earlier.ticket is None and request.cookies_withheld:
                standing.cookies = ()  # they would overwrite those of a visitor who is paying
        return standing

    async def end(self, request: Request, reason: Reason) -> Standing:
        ticket = self.tickets.read(request)
        if ticket is None:
            return Standing(None)
        answer = await self.line.send(End(ticket.id, reason))
        if isinstance(answer, Gone) and answer.reason == reason:
            return Standing(answer, ticket, reason)
        return await self.check(request, Intent.POLL)  # a waiter has nothing to complete

    def issue_proof(self, standing: Standing, request: Request, stay: int, provisional: bool = False) -> None:
        if ticket := standing.ticket:
            proof = self._proofs.encode(Token(ticket.id, self.line.view.time() + stay, provisional))
            standing.cookies = [*standing.cookies, self._proofs.cookie(proof, request)]
            standing.issued = f"{self.tickets.encode(ticket)}~{proof}"

    def describe(self, standing: Standing, request: Request) -> dict[str, Any]:
        """The answer of docs/protocol.md."""
        answer, view, settings = standing.answer, self.line.view, self.line.settings
        body: dict[str, Any] = {"status": "none", "room": self.name}
        if isinstance(answer, Wait):
            known = answer.position or None
            body["status"] = "wait"
            body["position"] = known
            body["waiting"] = known and max(view.snapshot.waiting, known)
            body["eta"] = view.outlook.eta(answer.position)
            body["ttl"] = answer.ttl / 1000
        elif isinstance(answer, Pass):
            longest = settings.idle_timeout[1] * 1000
            on_hold = answer.lease > max(0, answer.stay) + longest
            body["status"] = "pass"
            body["ttl"] = pacing.heartbeat_ttl(settings, view.snapshot.idle_timeout or round(longest))
            body["expires_in"] = max(0, round((answer.lease if on_hold else answer.stay) / 1000, 1))
        elif isinstance(answer, Full):
            body["status"] = "full"
            body["ttl"] = settings.poll_interval[1]
        if standing.earlier is not None:
            body["reason"] = Reason(standing.earlier).name.lower()
        if standing.issued:
            body["ticket"] = standing.issued
            body["poll_url"] = self.url(request, "poll")
        return body

    def _unregistered(self, ticket: Token, proof: Token | None) -> bool:
        """Whether a worker that was cut off from the store issued this, recently enough to count."""
        now, settings = self.line.view.time(), self.line.settings
        if proof:
            return proof.provisional and proof.time > now
        lasts = max(settings.retention, 2 * settings.poll_interval[1]) * 1000
        return ticket.provisional and now <= ticket.time // 1000 + lasts
