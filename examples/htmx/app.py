"""A booking page made of htmx fragments. Only the lines marked `# waiting room` know about one.

A fragment that is refused takes the whole page to the wait page and back. A form is held until its turn.
"""

from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.templating import Jinja2Templates

from waitroom_mw import WaitingRoomMiddleware, get_visit

SEATS = ["A1", "A2", "B1", "B2"]

templates = Jinja2Templates(Path(__file__).parent / "templates")


async def booking(request: Request) -> Response:
    return templates.TemplateResponse(request, "booking.html")


async def seats(request: Request) -> Response:
    if request.method == "POST":
        async with request.form() as form:
            if (seat := form.get("seat")) in SEATS:
                get_visit(request).complete()  # waiting room: free the slot for the next visitor
                return templates.TemplateResponse(request, "booked.html", {"seat": seat})
    return templates.TemplateResponse(request, "seats.html", {"seats": SEATS})


app = Starlette(
    routes=[
        Route("/", RedirectResponse("/booking")),
        Route("/booking", booking),
        Route("/booking/seats", seats, methods=["GET", "POST"]),
        # This package is used only for the copy of htmx that it ships.
        Mount("/static", StaticFiles(packages=[("django_htmx", "static/django_htmx")])),
    ]
)
app.add_middleware(WaitingRoomMiddleware, paths=["/booking"], capacity=1)  # waiting room
