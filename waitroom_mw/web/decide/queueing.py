"""The way of admitting by visit: a newcomer gets a ticket, waits in line, and then holds a pass."""

from collections.abc import Awaitable

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue.protocol import (
    End,
    Intent,
    Reason,
)
from waitroom_mw.web.decide import admission, going_back, holds, receipts
from waitroom_mw.web.decide.admission import ACT, LOOK
from waitroom_mw.web.decide.decisions import Admit, Decision, NoVisit, Refuse, Reload
from waitroom_mw.web.decide.guard import COMPLETE_ON_FOR, RECEIPT_FOR, Guard, Route
from waitroom_mw.web.decide.hooks import Arrival
from waitroom_mw.web.decide.queued_stay import QueuedStay
from waitroom_mw.web.decide.stay import Stay
from waitroom_mw.web.decide.way import Way
from waitroom_mw.web.decide.writes import STILL_WRITING, Turn
from waitroom_mw.web.pages.values import NO_STORE, Answer, Notice, Response
from waitroom_mw.web.read.reads import is_probe, is_read
from waitroom_mw.web.read.referer import remember_referer
from waitroom_mw.web.read.request import READS, SAFE_METHODS, Visitor

API_CALLS = 3  # in a row
LIKE_AN_API = (
    "The newcomers of room %r look like calls to an API. Its capacity counts visitors, and each keeps a slot "
    'between requests. To limit the requests that run at once, set per="request"'
)
ALIVE = Response(200, b"", [NO_STORE, (b"waitroom-status", b"none")])
"""For a probe that may not reach the app. A load balancer would drop a worker that refused it."""


class Queueing(Way):
    async def admit(self, route: Route, visitor: Visitor) -> Decision:
        if not route.gated:
            holds.recognise(visitor)
        guard, ticket, page = route.guard, visitor.ticket, visitor.may_be_page
        decision: Decision
        goes_back = route.completes and await going_back.goes_back(visitor)
        may_be_earlier = goes_back or (route.completes and not visitor.was_admitted)
        if may_be_earlier and (earlier := await receipts.of_earlier_visit(route, visitor)):
            decision = earlier
        elif not route.gated:
            decision = Admit(visitor, ticket, False, page, may_buy=visitor.was_admitted)
        elif visitor.method == "OPTIONS" and visitor.is_preflight:
            return NoVisit(visitor)
        elif guard.bypass and await guard.bypass(visitor):
            decision = Admit(visitor, None, False, page, bypass_id=guard.line.id_for_a_sale())
        elif (
            ticket
            and not (visitor.proof and visitor.proof.held_since)  # or they may be back from the bank
            and guard.client.passes.holds(ticket.id, active=not visitor.speculative)
        ):
            decision = Admit(visitor, ticket, True, page)  # the common case, which needs no round trip
        elif type(decision := await _ask_the_line(route, visitor)) is Admit:
            decision = decision._replace(may_be_page=page)
        else:
            return decision

        if route.gated and decision.ticket:
            for before_request in guard.hooks.before_request:
                try:
                    if refusal := await before_request(visitor, decision.ticket):
                        return refusal
                except StoreUnavailableError:
                    continue  # holders stay in during an outage
        if (page or route.completes or route.completes_too) and _must_reload(route, decision):
            return Reload(decision.answer)
        if goes_back and decision.ticket == ticket:
            return decision._replace(may_buy=False, earlier_receipt=True)
        if route.completes and decision.ticket and decision.ticket.from_receipt and visitor.method == "GET":
            return decision._replace(may_buy=False)
        if visitor.method not in READS and decision.holds_slot and visitor.ticket == decision.ticket:
            return await _in_turn(guard, decision)
        return decision

    def check(self, guard: Guard, visitor: Visitor, intent: Intent) -> Awaitable[Answer]:
        return admission.check(guard, visitor, intent)

    def join(self, guard: Guard, arrival: Arrival) -> Awaitable[Answer]:
        return _join(guard, arrival)

    async def end(self, guard: Guard, visitor: Visitor, ending: End) -> Answer:
        return await admission.end(guard, visitor, ending)

    def end_later(self, visitor: Visitor, ending: End) -> None:
        visitor.line.client.defer(ending)

    def stay(self, admit: Admit, route: Route) -> Stay:
        return QueuedStay(admit, route)


