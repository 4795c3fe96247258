"""A small shop with a three-page checkout. Only the lines marked `# waiting room` know about one."""

import os
import secrets
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.templating import Jinja2Templates

from waitroom_mw import WaitingRoomMiddleware, get_visit
from waitroom_mw.admin import Admin

templates = Jinja2Templates(Path(__file__).parent / "templates")
orders: dict[str, int] = {}  # numbers by idempotency key: it stands for a table in which the key is unique


def page(request: Request, step: str, **context: object) -> Response:
    return templates.TemplateResponse(request, "shop.html", {"step": step, **context})


async def home(request: Request) -> Response:
    return page(request, "home")


async def basket(request: Request) -> Response:
    """A new basket gets the idempotency key of its order. This cookie stands for the basket's row."""
    response = page(request, "basket")
    if "basket" not in request.cookies or request.cookies["basket"] in orders:
        response.set_cookie("basket", secrets.token_hex(16), httponly=True)
    return response


async def address(request: Request) -> Response:
    if request.method == "POST":
        return RedirectResponse("/checkout/payment", 303)
    return page(request, "address")


async def payment(request: Request) -> Response:
    """However often a basket's form arrives, after Back and a fresh copy too, it makes one order."""
    if request.method != "POST":
        return page(request, "payment", key=request.cookies.get("basket") or secrets.token_hex(16))
    async with request.form() as form:
        key = str(form.get("key", ""))
    if not key.isalnum():
        raise HTTPException(400, "The form has no idempotency key")
    orders.setdefault(key, len(orders) + 1)
    get_visit(request).complete()  # waiting room: free the slot for the next visitor
    return RedirectResponse(f"/checkout/receipt/{key}", 303)


async def receipt(request: Request) -> Response:
    if (number := orders.get(request.path_params["key"])) is None:
        raise HTTPException(404)
    return page(request, "receipt", number=number)


app = Starlette(
    routes=[
        Route("/", home),
        Route("/checkout", basket),
        Route("/checkout/address", address, methods=["GET", "POST"]),
        Route("/checkout/payment", payment, methods=["GET", "POST"]),
        Route("/checkout/receipt/{key}", receipt),
    ]
)
app.add_middleware(  # waiting room
    WaitingRoomMiddleware,
    paths=["/checkout"],
    complete_on=["/checkout/receipt"],  # so that it can be reloaded without waiting again
    capacity=int(os.environ.get("SHOP_CAPACITY", "3")),
    title="Lantern Shop",
    color="#d9480f",
    features=[Admin()],  # its token is in WAITROOM_ADMIN_TOKEN
)
