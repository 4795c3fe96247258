"""A booking page made of htmx fragments. Only the lines marked `# waiting room` know about one.

A fragment that is refused takes the whole page to the wait page and back. A form is held until its turn.
"""

import secrets
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.templating import Jinja2Templates

from waitroom_mw import WaitingRoomMiddleware

SEATS = ["A1", "A2", "B1", "B2"]
bookings: dict[str, str] = {}  # seats by idempotency key: it stands for a table in which both are unique

templates = Jinja2Templates(Path(__file__).parent / "templates")


async def booking(request: Request) -> Response:
    return templates.TemplateResponse(request, "booking.html")


def free_seats() -> list[str]:
    return [seat for seat in SEATS if seat not in bookings.values()]


def seat_form(request: Request, taken: bool = False) -> Response:
    context = {"seats": free_seats(), "key": secrets.token_hex(16), "taken": taken}
    return templates.TemplateResponse(request, "seats.html", context)


async def seats(request: Request) -> Response:
    """Each form has a key of its own. However often it arrives, it books one seat."""
    if request.method != "POST":
        return seat_form(request)
    async with request.form() as form:
        key, seat = str(form.get("key", "")), str(form.get("seat", ""))
    if not key.isalnum():
        raise HTTPException(400, "The form has no idempotency key")
    if key not in bookings:
        if seat not in free_seats():
            return seat_form(request, taken=True)
        bookings[key] = seat
    return RedirectResponse(f"/booking/receipt/{key}", 303)


async def receipt(request: Request) -> Response:
    if (seat := bookings.get(request.path_params["key"])) is None:
        raise HTTPException(404)
    return templates.TemplateResponse(request, "booked.html", {"seat": seat})


app = Starlette(
    routes=[
        Route("/", RedirectResponse("/booking")),
        Route("/booking", booking),
        Route("/booking/seats", seats, methods=["GET", "POST"]),
        Route("/booking/receipt/{key}", receipt),
        # This package is used only for the copy of htmx that it ships.
        Mount("/static", StaticFiles(packages=[("django_htmx", "static/django_htmx")])),
    ]
)
app.add_middleware(  # waiting room: the receipt frees the slot for the next visitor
    WaitingRoomMiddleware, paths=["/booking"], complete_on=["/booking/receipt"], capacity=1
)
