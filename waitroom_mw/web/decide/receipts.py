"""A buyer's way back to their receipt: after the visit, after a repeated payment, and during a new visit."""

import contextlib
from collections.abc import Sequence

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue.protocol import Ask, Gone, Intent, Reason
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.web.decide import going_back
from waitroom_mw.web.decide.decisions import Admit, Refuse
from waitroom_mw.web.decide.guard import COMPLETE_ON_FOR, RECEIPT_FOR, Route
from waitroom_mw.web.pages.values import Answer, Notice
from waitroom_mw.web.read.request import SAFE_METHODS, Visitor
from waitroom_mw.web.read.tickets import Receipt, Ticket

MOST_RECEIPTS = 50
_REDIRECTS = (b"location", b"hx-redirect")


async def may_see(route: Route, visitor: Visitor, id: str, ended_ago: float) -> bool:
    """Count a completed visit's request, over all workers. In an outage each worker counts for itself."""
    lasts, served = COMPLETE_ON_FOR if route.completes else RECEIPT_FOR, route.guard.receipts_served
    if visitor.method not in SAFE_METHODS or ended_ago >= lasts:
        return False
    served.put(id, count := served.get(id, 0) + 1)
    if count <= MOST_RECEIPTS:
        with contextlib.suppress(StoreUnavailableError):
            count = await visitor.line.table("receipts").add(id, 1, COMPLETE_ON_FOR, MOST_RECEIPTS)
    return count <= MOST_RECEIPTS


async def of_earlier_visit(route: Route, visitor: Visitor) -> Admit | None:
    """Admit a request to a `complete_on` path under the visit before this one, while that allows it."""
    if not (receipt := going_back.earlier(visitor)):
        return None
    gone = await route.guard.client.send(Ask(receipt.id, Intent.LOOK, receipt.order))
    if not isinstance(gone, Gone) or gone.reason != Reason.COMPLETED:
        return None
    if await may_see(route, visitor, receipt.id, gone.ago / 1000):
        return Admit(visitor, Ticket(receipt.id, receipt.order), False, visitor.may_be_page, may_buy=False)
    return None


def recalled(visitor: Visitor, answer: Answer) -> Answer:
    """Say that a ticket which the line has forgotten was completed, if the browser has the evidence."""
    receipt = visitor.receipt if visitor.method == "GET" else None
    if receipt and answer.ticket and receipt.id == answer.ticket.id:
        return answer._replace(reason="completed", ended_ago=COMPLETE_ON_FOR)
    return answer


async def refuse_form(visitor: Visitor, refuse: Refuse) -> Refuse | Notice:
    """Add a link to the receipt, if the form came after a completion and its page would have none."""
    ticket = refuse.answer.ticket
    if not (ticket and refuse.answer.reason == "completed" and visitor.wants_html) or visitor.library:
        return refuse
    if not (address := await _address(visitor, ticket.id)):
        return refuse
    text, wait = visitor.text, b"%d" % visitor.line.settings.poll_interval[0]
    notice = Notice(text["completed_heading"], text["repeated"], text["receipt"], address, link=True)
    headers = [(b"waitroom-status", b"none"), (b"retry-after", wait)]
    return notice._replace(status=visitor.site.wait_status, headers=headers)


async def note_redirect(visitor: Visitor, id: str, headers: Sequence[Header]) -> None:
    """Keep the page to which a completion leads. The store has it, since this response may get lost."""
    if address := _leads_to(visitor, headers):
        await _keep_address(visitor, id, address)


async def note_seen(visitor: Visitor, ticket: Ticket) -> list[Header]:
    """Return the cookie for a `complete_on` page that is shown, if its visit is complete."""
    if not (receipt := _after_completion(visitor, ticket)):
        return []
    shown = going_back.shown_as(visitor, receipt, visitor.own_url)
    if receipt == visitor.receipt and (shown or not visitor.may_be_page):
        return []
    await _keep_address(visitor, ticket.id, visitor.own_url)
    if not (shown or ticket.from_receipt):
        await going_back.note_ending(visitor, ticket.id)
    return [_cookie(visitor, receipt.showing(shown or visitor.own_url))]


def note_write(
    visitor: Visitor, ticket: Ticket | None, status: int, headers: Sequence[Header]
) -> list[Header]:
    """Return the cookie for a write. It may have completed the visit, or lead to the next receipt."""
    receipt = (ticket and _after_completion(visitor, ticket)) or visitor.receipt
    if not (receipt and ticket) or visitor.may_hide_ticket or status >= 400:
        return []
    target = _leads_to(visitor, headers)
    if receipt.id != ticket.id:
        receipt = going_back.after_write(visitor, receipt, status >= 300, target)
    elif target:  # the browser may never follow it
        receipt = receipt.showing(target)
    return [_cookie(visitor, receipt)]


def note_told(visitor: Visitor, answer: Answer) -> Answer:
    """Add the cookie to an answer that tells of a completion, which the line forgets after an hour."""
    if not answer.ticket or (receipt := _of_visit(visitor, answer.ticket)) == visitor.receipt:
        return answer
    return answer.with_cookies(_cookie(visitor, receipt))


def _after_completion(visitor: Visitor, ticket: Ticket) -> Receipt | None:
    ended = visitor.line.client.passes.ended(ticket.id)
    return _of_visit(visitor, ticket) if ended and ended.reason == Reason.COMPLETED else None


def _of_visit(visitor: Visitor, ticket: Ticket) -> Receipt:
    return (visitor.receipt or Receipt("", 0))._replace(id=ticket.id, order=ticket.order)


def _cookie(visitor: Visitor, receipt: Receipt) -> Header:
    codec = visitor.tickets.receipt
    return visitor.tickets.set_cookie(codec.cookie.name, codec.encode(receipt), https=visitor.https)


def _leads_to(visitor: Visitor, headers: Sequence[Header]) -> str | None:
    target = next((value for name, value in headers if name.lower() in _REDIRECTS), None)
    return visitor.page_at(target) if target else None


async def _keep_address(visitor: Visitor, id: str, address: str) -> None:
    with contextlib.suppress(StoreUnavailableError):
        await visitor.line.table("receipts").put(f"{id}.address", address, COMPLETE_ON_FOR)


async def _address(visitor: Visitor, id: str) -> str:
    with contextlib.suppress(StoreUnavailableError):
        return await visitor.line.table("receipts").get(f"{id}.address")
    return ""
