"""Telling an earlier visit's receipt from the receipt that completes this one.

A browser's cookie lists the receipts that it has shown. An order's own address completes no other visit,
unless a write redirects to it. One that orders share does so if the request may follow a payment.
"""

import contextlib
import re
from itertools import islice
from urllib.parse import unquote

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.runtime.signing import digest
from waitroom_mw.web.decide.guard import COMPLETE_ON_FOR
from waitroom_mw.web.read.request import Visitor
from waitroom_mw.web.read.tickets import Receipt, Ticket

MOST_CUTS = 16
_CUTS = re.compile(r"(?<=.)[/?&]")
_SHARED = "shared"  # in an address's row, in place of the one visit that has ended there


def earlier(visitor: Visitor) -> Receipt | None:
    """For a GET, the evidence of a completed visit other than the ticket's."""
    receipt, ticket = visitor.receipt, visitor.ticket
    return receipt if visitor.method == "GET" and receipt and ticket and receipt.id != ticket.id else None


async def goes_back(visitor: Visitor) -> bool:
    """Whether this request is for an earlier visit's receipt."""
    receipt, ticket = earlier(visitor), visitor.ticket
    if not (receipt and ticket and (address := shown_as(visitor, receipt, visitor.own_url))):
        return False
    return not (_may_follow_a_payment(visitor, receipt, ticket) and await _is_shared(visitor, address))


def shown_as(visitor: Visitor, receipt: Receipt, url: str) -> str | None:
    """The address under which the browser has shown a receipt. A link may add to it, as a mail's does."""
    stems = (url[: cut.start()] for cut in islice(_CUTS.finditer(url), MOST_CUTS))
    numbered = _is_numbered(visitor, url)  # or /thanks would stand for /thanks/17
    found = (it for it in (url, *stems) if receipt.has_shown(it) and _is_numbered(visitor, it) == numbered)
    return next(found, None)


def after_write(visitor: Visitor, receipt: Receipt, redirects: bool, target: str | None) -> Receipt:
    """Note where a write of the next visit has led. `target` is None for another site."""
    is_step = target is not None and visitor.guards(target)
    # After a step such as the address, a missed completion only frees a slot late. With units it oversells.
    may_be_payment = not is_step or visitor.line.storage.counted_by == "completion"
    now = visitor.line.client.view.time()
    receipt = receipt._replace(paid_at=now if may_be_payment else 0, went_away=redirects and not is_step)
    shown = target and shown_as(visitor, receipt, target)
    return receipt.without(shown) if shown else receipt


async def note_ending(visitor: Visitor, id: str) -> None:
    """Note that a visit has ended at this address. A second one shows that orders share it."""
    table, row = visitor.line.table("receipts"), _row_of(visitor.own_url)
    with contextlib.suppress(StoreUnavailableError):
        if not await table.put(row, id, COMPLETE_ON_FOR, expect=""):
            await table.put(row, _SHARED, COMPLETE_ON_FOR)


def _may_follow_a_payment(visitor: Visitor, receipt: Receipt, ticket: Ticket) -> bool:
    paid = receipt.paid_at >= ticket.order // 1000
    if (paid and receipt.went_away) or (visitor.proof and visitor.proof.held_since):
        return True  # they may be back from the bank, whose redirect looks like a reload
    return not visitor.may_be_reload and (paid or not visitor.wants_html)


async def _is_shared(visitor: Visitor, address: str) -> bool:
    if not _is_numbered(visitor, address):
        return True
    with contextlib.suppress(StoreUnavailableError):
        return await visitor.line.table("receipts").get(_row_of(address)) == _SHARED
    return False


def _is_numbered(visitor: Visitor, address: str) -> bool:
    """Whether an address has a number that `complete_on` has not, which may be an order's."""
    ours = (_numbers(visitor.url(rule.text)) for rule in visitor.line.config.complete_on)
    return _numbers(address) not in ([], *ours)


def _numbers(address: str) -> list[str]:
    return re.findall(r"\d+", unquote(address))


def _row_of(address: str) -> str:
    return f"at.{digest(address)}"
