"""The way of admitting that only observes. Nothing here waits for the store, and nothing refuses."""

from waitroom_mw.queue import pacing
from waitroom_mw.queue.protocol import End, Extend, Gone, Intent, Reason
from waitroom_mw.queue.settings import LONGEST_STAY, OBSERVED_SILENCE
from waitroom_mw.web.decide.admission import LOOK, completion
from waitroom_mw.web.decide.decisions import Admit
from waitroom_mw.web.decide.guard import COMPLETE_ON_FOR, RECEIPT_FOR, Guard, Route
from waitroom_mw.web.decide.hooks import Arrival
from waitroom_mw.web.decide.stay import Stay
from waitroom_mw.web.decide.way import Way
from waitroom_mw.web.pages.values import Answer
from waitroom_mw.web.read.reads import is_read
from waitroom_mw.web.read.referer import remember_referer
from waitroom_mw.web.read.request import Visitor
from waitroom_mw.web.read.tickets import Ticket


class Observing(Way):
    may_refuse = False

    async def admit(self, route: Route, visitor: Visitor) -> Admit:
        guard, ticket = route.guard, visitor.ticket
        if visitor.is_preflight:
            return Admit(visitor, None, holds_slot=False)
        if route.gated and guard.bypass and await guard.bypass(visitor):
            return Admit(visitor, None, holds_slot=False, bypass_id=visitor.line.id_for_a_sale())
        gone = ticket and _ending(visitor, ticket)
        if ticket and not gone and (route.gated or ticket.observed) and not visitor.speculative:
            _see(visitor, ticket)
            return Admit(visitor, ticket, holds_slot=route.gated)
        if not route.gated or (ticket and (not gone or _is_receipt(route, gone))):
            return Admit(visitor, ticket, holds_slot=False)
        if is_read(visitor):
            return Admit(visitor, None, holds_slot=False)
        if visitor.speculative or route.completes or (not ticket and visitor.may_hide_ticket):
            may_buy = not (route.completes and visitor.method == "GET")
            return Admit(visitor, _new_ticket(visitor), False, may_buy=may_buy)  # with no cookie
        answer, referer = _begin_journey(visitor), remember_referer(visitor)[0]
        return Admit(visitor, answer.ticket, _keeps_cookies(visitor), answer=answer, referer=referer)

    async def check(self, guard: Guard, visitor: Visitor, intent: Intent) -> Answer:
        return _standing(visitor, looking=intent is LOOK)

    async def join(self, guard: Guard, arrival: Arrival) -> Answer:
        return _begin_journey(arrival.visitor)

    async def end(self, guard: Guard, visitor: Visitor, ending: End) -> Answer:
        self.end_later(visitor, ending)
        return _standing(visitor)

    def end_later(self, visitor: Visitor, ending: End) -> None:
        if _standing(visitor).live:
            visitor.line.observer.act(ending)

    def stay(self, admit: Admit, route: Route) -> Stay:
        return ObservedStay(admit, route)


class ObservedStay(Stay):
    """A request of an observed journey. The store hears of it later, and the response gains only a cookie."""

    __slots__ = ()

    def answered(self, status: int) -> bool:
        super().answered(status)
        admit, action, visitor = self.admit, self._due, self.admit.visitor
        if self._succeeds(status) and not visitor.speculative:
            if self._route.completes and visitor.ticket and admit.ticket and not isinstance(action, End):
                action = completion(visitor.line, admit.ticket, admit.may_buy)
            for other in admit.other_visits:
                other.complete()
        if action:
            visitor.line.observer.act(action)
        return bool(admit.answer and admit.answer.cookies)

    def _act_later(self, action: End | Extend) -> None:
        self.admit.visitor.line.observer.defer(action)


def _standing(visitor: Visitor, looking: bool = False) -> Answer:
    if (ticket := visitor.ticket) is None:
        return Answer("none")
    if gone := _ending(visitor, ticket):
        reason = Reason(gone.reason).name.lower()
        return Answer("none", ticket=ticket, reason=reason, ended_ago=gone.ago / 1000)
    if not looking:
        _see(visitor, ticket)
    return _passing(visitor, ticket)


def _begin_journey(visitor: Visitor) -> Answer:
    """Begin a journey. A client that may keep no cookies counts only once it comes back with this one."""
    ticket = _new_ticket(visitor)
    if _keeps_cookies(visitor):
        _see(visitor, ticket)
    else:
        visitor.line.observer.unsaved.cookieless += 1
    issued = visitor.tickets.ticket.encode(ticket)
    answer = _passing(visitor, ticket)._replace(issued=issued)
    if visitor.ticket is None and visitor.may_hide_ticket:
        return answer
    return answer.with_cookies(*visitor.ticket_cookies(issued))


def _keeps_cookies(visitor: Visitor) -> bool:
    """A probe sends no cookie at all, and only a browser says that it came from a page of this site."""
    sent = visitor.headers
    return bool(visitor.ticket or sent.get(b"cookie")) or sent.get(b"sec-fetch-site") == b"same-origin"


def _new_ticket(visitor: Visitor) -> Ticket:
    view = visitor.line.client.view
    order = max(view.time() * 1000, view.snapshot.stamp, view.snapshot.floor + 1)
    return Ticket(visitor.line.new_visit_id(), order, observed=True)


def _see(visitor: Visitor, ticket: Ticket) -> None:
    began = ticket.order // 1000 if ticket.observed else visitor.line.client.view.time()
    visitor.line.observer.see(ticket.id, began)


def _ending(visitor: Visitor, ticket: Ticket) -> Gone | None:
    line = visitor.line
    if ticket.order <= line.last_reset:
        return Gone(Reason.RESET)
    too_old = line.now() > ticket.order / 1e6 + LONGEST_STAY
    return line.observer.ended(ticket.id) or (Gone(Reason.EXPIRED) if too_old else None)


def _is_receipt(route: Route, gone: Gone) -> bool:
    lasts = COMPLETE_ON_FOR if route.completes else RECEIPT_FOR
    return gone.reason == Reason.COMPLETED and gone.ago < lasts * 1000


def _passing(visitor: Visitor, ticket: Ticket) -> Answer:
    ttl = pacing.heartbeat_ttl(visitor.line.settings, OBSERVED_SILENCE * 1000)
    return Answer("pass", ttl, {"expires_in": LONGEST_STAY}, ticket, True)
