"""How a visitor came to the wait page, and where it leads them."""

import re
from typing import NamedTuple
from urllib.parse import urlencode

from waitroom_mw.queue.protocol import Reason
from waitroom_mw.web.request import SAFE_METHODS, Request, local_url
from waitroom_mw.web.standing import Standing

# Each of these is the name of a text, the reasons after "reason_".
_FORMS = ("unsent", "repeated", "from_elsewhere")
_REASONS = ("expired", "timed_out", "reset", "completed", "lost")
_TICKET_COOKIE = re.compile(rb"\bwaitroom_[\w.-]+=\d\.")


class Trip(NamedTuple):
    """How the page was reached, and where it leads."""

    next: str
    in_place: bool = False
    """The page stands at `next` itself, so a reload is all it takes."""
    form: str | None = None
    """If a form was refused, what we can say of it."""
    looping: bool = False
    """The page reloaded itself, and our cookie did not come back."""
    reason: str | None = None
    """Why an earlier ticket ended. The line tells that only until a new ticket replaces it."""
    ticketless: bool = False
    """No ticket was issued, so it is no fault of the browser's if none comes back."""
    still: bool = False
    """A visitor without JavaScript has asked the page not to reload itself."""

    def query(self) -> str:
        """What the wait page's own address must carry. `trip_in_query` reads it."""
        form = {"unsent": 1} if self.form == "unsent" else {"form": self.form}
        rest = {"reason": self.reason, "ticketless": int(self.ticketless), **form}
        return urlencode({"next": self.next} | {name: value for name, value in rest.items() if value})


def trip_in_place(request: Request, standing: Standing) -> Trip:
    """For a request that gets the wait page as its answer."""
    came_from = request.page_named_by(b"referer") if b"referer" in request.headers else None
    if request.method not in SAFE_METHODS:
        return trip_back_to(came_from or request.url("/"), request, standing)
    here, reason, looping = request.own_url, _reason(standing), False
    if came_from == here and standing.issued and standing.earlier is None:  # a reload, yet a newcomer
        reason, looping = ("lost", False) if sends_ticket_cookie(request) else (None, True)
    return Trip(here, in_place=True, looping=looping, reason=reason, ticketless=standing.ticket is None)


def trip_back_to(page: str, request: Request, standing: Standing) -> Trip:
    """For a request that cannot be reloaded, and goes on to the wait page's own address."""
    form = None
    if request.method not in SAFE_METHODS:
        # Another site's form may be a bank's, which reports a payment that has been made.
        form = "from_elsewhere" if request.cookies_withheld else "unsent"
    return _updated(Trip(page, form=form, ticketless=standing.ticket is None), request, standing)


def trip_in_query(request: Request, standing: Standing) -> Trip:
    """For the wait page's own address, and for its forms."""
    form = "unsent" if request.query("unsent") is not None else request.query("form")
    reason = request.query("reason")
    if request.method in SAFE_METHODS:
        ticketless = request.query("ticketless") is not None and not standing.live
        if standing.ticket is None and not ticketless and sends_ticket_cookie(request):
            reason = "lost"
    else:
        ticketless = standing.ticket is None and standing.answer is not None
    trip = Trip(
        local_url(request.query("next")),
        form=form if form in _FORMS else None,
        reason=reason if reason in _REASONS else None,
        ticketless=ticketless,
        still=request.query("still") is not None,
    )
    return _updated(trip, request, standing)


def sends_ticket_cookie(request: Request) -> bool:
    """Whether the browser returns our tickets, even if they are no longer valid, as after a restart."""
    return bool(_TICKET_COOKIE.search(request.headers.get(b"cookie", b"")))


def _updated(trip: Trip, request: Request, standing: Standing) -> Trip:
    """Add what the line has just said. A form after a completion may be the payment, so never lead back."""
    if standing.earlier is None:
        return trip
    if trip.form and standing.earlier == Reason.COMPLETED:
        trip = trip._replace(next=request.url("/"), form="repeated")
    return trip._replace(reason=_reason(standing))


def _reason(standing: Standing) -> str | None:
    """That the visitor left is not carried along, since it stops being true when they join."""
    return None if standing.earlier in (None, Reason.LEFT) else Reason(standing.earlier).name.lower()
