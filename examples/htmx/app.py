"""A booking page made of htmx fragments. Only the lines marked `# waiting room` know about one.

A fragment that is refused takes the whole page to the wait page and back. A form is held until its turn.
"""

import os
import secrets
from pathlib import Path

from database import Database
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.templating import Jinja2Templates

from waitroom_mw import WaitingRoomMiddleware

SEATS = ["A1", "A2", "B1", "B2"]
database = Database("CREATE TABLE IF NOT EXISTS bookings (key TEXT UNIQUE, seat TEXT UNIQUE)")
templates = Jinja2Templates(Path(__file__).parent / "templates")


async def seat_of(key: str) -> str | None:
    return await database.value("SELECT seat FROM bookings WHERE key = ?", key)


async def begin(request: Request) -> Response:
    """Put away a basket that is booked. Back skips a redirect, so only a link to here does that."""
    response = RedirectResponse("/booking")
    if await seat_of(request.cookies.get("basket", "")):
        response.delete_cookie("basket")
    return response


async def booking(request: Request) -> Response:
    """A new basket gets the idempotency key of its booking."""
    response = templates.TemplateResponse(request, "booking.html")
    if "basket" not in request.cookies:
        response.set_cookie("basket", secrets.token_hex(16), httponly=True)
    return response


async def seats(request: Request) -> Response:
    """However often a basket's form arrives, it books one seat. The table lets no seat be sold twice."""
    key = request.cookies.get("basket", "")
    if request.method == "POST":
        async with request.form() as form:
            key, seat = str(form.get("key", "")), str(form.get("seat", ""))
        if not key.isalnum():
            raise HTTPException(400, "The form has no idempotency key")
        if seat in SEATS:
            await database.query("INSERT OR IGNORE INTO bookings VALUES (?, ?)", key, seat)
    if await seat_of(key):
        # The receipt is a whole page with an address of its own, since a reload would lose a fragment.
        url = f"/booking/receipt/{key}"
        return (
            Response(headers={"HX-Redirect": url})
            if "HX-Request" in request.headers
            else RedirectResponse(url, 303)
        )
    sold = {seat for (seat,) in await database.query("SELECT seat FROM bookings")}
    context = {"seats": [it for it in SEATS if it not in sold], "key": key, "taken": request.method == "POST"}
    return templates.TemplateResponse(request, "seats.html", context)


async def receipt(request: Request) -> Response:
    if (seat := await seat_of(request.path_params["key"])) is None:
        raise HTTPException(404)
    return templates.TemplateResponse(request, "booked.html", {"seat": seat})


app = Starlette(
    routes=[
        Route("/", begin),
        Route("/booking", booking),
        Route("/booking/seats", seats, methods=["GET", "POST"]),
        Route("/booking/receipt/{key}", receipt),
        # This package is used only for the copy of htmx that it ships.
        Mount("/static", StaticFiles(packages=[("django_htmx", "static/django_htmx")])),
    ]
)
app.add_middleware(  # waiting room: the receipt frees the slot for the next visitor
    WaitingRoomMiddleware,
    paths=["/booking"],
    complete_on=["/booking/receipt"],
    capacity=1,
    namespace=os.environ.get("EXAMPLE_NAMESPACE", "htmx"),
)