def must_queue(guard: Guard, visitor: Visitor, may_join: bool = False) -> bool:
    """Count a request of the crowd, and say whether it must wait for a slice.

    A holder's never does, nor in a rush a newcomer's. One with an old ticket may be a newcomer too.
    """
    ticket, pacer, line = visitor.ticket, guard.pacer, guard.line
    if visitor.proof or (ticket and ticket.id in guard.client.passes.held):
        return False
    pacer.crowd += 1
    if may_join and (ticket is None or ticket.order / 1e6 + line.settings.retention < line.now()):
        visitor.arrived = guard.client.view.next_order()
        if pacer.note_newcomer():
            return False
    return pacer.crowd > pacer.allowance


async def _in_turn(guard: Guard, admit: Admit) -> Decision:
    """With a stock, admit a write only after the visit's earlier ones, and only if it still has a pass."""
    if admit.ticket is None or guard.client.settings.stock is None:
        return admit
    turn = Turn(guard.line, admit.ticket.id, guard.writing)
    if not await turn.take():
        return STILL_WRITING
    try:
        answer = await admission.check(guard, admit.visitor, ACT, cached=False)
    except BaseException:
        turn.end()
        raise
    if admit.visitor.cookies_withheld:  # a hold's cookie is no way to the ticket
        answer = answer._replace(cookies=(), issued=None)
    if answer.status == "pass":
        return admit._replace(answer=admit.answer or answer, turn=turn)
    turn.end()
    return await receipts.refuse_form(admit.visitor, Refuse(answer))


async def _ask_the_line(route: Route, visitor: Visitor) -> Decision:
    guard, speculative, reads = route.guard, visitor.speculative, is_read(visitor)
    if reads and visitor.ticket is None:
        return await _read(guard, visitor, Answer("none"))
    if visitor.ticket is None and (hold := holds.hold_of(visitor)):
        back = await holds.posted_back(visitor, hold)
        if back:
            return back
    if must_queue(guard, visitor, may_join=True) and not await guard.pacer.wait():
        return Refuse(admission.put_off(guard, visitor))
    answer = await admission.check(guard, visitor, LOOK if speculative else ACT)
    if answer.status == "pass":
        return Admit(visitor, answer.ticket, answer=await holds.end_if_back(visitor, answer))
    if answer.reason == "expired":
        answer = receipts.recalled(visitor, answer)
    if answer.reason == "completed":
        if answer.ticket and await receipts.may_see(route, visitor, answer.ticket.id, answer.ended_ago):
            return Admit(visitor, answer.ticket, holds_slot=False)
        if visitor.method not in SAFE_METHODS and answer.ended_ago < (
            COMPLETE_ON_FOR if visitor.wants_html else RECEIPT_FOR
        ):
            # It may be the payment again: by a double click, a reload, or after a lost answer.
            return await receipts.refuse_form(visitor, Refuse(answer))
    # One whose visit an operator has ended gets no new one by a mere request: they must ask to join.
    if answer.live or answer.reason == "removed":
        return Refuse(answer)
    if reads:
        return await _read(guard, visitor, answer)
    if speculative or visitor.method == "WEBSOCKET":
        return Refuse(answer)
    return await _welcome(route, visitor, answer)


async def _read(guard: Guard, visitor: Visitor, answer: Answer) -> NoVisit | Refuse | Response:
    """Serve a read from someone who has no place, if a newcomer would be let in."""
    if await _would_admit_a_newcomer(guard):
        return NoVisit(visitor)
    return ALIVE if is_probe(visitor) else Refuse(answer)


