"""A buyer's way back to their receipt: after the visit, after a repeated payment, and during a new visit."""

import contextlib
import re
from collections.abc import Sequence

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue.protocol import Ask, Gone, Intent, Reason
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.runtime.signing import digest
from waitroom_mw.web.decide.decisions import Admit, Refuse
from waitroom_mw.web.decide.guard import COMPLETE_ON_FOR, RECEIPT_FOR, Route
from waitroom_mw.web.pages.values import Answer, Notice
from waitroom_mw.web.read.request import SAFE_METHODS, Visitor
from waitroom_mw.web.read.tickets import Receipt, Ticket

MOST_RECEIPTS = 50
REDIRECTING = 10_000  # after a write's redirect, a request that looks like a reload may be its sequel
_RELOAD = re.compile(rb"max-age=0|no-cache")
_REDIRECTS = (b"location", b"hx-redirect")
_SHARED = "shared"  # in an address's row, in place of the one visit that has ended there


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


async def goes_back(visitor: Visitor) -> bool:
    """Whether this request is for an earlier visit's receipt."""
    receipt, ticket = _earlier(visitor), visitor.ticket
    if not (receipt and ticket and receipt.has_shown(visitor.own_url)):
        return False
    return _seems_to_go_back(visitor, receipt, ticket) or not await _is_shared(visitor)


def _seems_to_go_back(visitor: Visitor, receipt: Receipt, ticket: Ticket) -> bool:
    """Tell the earlier receipt from the next one, where both have the same address.

    A reload is for the earlier one. So is a link or Back, until this visit has sent a write. Browsers mark
    the redirects after a POST as they mark a reload, and that POST may have been a bank's.
    """
    if _RELOAD.search(visitor.headers.get(b"cache-control", b"")) and not visitor.linked_from_elsewhere:
        return not receipt.redirected or visitor.line.client.view.time() >= receipt.wrote_at + REDIRECTING
    went_to_pay = receipt.wrote_at >= ticket.order // 1000 or (visitor.proof and visitor.proof.held_since)
    return visitor.wants_html and not went_to_pay


async def _is_shared(visitor: Visitor) -> bool:
    """Whether the address is that of every order's receipt.

    One that says more than `complete_on`, such as /receipt/17, is one order's until two visits end there.
    """
    address = visitor.own_url
    if any(address.rstrip("/") == visitor.url(it.text).rstrip("/") for it in visitor.line.config.complete_on):
        return True
    with contextlib.suppress(StoreUnavailableError):
        return await visitor.line.table("receipts").get(_row_of(address)) == _SHARED
    return False


async def of_earlier_visit(route: Route, visitor: Visitor) -> Admit | None:
    """Admit a request to a `complete_on` path under the visit before this one, while that allows it."""
    if not (receipt := _earlier(visitor)):
        return None
    gone = await route.guard.client.send(Ask(receipt.id, Intent.LOOK, receipt.order))
    if not isinstance(gone, Gone) or gone.reason != Reason.COMPLETED:
        return None
    if await may_see(route, visitor, receipt.id, gone.ago / 1000):
        return Admit(visitor, Ticket(receipt.id, receipt.order), False, visitor.may_be_page, may_buy=False)
    return None


def _earlier(visitor: Visitor) -> Receipt | None:
    """For a GET, the evidence of a completed visit other than the ticket's."""
    receipt, ticket = visitor.receipt, visitor.ticket
    return receipt if visitor.method == "GET" and receipt and ticket and receipt.id != ticket.id else None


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
    receipt, address = _after_completion(visitor, ticket), visitor.own_url
    if not receipt:
        return []
    if receipt == visitor.receipt and (receipt.has_shown(address) or not visitor.may_be_page):
        return []
    await _keep_address(visitor, ticket.id, address)
    if not (receipt.has_shown(address) or ticket.from_receipt):
        await _note_ending(visitor, ticket.id, address)
    return [_cookie(visitor, receipt.showing(address))]


def note_write(
    visitor: Visitor, ticket: Ticket | None, status: int, headers: Sequence[Header]
) -> list[Header]:
    """Return the cookie for a write. It may have completed the visit, or lead to the next receipt."""
    receipt = (ticket and _after_completion(visitor, ticket)) or visitor.receipt
    if not receipt or visitor.may_hide_ticket or status >= 400:
        return []
    if ticket and ticket.id != receipt.id and (address := _leads_to(visitor, headers)):
        receipt = receipt.without(address)  # whatever it showed before, it now shows this visit's order
    now = visitor.line.client.view.time()
    return [_cookie(visitor, receipt._replace(wrote_at=now, redirected=status >= 300))]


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


def _row_of(address: str) -> str:
    return f"at.{digest(address)}"


async def _note_ending(visitor: Visitor, id: str, address: str) -> None:
    table, row = visitor.line.table("receipts"), _row_of(address)
    with contextlib.suppress(StoreUnavailableError):
        if not await table.put(row, id, COMPLETE_ON_FOR, expect=""):
            await table.put(row, _SHARED, COMPLETE_ON_FOR)


async def _keep_address(visitor: Visitor, id: str, address: str) -> None:
    with contextlib.suppress(StoreUnavailableError):
        await visitor.line.table("receipts").put(f"{id}.address", address, COMPLETE_ON_FOR)


async def _address(visitor: Visitor, id: str) -> str:
    with contextlib.suppress(StoreUnavailableError):
        return await visitor.line.table("receipts").get(f"{id}.address")
    return ""
