"""A small shop with a three-page checkout. Only the lines marked `# waiting room` know about one."""

import os
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.templating import Jinja2Templates

from waitroom_mw import WaitingRoomMiddleware, get_visit
from waitroom_mw.admin import Admin

templates = Jinja2Templates(Path(__file__).parent / "templates")


def page(request: Request, step: str) -> Response:
    return templates.TemplateResponse(request, "shop.html", {"step": step})


async def home(request: Request) -> Response:
    return page(request, "home")


async def basket(request: Request) -> Response:
    return page(request, "basket")


async def address(request: Request) -> Response:
    if request.method == "POST":
        return RedirectResponse("/checkout/payment", 303)
    return page(request, "address")


async def payment(request: Request) -> Response:
    if request.method == "POST":
        get_visit(request).complete()  # waiting room: free the slot for the next visitor
        return RedirectResponse("/checkout/receipt", 303)
    return page(request, "payment")


async def receipt(request: Request) -> Response:
    return page(request, "receipt")


app = Starlette(
    routes=[
        Route("/", home),
        Route("/checkout", basket),
        Route("/checkout/address", address, methods=["GET", "POST"]),
        Route("/checkout/payment", payment, methods=["GET", "POST"]),
        Route("/checkout/receipt", receipt),
    ]
)
app.add_middleware(  # waiting room
    WaitingRoomMiddleware,
    paths=["/checkout"],
    capacity=int(os.environ.get("SHOP_CAPACITY", "3")),
    title="Lantern Shop",
    color="#d9480f",
    features=[Admin()],  # its token is in WAITROOM_ADMIN_TOKEN
)