async def _welcome(route: Route, visitor: Visitor, earlier: Answer) -> Admit | Refuse | Notice:
    """Put a newcomer in line."""
    guard = route.guard
    guard.api_calls = guard.api_calls + 1 if visitor.calls_an_api else 0
    if guard.api_calls == API_CALLS:
        guard.once.warn("api", LIKE_AN_API, guard.line.id.room)
    referer, referer_cookie = remember_referer(visitor)
    if visitor.ticket is None and visitor.method == "GET" and visitor.wants_html and visitor.may_hide_ticket:
        # When a page of ours repeats the navigation, a Strict cookie comes with it.
        text, here = visitor.text, visitor.own_url
        headers = [(b"refresh", f"0; url={here}".encode()), *referer_cookie]
        notice = Notice(text["challenge_heading"], button=text["continue"], action=here, link=True)
        return notice._replace(status=guard.site.wait_status, headers=headers)

    arrival = Arrival(visitor, earlier, guard.line.new_visit_id(), doubtful=not visitor.likely_keeps_cookies)
    arrival.from_receipt = route.completes and visitor.method == "GET"
    answer = await _join(guard, arrival)
    # A ticket comes with no cookie where the browser hides its own, as on a cross-site POST. Nobody could
    # come back with that ticket, so it is good for this one request, or else it ends here.
    without_cookie = answer.live and not answer.cookies and not visitor.from_trusted_origin
    if answer.status == "pass" and without_cookie:
        return Admit(visitor, answer.ticket, once=True)
    if without_cookie and answer.ticket:
        await guard.client.send(End(answer.ticket.id, Reason.LEFT))
        guard.once.warn(
            "cross-site",
            "Refused a cross-site %s to %r, which browsers send without our cookie. If a payment "
            "provider returns visitors there, add the path to the room's exclude",
            visitor.method,
            visitor.scope["path"][:200],
        )
        return Refuse(Answer("none"))
    answer = answer.with_cookies(*referer_cookie)
    if answer.status == "pass":
        return Admit(visitor, answer.ticket, answer=answer, referer=referer)
    return Refuse(answer)


def _must_reload(route: Route, admit: Admit) -> bool:
    """Stop a prefetch that would complete the visit, and a library's visit that would have no heartbeat."""
    visitor = admit.visitor
    if (
        ((route.completes and admit.ticket) or route.completes_too)
        and visitor.method == "GET"
        and visitor.speculative
    ):
        return True  # or hovering over a link would complete the visit
    if not (admit.holds_slot and visitor.library_navigates and visitor.needs_script):
        return False
    if visitor.runs_script:
        return False
    if visitor.sent_from is None:  # a referrer policy hides the open page, so go by a fresh admission
        return bool(admit.answer and admit.answer.issued)
    return not visitor.from_protected_page


async def _join(guard: Guard, arrival: Arrival) -> Answer:
    pacer, visitor = guard.pacer, arrival.visitor
    if pacer.load.rush or guard.client.door.pending:  # or they would pass those whom the store does not know
        arrival.order = visitor.arrived or guard.client.view.next_order()
    pacer.rush.joining += 1
    try:
        if arrival.order and (turn := pacer.rush.turn()):
            await turn
        return await admission.join(guard, arrival)
    finally:
        pacer.rush.joining -= 1


async def _would_admit_a_newcomer(guard: Guard) -> bool:
    """Judge by the store's latest reply. Other calls keep that fresh in a rush, so this makes none."""
    client = guard.client
    if guard.hooks.restricts_entry:
        return False
    if client.stale and not client.offline:
        await client.flush()
    seen = client.view.snapshot
    if client.offline or client.phase != "open" or seen.now < seen.quiet_until:
        return False
    if seen.waiting or client.door.pending:
        return False
    limits = client.exchange.limits(client.document)
    return seen.active < min(limits.capacity, limits.supply - seen.taken)
