"""How a visitor came to the wait page, and where it leads them."""

from typing import NamedTuple
from urllib.parse import urlencode

from waitroom_mw.web.request import SAFE_METHODS, Request
from waitroom_mw.web.standing import Standing


class Trip(NamedTuple):
    """How the page was reached, and where it leads."""

    next: str
    in_place: bool = False
    """The page stands at `next` itself, so a reload is all it takes."""
    unsent: bool = False
    """A form was refused."""
    looping: bool = False
    """The page reloaded itself, and our cookie did not come back."""

    def query(self) -> str:
        return urlencode({"next": self.next} | ({"unsent": "1"} if self.unsent else {}))


def trip_in_place(request: Request, standing: Standing) -> Trip:
    """For a request that gets the wait page as its answer."""
    came_from = request.page_named_by(b"referer") if b"referer" in request.headers else None
    if request.method not in SAFE_METHODS:
        return Trip(came_from or request.url("/"), unsent=True)
    here = request.own_url
    looping = came_from == here and bool(standing.issued) and standing.earlier is None
    return Trip(here, in_place=True, looping=looping)


def trip_back_to(page: str, request: Request, standing: Standing) -> Trip:
    """For a library's request, which is sent on to the wait page's own address."""
    return Trip(page, unsent=request.method not in SAFE_METHODS)
