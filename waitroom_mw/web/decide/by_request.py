"""The way of admitting by request: each one is held open until it has a slot, and frees that when it ends."""

import functools
import math

from waitroom_mw.queue.protocol import End, Intent, Wait
from waitroom_mw.queue.slots.claim import Claim, Refusal
from waitroom_mw.queue.slots.client import LONGEST_RETRY
from waitroom_mw.queue.slots.protocol import Figures
from waitroom_mw.queue.slots.worker import Worker
from waitroom_mw.web.decide.answers import waiting
from waitroom_mw.web.decide.decisions import Admit, Decision, NoVisit, Refuse, Slot
from waitroom_mw.web.decide.guard import Guard, Route
from waitroom_mw.web.decide.hooks import Arrival
from waitroom_mw.web.decide.slot_stay import SlotStay
from waitroom_mw.web.decide.stay import Stay
from waitroom_mw.web.decide.way import Way
from waitroom_mw.web.pages.values import Answer
from waitroom_mw.web.read.held import HeldRequest
from waitroom_mw.web.read.request import Visitor
from waitroom_mw.web.read.tickets import HEADER, Ticket

BLANK_PAGE = 2  # seconds for which a browser may show nothing, before it gets the wait page
TICKET_LASTS = 3600
_RELOAD = (b"refresh", b"1")  # the page stays on the screen while that request is held


class ByRequest(Way):
    async def admit(self, route: Route, visitor: Visitor) -> Decision:
        guard, client = route.guard, route.guard.client
        if visitor.method == "OPTIONS" and visitor.is_preflight:
            return NoVisit(visitor)
        if guard.bypass and await guard.bypass(visitor):
            return Admit(visitor, None, holds_slot=False)
        if client.stale and not client.offline and not client.settings.observe:
            await client.flush()
        caller = guard.callers.of(visitor, guard.callers.function and await guard.callers.function(visitor))
        worker, order = guard.line.slots.worker(), _order_kept(visitor, caller)
        if client.phase in ("closed", "early"):
            return _refusal(guard, visitor, worker, caller, order, "closed")

        patience = client.settings.max_wait
        if not order and _navigates(visitor):
            patience = min(patience, BLANK_PAGE)
        claim = worker.enter(caller, order, patience)
        refusal, held = await _wait(guard, visitor, worker, claim)
        if refusal:
            return _refusal(guard, visitor, worker, caller, claim.order, refusal)
        if visitor.method == "WEBSOCKET":
            claim.deadline = math.inf
        return Admit(
            visitor, None, answer=visitor.ticket and _used_up(visitor), slot=Slot(worker, claim, held)
        )

    async def check(self, guard: Guard, visitor: Visitor, intent: Intent) -> Answer:
        """For the wait page. There is no place to keep, so `pass` only says that the wait would be short."""
        slots = guard.line.slots
        if (eta := slots.eta(slots.figures)) is not None and eta <= BLANK_PAGE:
            return Answer("pass", LONGEST_RETRY, {"expires_in": TICKET_LASTS}, visitor.ticket, True)
        return _standing(guard, slots.figures, visitor.ticket)

    async def join(self, guard: Guard, arrival: Arrival) -> Answer:
        return await self.check(guard, arrival.visitor, Intent.POLL)

    async def end(self, guard: Guard, visitor: Visitor, ending: End) -> Answer:
        return Answer("none", reason=ending.reason.name.lower(), cookies=_used_up(visitor).cookies)

    def end_later(self, visitor: Visitor, ending: End) -> None:
        """There is no visit to end."""

    def stay(self, admit: Admit, route: Route) -> Stay:
        return SlotStay(admit, route, admit.slot) if admit.slot else Stay(admit, route)


async def _wait(
    guard: Guard, visitor: Visitor, worker: Worker, claim: Claim
) -> tuple[Refusal | None, HeldRequest | None]:
    """Hold a request until its turn. Only one that really has to wait is listened to."""
    held, starts = None, False
    try:
        if await claim.queued:
            leave = functools.partial(worker.refuse, claim, "hung_up")
            held = HeldRequest(visitor.receive, visitor.has_body, guard.held, leave)
        refusal = await claim.turn
        if held and not refusal:
            await held.stop_waiting()
            refusal = "hung_up" if held.hung_up else None
        starts = not refusal
        return refusal, held
    finally:
        if not starts:
            worker.release(claim)
            if held:
                held.close()


def _navigates(visitor: Visitor) -> bool:
    return visitor.method == "GET" and visitor.wants_html and not visitor.library


def _order_kept(visitor: Visitor, caller: str) -> int:
    """The order of the request that was refused before, or 0. A ticket serves only its own caller."""
    ticket, line = visitor.ticket, visitor.line
    if not ticket or ticket.id != caller or ticket.order <= line.last_reset:
        return 0
    return ticket.order // 1000 if line.now() < ticket.order / 1e6 + TICKET_LASTS else 0


def _used_up(visitor: Visitor) -> Answer:
    """Delete the ticket's cookie, so that the client's next request is a new one."""
    tickets = visitor.tickets
    return Answer("pass", cookies=[tickets.set_cookie(tickets.ticket.cookie.name, None, https=visitor.https)])


def _standing(guard: Guard, figures: Figures, ticket: Ticket | None, waited: bool = False) -> Answer:
    """What the line looks like to one who is not in it. One who has `waited` in full is not last."""
    client, slots = guard.client, guard.line.slots
    position, eta = (waited and slots.recall(figures)) or (figures.waiting + 1, slots.eta(figures))
    soon, late = client.settings.poll_interval
    unknown = soon if client.phase == "open" else late  # one who comes back too early is held again
    ttl = unknown if eta is None else min(max(1, eta), LONGEST_RETRY)
    answer = waiting(guard, Wait(0, 0, round(ttl * 1000)), ticket)
    fields = {**answer.fields, "per": "request"}
    if answer.status == "wait":
        fields |= {
            "position": position,
            "waiting": max(position, figures.waiting + 1),
            "eta": eta,
            "estimated": True,
        }
    if client.phase == "paused":
        fields["paused"] = True
    return answer._replace(fields=fields)


def _refusal(guard: Guard, visitor: Visitor, worker: Worker, caller: str, order: int, why: Refusal) -> Refuse:
    ticket = Ticket(caller, order * 1000) if order and why != "reset" else None
    answer = _standing(guard, worker.figures, ticket, waited=why == "max_wait" and not _navigates(visitor))
    answer = answer._replace(fields={"detail": why, **answer.fields, "ran": False})
    if guard.client.on_refusal and why != "hung_up":
        guard.client.on_refusal(why)
    if ticket is None:
        return Refuse(answer)
    issued = visitor.tickets.ticket.encode(ticket)
    headers = [(HEADER, issued.encode()), *([_RELOAD] if _navigates(visitor) and why != "closed" else [])]
    return Refuse(answer._replace(issued=issued, cookies=visitor.ticket_cookies(issued)), headers=headers)
