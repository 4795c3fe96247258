"""Between the wire and a line: from a request's ticket to where its visitor stands."""

import functools
from collections.abc import Awaitable, Sequence
from itertools import takewhile
from urllib.parse import quote

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue.protocol import (
    Ask,
    End,
    Extend,
    Gone,
    Intent,
    Move,
    Pass,
    Reason,
    Result,
    Return,
    Wait,
)
from waitroom_mw.room import Room
from waitroom_mw.web.hooks import Hooks, overriding
from waitroom_mw.web.page import Page
from waitroom_mw.web.receipts import Receipts
from waitroom_mw.web.referers import Referers
from waitroom_mw.web.request import Request
from waitroom_mw.web.site import Site
from waitroom_mw.web.standing import Arrival, Refusal, Standing
from waitroom_mw.web.tickets import Tickets, Token

POLL, ACT, JOIN = Intent.POLL, Intent.ACT, Intent.JOIN  # an enum is slow to look into
RETRY = 2000
SETTING_OFF = 10_000  # after a hold begins, requests are taken for the way to the bank, not the way back


class Gate:
    def __init__(self, room: Room, site: Site, page: Page, features: Sequence[Hooks]) -> None:
        self.room = room
        self.name = room.name
        self.line = room.line
        self.site = site
        self.page = page
        self.tickets = Tickets(site, room.name)
        self.referers = Referers(site, room.family)
        self.receipts = Receipts(room.table("receipts"))
        self.features = features
        self.returning = overriding(features, "returning")
        self.members = overriding(features, "members")
        self._joins = overriding(features, "join")
        self._seals = overriding(features, "unseal")
        self._vouchers = overriding(features, "vouches")

    def url(self, request: Request, endpoint: str) -> str:
        return request.url(f"{self.site.url_prefix}/{self.name}/{endpoint}")

    def entrance(self, request: Request) -> str:
        """The first of the room's paths, with the line's key for any parameter."""
        key = self.name.partition(".")[2]
        shape = self.room.paths[0].shape
        segments = [it or key for it in (shape if key else takewhile(bool, shape))]
        return request.url("/" + quote("/".join(segments)))

    def trusts_origin(self, request: Request) -> bool:
        return request.headers.get(b"origin") in self.site.allow_origins

    def is_foreign(self, request: Request) -> bool:
        """Whether a page that we do not trust made the browser send this."""
        return request.cross_origin and not self.trusts_origin(request)

    def may_have_ticket(self, request: Request) -> bool:
        """Whether the browser keeps back any ticket that it has, so that a new one could overwrite it."""
        return request.cookies_withheld or (self.site.cookies.strict and request.linked_from_elsewhere)

    def rank(self, given: int) -> int:
        """Where a ticket's rank puts it in the line; 0 is by order."""
        return given if given >= 0 else max((feature.unseal(given) for feature in self._seals), default=0)

    def holder(self, request: Request) -> Token | None:
        """The ticket of a request whose pass this worker is sure of. It counts as activity."""
        ticket, proof = self.tickets.read(request)
        if proof and proof.held_since:
            return None
        return ticket if ticket and self.line.passes.holds(ticket.id, not request.speculative) else None

    async def check(self, request: Request, intent: Intent) -> Standing:
        """Where the request's ticket stands. This can admit it, but issues no new one."""
        ticket, proof = self.tickets.read(request)
        if ticket is None:
            return Standing(None)
        if known := self.line.passes.known(ticket.id, intent is ACT):
            return Standing(known, ticket)
        ask = Ask(
            ticket.id, intent, ticket.time, ticket.rank and self.rank(ticket.rank), proof.time if proof else 0
        )
        answer = await self.line.send(ask)
        if type(answer) is Wait:
            return Standing(answer, ticket)
        if answer == Gone(Reason.EXPIRED) and intent is not Intent.LOOK:
            answer = await self._second_opinion(ask, ticket, proof) or answer
        standing = Standing(answer, ticket, answer.reason if isinstance(answer, Gone) else None)
        if standing.earlier == Reason.EXPIRED and proof and proof.time <= self.line.view.time() + RETRY:
            standing.earlier = Reason.TIMED_OUT
        if isinstance(answer, Pass) and (answer.fresh or not proof):
            self.issue_proof(standing, request, answer.stay, answer.provisional)
        return standing

    async def join(self, arrival: Arrival) -> Standing:
        """Issue a ticket, if the room and its features agree."""
        if self.line.phase == "closed" or self.line.stale:
            await self.line.refresh()
            if self.line.phase == "closed":
                refusal = Refusal("closed", self.line.settings.poll_interval[1])
                return Standing(refusal, None, arrival.earlier.earlier)
        return await self._proceed(arrival, 0)

    async def end(self, request: Request, reason: Reason) -> Standing:
        ticket, _ = self.tickets.read(request)
        if ticket is None:
            return Standing(None)
        if self._vouchers and reason == Reason.LEFT:
            await self.check(request, POLL)  # the line can end only a place that it knows
        answer = await self.line.send(End(ticket.id, reason))
        if isinstance(answer, Gone) and answer.reason == reason:
            return Standing(answer, ticket, reason)
        return await self.check(request, POLL)  # a waiter has nothing to complete

    async def dismiss(self, ticket: Token) -> None:
        """End a ticket that another has made needless, even if only a feature still keeps its place."""
        end = End(ticket.id, Reason.LEFT)
        if await self.line.send(end) == Gone(Reason.EXPIRED) and await self._restore(ticket):
            await self.line.send(end)

    async def carry_out(self, wish: End | Extend, request: Request, standing: Standing) -> None:
        """Do what a handler asked of its visit. A hold is noted in the proof, and may outlast the first."""
        answer = await self.line.send(wish)
        if isinstance(answer, Pass) and not request.cookies_withheld:
            self.issue_proof(
                standing, request, max(answer.stay, answer.lease), held_since=self.line.view.time()
            )

    async def end_hold_on_return(self, request: Request, standing: Standing) -> None:
        ticket, proof = self.tickets.read(request)
        if not (ticket and proof and proof.held_since) or request.speculative:
            return
        if request.linked_from_elsewhere or self.line.view.time() > proof.held_since + SETTING_OFF:
            answer = await self.line.send(Return(ticket.id))
            if isinstance(answer, Pass):
                self.issue_proof(standing, request, answer.stay)

    def issue_proof(
        self, standing: Standing, request: Request, stay: int, provisional: bool = False, held_since: int = 0
    ) -> None:
        if ticket := standing.ticket:
            proof = self.tickets.proof.encode(
                Token(ticket.id, self.line.view.time() + stay, provisional, held_since)
            )
            standing.cookies = [*standing.cookies, self.tickets.proof.cookie(proof, request)]
            standing.issued = f"{self.tickets.ticket.encode(ticket)}~{proof}"

    def _proceed(self, arrival: Arrival, stage: int) -> Awaitable[Standing]:
        if stage == len(self._joins):
            return self._issue(arrival)
        return self._joins[stage].join(self, arrival, functools.partial(self._proceed, arrival, stage + 1))

    async def _issue(self, arrival: Arrival) -> Standing:
        request, earlier, rank, answer = arrival.request, arrival.earlier, arrival.rank, None
        if old := arrival.replaces:
            answer = await self._move(old, arrival.id)
        if old and type(answer) is not Gone:
            rank = old.rank
        else:
            answer = await self.line.send(Ask(arrival.id, JOIN, 0, rank and self.rank(rank)))
        standing = Standing(answer, None, earlier.earlier)
        if type(answer) is Wait or type(answer) is Pass:
            standing.ticket = Token(
                arrival.id, answer.order, type(answer) is Wait and not answer.position, rank
            )
            standing.issued = self.tickets.ticket.encode(standing.ticket)
            standing.cookies = self.tickets.cookies(standing.issued, request)
            if type(answer) is Pass:
                self.issue_proof(standing, request, answer.stay, answer.provisional)
            if earlier.ticket is None and self.may_have_ticket(request):
                standing.cookies = ()  # they would overwrite those of a visitor who is paying
            if arrival.ends:
                await self.dismiss(arrival.ends)
        return standing

    async def _move(self, old: Token, to: str) -> Result:
        move = Move(old.id, to, old.time, self.rank(old.rank))
        answer = await self.line.send(move)
        return await self.line.send(move) if type(answer) is Gone and await self._restore(old) else answer

    async def _restore(self, ticket: Token) -> bool:
        """Put back a place that the line has forgotten and a feature keeps. Returns whether one does."""
        ask = Ask(ticket.id, POLL, ticket.time, self.rank(ticket.rank))
        return type(await self._second_opinion(ask, ticket, None)) in (Wait, Pass)

    async def _second_opinion(self, ask: Ask, ticket: Token, proof: Token | None) -> Result | None:
        """The line does not know this ticket, but a worker or a feature may."""
        try:
            vouched = self._unregistered(ticket, proof)
            for feature in self._vouchers:
                vouched = vouched or await feature.vouches(self, ticket)
        except StoreUnavailableError:
            return Wait(ticket.time, 0, RETRY)
        return await self.line.send(ask._replace(intent=Intent.VOUCH)) if vouched else None

    def _unregistered(self, ticket: Token, proof: Token | None) -> bool:
        """Whether a worker that was cut off from the store issued this, recently enough to count."""
        now, settings = self.line.view.time(), self.line.settings
        if proof:
            return proof.provisional and proof.time > now
        lasts = max(settings.retention, 2 * settings.poll_interval[1]) * 1000
        return ticket.provisional and now <= ticket.time // 1000 + lasts
