"""Deciding what a request gets. That may change the line, but it sends no response and calls no app."""

import functools
from collections.abc import Awaitable

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue.protocol import (
    End,
    Reason,
)
from waitroom_mw.web.decide import admission, going_back, holds, receipts, scriptless
from waitroom_mw.web.decide.admission import ACT, LOOK, POLL, completion
from waitroom_mw.web.decide.by_request import ByRequest
from waitroom_mw.web.decide.decisions import Admit, Decision, OtherVisit, Refuse
from waitroom_mw.web.decide.guard import Guard, Route
from waitroom_mw.web.decide.hooks import Arrival
from waitroom_mw.web.decide.observing import Observing
from waitroom_mw.web.decide.queueing import Queueing, must_queue
from waitroom_mw.web.decide.way import Way
from waitroom_mw.web.decide.writes import STILL_WRITING, Turn
from waitroom_mw.web.pages import destination, downloads
from waitroom_mw.web.pages.board import serve_board
from waitroom_mw.web.pages.values import Answer, Response
from waitroom_mw.web.read.request import SAFE_METHODS, Visitor
from waitroom_mw.web.read.tickets import Ticket

ACTIONS = frozenset({"join", "poll", "alive", "complete", "leave"})
_QUEUEING, _OBSERVING, _BY_REQUEST = Queueing(), Observing(), ByRequest()


def way_of(guard: Guard) -> Way:
    """The way in which a line admits just now."""
    settings = guard.client.exchange.document.settings
    if settings.per == "request":  # while it observes, it has no limit
        return _BY_REQUEST
    return _OBSERVING if settings.observe else _QUEUEING


def decide(way: Way, route: Route, visitor: Visitor) -> Awaitable[Decision]:
    if route.endpoint is None:
        return _with_other_visits(way, route, visitor) if route.completes_too else way.admit(route, visitor)
    if route.endpoint in ACTIONS and visitor.method == "POST":
        return _act(way, route.guard, visitor, route.endpoint)
    return _other_endpoint(way, route.guard, visitor, route.endpoint)


async def _with_other_visits(way: Way, route: Route, visitor: Visitor) -> Decision:
    """Decide on a path that the `complete_on` of other rooms has too."""
    decision, others = await way.admit(route, visitor), []
    for guard in route.completes_too:
        there = Visitor(visitor.scope, visitor.receive, visitor.root, guard.visitor_parts)
        holds.recognise(there)
        if there.ticket and not await going_back.goes_back(there):
            others.append(OtherVisit(there, functools.partial(_complete, guard, there, there.ticket)))
    return decision._replace(other_visits=others) if type(decision) is Admit else decision


def _complete(guard: Guard, visitor: Visitor, ticket: Ticket) -> None:
    way_of(guard).end_later(visitor, completion(guard.line, ticket, visitor.was_admitted))


async def _act(way: Way, guard: Guard, visitor: Visitor, action: str) -> Decision:
    queues = must_queue(guard, visitor, may_join=action == "join") and way.may_refuse
    if queues and not await guard.pacer.wait() and action in ("join", "poll"):
        return admission.put_off(guard, visitor)
    if action in ("complete", "leave"):
        if visitor.from_foreign_origin:
            return Response.error(403, "this origin is not in allow_origins")
        if (answer := await _end(way, guard, visitor, leaves=action == "leave")) is None:
            return STILL_WRITING
    else:
        is_activity = action == "alive" and guard.client.settings.heartbeat is not None
        if is_activity and (traffic := guard.line.storage.traffic):
            traffic.heartbeats += 1
        answer = await way.check(guard, visitor, ACT if is_activity else POLL)
        # A foreign page can get neither the cookie nor the answer, so its ticket would be wasted.
        if (
            action == "join"
            and not answer.live
            and not (visitor.cookies_withheld and visitor.from_foreign_origin)
        ):
            answer = await way.join(guard, Arrival(visitor, answer, guard.line.new_visit_id()))

    if answer.reason == "completed" and answer.status == "none":  # any other has the next visit's ticket
        answer = receipts.note_told(visitor, answer)
    if not visitor.scope.get("query_string") or visitor.query("next") is None:
        return answer
    leads_to = destination.in_query(visitor, answer)  # this is one of the wait page's own forms
    if answer.ticket is None and answer.status != "none":
        return Refuse(answer, leads_to)
    return Response.redirect(leads_to.wait_url(visitor), answer.cookies)


async def _other_endpoint(way: Way, guard: Guard, visitor: Visitor, name: str) -> Decision:
    if name == scriptless.ENDPOINT and visitor.method == "GET":
        if visitor.proof:
            await scriptless.give_time(visitor)
        return scriptless.STYLE
    if (
        must_queue(guard, visitor) and way.may_refuse and name not in downloads.BY_NAME
    ):  # those cost less than a turn
        await guard.pacer.wait()
    if visitor.method == "WEBSOCKET":
        return Response.error(404, "no such endpoint")
    if visitor.method == "OPTIONS":
        return downloads.PREFLIGHT
    if name in guard.hooks.endpoints:
        try:
            return await guard.hooks.endpoints[name](visitor)
        except StoreUnavailableError:
            return Response.error(503, "the waiting room's store is unavailable")
    if name in ACTIONS:
        return Response.error(405, "use POST", [(b"allow", b"POST")])
    if name not in ("wait", "board") and name not in downloads.BY_NAME:
        return Response.error(404, "no such endpoint")
    if visitor.method not in SAFE_METHODS:
        return Response.error(405, "use GET", [(b"allow", b"GET, HEAD")])
    if name == "board":
        return await serve_board(guard.line)
    if name != "wait":
        return downloads.BY_NAME[name](visitor)

    # The wait page at an address of its own, for what cannot be reloaded: a POST, or a library's request.
    answer = await way.check(guard, visitor, LOOK if visitor.speculative else POLL)
    leads_to = destination.in_query(visitor, answer)
    if answer.status != "pass":
        refuse = Refuse(answer, leads_to)
        return await receipts.refuse_form(visitor, refuse) if leads_to.form == "repeated" else refuse
    if leads_to.form == "unsent":  # or a form that took too long once would be refused each time
        await scriptless.give_time(visitor)
    return Response.redirect(leads_to.next, answer.cookies)


async def _end(way: Way, guard: Guard, visitor: Visitor, leaves: bool) -> Answer | None:
    """End the visit, after any write of its own. Returns None if that write takes too long."""
    if (ticket := visitor.ticket) is None:
        return Answer("none")
    turn = Turn(guard.line, ticket.id, guard.writing)
    if guard.client.settings.stock is not None and visitor.was_admitted and not await turn.take():
        return None  # or the unit that they are paying for would be offered again
    try:
        ending = (
            End(ticket.id, Reason.LEFT) if leaves else completion(guard.line, ticket, visitor.was_admitted)
        )
        return await way.end(guard, visitor, ending)
    finally:
        turn.end()
