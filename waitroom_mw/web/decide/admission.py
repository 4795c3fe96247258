"""Asking the line about a visitor: check their ticket, issue one, or end it. Each gives an Answer."""

import functools
import math
from collections.abc import Awaitable

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue.protocol import (
    NO_SALE,
    Ask,
    End,
    Gone,
    Intent,
    Move,
    Pass,
    Reason,
    Result,
    Wait,
)
from waitroom_mw.queue.settings import OBSERVED_SILENCE
from waitroom_mw.room import Line
from waitroom_mw.web.decide.answers import answer_for, passing, waiting
from waitroom_mw.web.decide.guard import Guard
from waitroom_mw.web.decide.hooks import Arrival
from waitroom_mw.web.pages.board import why_closed
from waitroom_mw.web.pages.values import Answer
from waitroom_mw.web.read.request import Visitor
from waitroom_mw.web.read.tickets import Proof, Ticket

LOOK, POLL, ACT, JOIN = Intent.LOOK, Intent.POLL, Intent.ACT, Intent.JOIN  # an enum is slow to look into
RETRY = 2000
_EXPIRED = Gone(Reason.EXPIRED)


async def check(guard: Guard, visitor: Visitor, intent: Intent, cached: bool = True) -> Answer:
    """Where the visitor's ticket stands. This can admit it, but issues no new one."""
    ticket, proof, client = visitor.ticket, visitor.proof, guard.client
    if ticket is None:
        return Answer("none")
    if (
        cached
        and ticket.id in client.passes.held
        and (known := client.passes.known(ticket.id, intent is ACT))
    ):
        return passing(guard, known, ticket)
    rank = ticket.rank and real_rank(guard, ticket.rank)
    ask = Ask(ticket.id, intent, ticket.order, rank, proof.stay_ends if proof else 0)
    result = await client.send(ask)
    if type(result) is Wait:
        return waiting(guard, result, ticket)
    if result == _EXPIRED and intent is not LOOK:
        result = await _second_opinion(guard, ask, ticket, proof) or result
    answer = answer_for(guard, result, ticket)
    if answer.reason == "expired" and proof and proof.stay_ends <= client.view.time() + RETRY:
        # The line also calls a ticket expired that it has forgotten, and that may have been a buyer's.
        ended = client.passes.ended(ticket.id)
        if answer.ended_ago or (ended and ended.reason == Reason.EXPIRED):
            return answer._replace(reason="timed_out")
    if isinstance(result, Pass) and (result.fresh or not proof):
        return with_proof(answer, visitor, result.stay, result.provisional)
    return answer


async def join(guard: Guard, arrival: Arrival) -> Answer:
    """Issue a ticket, if the room and its features agree."""
    client, earlier = guard.client, arrival.earlier
    if client.phase == "closed" or client.stale:
        await client.refresh()
    if client.phase == "closed":
        answer = Answer("closed", client.settings.poll_interval[1], why_closed(client))
    elif earlier.reason == "left" and _would_rejoin_unasked(guard, arrival.visitor):
        return earlier
    else:
        try:
            answer = await _through_features(guard, arrival, 0)
        except StoreUnavailableError:  # of a feature that cannot decide without its table
            answer = Answer("full", RETRY / 1000)
    if client.on_refusal and not answer.live and answer.status != "challenge":
        client.on_refusal(answer.fields.get("detail") or answer.status)
    return answer if answer.reason == earlier.reason else answer._replace(reason=earlier.reason)


def put_off(guard: Guard, visitor: Visitor) -> Answer:
    """Tell a waiter to come back, without asking the line. That costs them no place and no position."""
    if visitor.ticket is None:
        return Answer("none")
    ttl = guard.client.put_off(guard.client.settings.poll_interval[1])
    return waiting(guard, Wait(visitor.ticket.order, 0, ttl), visitor.ticket)


async def end(guard: Guard, visitor: Visitor, ending: End) -> Answer:
    """End a visit at the visitor's own wish."""
    reason, ticket = ending.reason, visitor.ticket
    may_be_unknown = ticket and (ticket.provisional or ticket.observed)
    if (guard.hooks.keeps_place or may_be_unknown) and reason == Reason.LEFT:
        await check(guard, visitor, POLL)  # the line can end only a place that it knows
    result = await guard.client.send(ending)
    if isinstance(result, Gone) and result.reason == reason:
        return answer_for(guard, result, visitor.ticket)
    return await check(guard, visitor, POLL)  # a waiter has nothing to complete


def completion(line: Line, ticket: Ticket, may_buy: bool) -> End:
    """Return a completion that the shop has not reported. It takes a unit only if the shop has chosen so."""
    counts = line.storage.counted_by == "completion" and may_buy and not ticket.from_receipt
    ended = line.client.passes.ended(ticket.id)
    if ended and ended.reason == Reason.COMPLETED:  # whoever completed it has said what it took
        counts = False
    return End(ticket.id, Reason.COMPLETED, 1 if counts else NO_SALE)


async def dismiss(guard: Guard, ticket: Ticket) -> None:
    """End a ticket that another has made needless."""
    await _send_for(guard, ticket, End(ticket.id, Reason.LEFT))


def real_rank(guard: Guard, rank: int) -> int:
    """Where a ticket's rank puts it in the line; 0 is by order."""
    return rank if rank >= 0 else max((unseal(rank) for unseal in guard.hooks.unseal), default=0)


# Issuing a ticket


