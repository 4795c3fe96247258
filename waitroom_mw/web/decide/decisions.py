"""The decisions that a request can get. They are values: making one sends nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from waitroom_mw.queue.slots.claim import Claim
from waitroom_mw.queue.slots.worker import Worker
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.web.decide.writes import Turn
from waitroom_mw.web.pages.destination import Destination
from waitroom_mw.web.pages.values import Answer, Notice, Response
from waitroom_mw.web.read.held import HeldRequest
from waitroom_mw.web.read.request import Visitor
from waitroom_mw.web.read.tickets import Ticket


class OtherVisit(NamedTuple):
    """The same visitor's visit to another room, which this request completes if it succeeds."""

    visitor: Visitor
    complete: Callable[[], None]


class Slot(NamedTuple):
    """A request's own slot, and what was read of the request while it waited for that."""

    worker: Worker
    claim: Claim
    held: HeldRequest | None


class Admit(NamedTuple):
    """Let the app answer."""

    visitor: Visitor
    ticket: Ticket | None
    holds_slot: bool = True
    """False under `bypass`, for a receipt, and on a path that only `complete_on` names."""
    may_be_page: bool = False
    answer: Answer | None = None
    """It has the cookies to set, if there are any."""
    once: bool = False
    """We cannot give this visitor a cookie, so the slot is theirs for one request."""
    referer: str | None = None
    """Set if this request starts the visit."""
    may_buy: bool = True
    """False where a completion cannot be a sale: for a waiter, or at the receipt where a visit began."""
    turn: Turn | None = None
    """A write's lock on its visit, until the response starts."""
    bypass_id: str | None = None
    """Under `bypass` in a room with a stock, the id under which this request's sale counts."""
    other_visits: Sequence[OtherVisit] = ()
    slot: Slot | None = None
    earlier_receipt: bool = False
    """The page is an earlier visit's receipt, so it does not complete this one."""


class NoVisit(NamedTuple):
    """Let the app answer a read or a preflight, with no ticket."""

    visitor: Visitor


class Refuse(NamedTuple):
    """Answer in the app's stead: with the wait page, or as the client can take it."""

    answer: Answer
    destination: Destination | None = None
    """Where the page leads, if it stands at its own address."""
    headers: Sequence[Header] = ()


class Reload(NamedTuple):
    """Have the browser itself ask for the page, in place of a library or a prefetch."""

    answer: Answer | None


Decision: TypeAlias = Admit | NoVisit | Refuse | Reload | Answer | Notice | Response
