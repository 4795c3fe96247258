"""A hold on the wire: the visitor leaves for their bank, and comes back by a link or by a POST."""

import contextlib
import math

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue.protocol import (
    Ask,
    End,
    Extend,
    Gone,
    Pass,
    Reason,
    Return,
)
from waitroom_mw.web.decide.admission import ACT, with_proof
from waitroom_mw.web.decide.decisions import Admit, Refuse
from waitroom_mw.web.decide.guard import COMPLETE_ON_FOR
from waitroom_mw.web.pages.values import Answer
from waitroom_mw.web.read.request import Visitor
from waitroom_mw.web.read.tickets import Hold, Proof, Ticket

SETTING_OFF = 10_000  # after a hold begins, requests are taken for the way to the bank, not the way back


async def carry_out(action: End | Extend, visitor: Visitor, answer: Answer) -> Answer:
    """Do what a handler asked of its visit. A hold is noted in a new proof, which may outlast the first."""
    client, ticket = visitor.line.client, answer.ticket
    result = await client.send(action)
    if not isinstance(result, Pass) or visitor.cookies_withheld or ticket is None:
        return answer
    tickets, now = visitor.tickets, client.view.time()
    hold = tickets.hold.encode(Hold(ticket.id, ticket.order, now + result.lease))
    cookie = tickets.set_cross_site(tickets.hold.cookie.name, hold, math.ceil(result.lease / 1000))
    return with_proof(answer, visitor, max(result.stay, result.lease), held_since=now).with_cookies(cookie)


async def end_if_back(visitor: Visitor, answer: Answer) -> Answer:
    proof, client = visitor.proof, visitor.line.client
    if not (proof and proof.held_since) or visitor.speculative:
        return answer
    if visitor.linked_from_elsewhere or client.view.time() > proof.held_since + SETTING_OFF:
        result = await client.send(Return(proof.id))
        if isinstance(result, Pass):
            return with_proof(answer, visitor, result.stay)
    return answer


def hold_of(visitor: Visitor) -> Hold | None:
    """The hold that another site's POST proves, if it is not over."""
    if visitor.method != "POST" or not visitor.cookies_withheld:
        return None
    hold = visitor.tickets.hold.find([], visitor.headers.get(b"cookie", b""))
    return hold if hold and visitor.line.client.view.time() < hold.ends else None


def recognise(visitor: Visitor) -> None:
    """Give a bank's POST the visit of its hold, on a path that needs no pass but completes the visit."""
    if visitor.ticket is None and (hold := hold_of(visitor)):
        visitor.ticket, visitor.proof = Ticket(hold.id, hold.order), Proof(hold.id, hold.ends)


async def posted_back(visitor: Visitor, hold: Hold) -> Admit | Refuse | None:
    """Let a bank's POST through. If the payment's webhook has completed the visit already, only the first."""
    line, ticket = visitor.line, Ticket(hold.id, hold.order)
    first = await _first_return(visitor, f"{hold.id}.{hold.ends}")  # a declined card leads to another hold
    result = await line.client.send(Ask(hold.id, ACT, hold.order, proof=hold.ends))
    if type(result) is Pass:
        await line.client.send(Return(hold.id))
        visitor.ticket = ticket
        return Admit(visitor, ticket)
    if type(result) is Gone and result.reason == Reason.COMPLETED:
        if first and await _first_return(visitor, hold.id):  # one in all, however many holds there were
            return Admit(visitor, ticket, holds_slot=False)
        return Refuse(Answer("none", reason="completed"))
    return None


async def _first_return(visitor: Visitor, row: str) -> bool:
    with contextlib.suppress(StoreUnavailableError):
        return await visitor.line.table("returns").add(row, 1, COMPLETE_ON_FOR) == 1
    return True