def _would_rejoin_unasked(guard: Guard, visitor: Visitor) -> bool:
    """The Back button, or another tab that reloads itself, looks just like a click on a link."""
    client, seen = guard.client, guard.client.view.snapshot
    slots = min(client.settings.capacity, client.left or client.settings.capacity)
    would_wait = seen.waiting or seen.active >= slots or client.phase in ("early", "paused")
    return bool(would_wait) and visitor.method == "GET" and visitor.wants_html


def _through_features(guard: Guard, arrival: Arrival, step: int) -> Awaitable[Answer]:
    if step == len(guard.hooks.join):
        return _issue_ticket(guard, arrival)
    return guard.hooks.join[step](arrival, functools.partial(_through_features, guard, arrival, step + 1))


async def _issue_ticket(guard: Guard, arrival: Arrival) -> Answer:
    visitor, old, rank = arrival.visitor, arrival.replaces, arrival.rank
    result = old and await _send_for(
        guard, old, Move(old.id, arrival.id, old.order, real_rank(guard, old.rank), arrival.why)
    )
    if old and result is not None and type(result) is not Gone:
        rank = old.rank
    else:
        client, stands = guard.client, rank and real_rank(guard, rank)
        ask = Ask(arrival.id, JOIN, arrival.order, stands, 0, arrival.why, arrival.doubtful)
        result = await client.door.join(ask, client.phase, client.send)
    if not (type(result) is Wait or type(result) is Pass):
        return answer_for(guard, result, None)

    first_ttl = math.ceil(result.ttl / 1000) if type(result) is Wait and result.estimated else 0
    provisional = type(result) is Wait and (result.estimated or not result.position)
    ticket = Ticket(arrival.id, result.order, provisional, rank, first_ttl, arrival.from_receipt)
    answer = answer_for(guard, result, ticket)
    if arrival.ends:
        await dismiss(guard, arrival.ends)
    return _with_ticket(answer, visitor, ticket, result)


def _with_ticket(answer: Answer, visitor: Visitor, ticket: Ticket, result: Wait | Pass) -> Answer:
    """Add a new ticket, and the cookies that go with it."""
    tickets = visitor.tickets
    issued = tickets.ticket.encode(ticket)
    cookies = visitor.ticket_cookies(issued)
    proof = None
    if type(result) is Pass:
        proof = _proof(visitor, ticket, result.stay, result.provisional)
        issued += f"~{proof}"
    if proof or visitor.proof:  # by an old one, a proxy would take a waiter for a holder
        cookies.append(tickets.set_cookie(tickets.proof.cookie.name, proof, https=visitor.https))
    hidden = visitor.ticket is None and visitor.may_hide_ticket  # ours would overwrite those of a payer
    return Answer(
        answer.status, answer.ttl, answer.fields, ticket, True, None, 0, () if hidden else cookies, issued
    )


def with_proof(
    answer: Answer, visitor: Visitor, stay: int, provisional: bool = False, held_since: int = 0
) -> Answer:
    """Add a new proof of admission."""
    if answer.ticket is None:
        return answer
    tickets, proof = visitor.tickets, _proof(visitor, answer.ticket, stay, provisional, held_since)
    cookie = tickets.set_cookie(tickets.proof.cookie.name, proof, https=visitor.https)
    issued = f"{tickets.ticket.encode(answer.ticket)}~{proof}"
    return answer._replace(cookies=(*answer.cookies, cookie), issued=issued)


def _proof(visitor: Visitor, ticket: Ticket, stay: int, provisional: bool, held_since: int = 0) -> str:
    stay_ends = visitor.line.client.view.time() + stay
    return visitor.tickets.proof.encode(Proof(ticket.id, stay_ends, provisional, held_since))


# Tickets that the line does not know


async def _send_for(guard: Guard, ticket: Ticket, operation: Move | End) -> Result:
    """Move or end another ticket. If only a feature still keeps its place, that is put back first."""
    result = await guard.client.send(operation)
    if result == _EXPIRED:
        ask = Ask(ticket.id, POLL, ticket.order, real_rank(guard, ticket.rank))
        if type(await _second_opinion(guard, ask, ticket, None)) in (Wait, Pass):
            return await guard.client.send(operation)
    return result


async def _second_opinion(guard: Guard, ask: Ask, ticket: Ticket, proof: Proof | None) -> Result | None:
    """Put back a ticket that a feature keeps, or that a worker has lately issued by itself."""
    now, settings = guard.client.view.time(), guard.client.settings
    stretch = max(0, ticket.first_ttl - settings.poll_interval[1])
    lasts = (max(settings.retention, 2 * settings.poll_interval[1]) + stretch) * 1000
    if ticket.provisional and not proof and now <= ticket.order // 1000 + lasts:
        claimed = await guard.client.send(ask._replace(intent=Intent.CLAIM))
        if claimed != _EXPIRED:
            return claimed
    if ticket.observed and now <= ticket.order // 1000 + OBSERVED_SILENCE * 1000:
        vouched, ask = True, ask._replace(proof=now + round(settings.max_stay * 1000))  # they are inside
    else:
        vouched = bool(proof and proof.provisional and proof.stay_ends > now)
    try:
        for keeps_place in guard.hooks.keeps_place:
            vouched = vouched or await keeps_place(guard.line, ticket)
    except StoreUnavailableError:
        return Wait(ticket.order, 0, RETRY)
    return await guard.client.send(ask._replace(intent=Intent.VOUCH)) if vouched else None
