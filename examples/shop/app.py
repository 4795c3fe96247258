"""A small shop with a three-page checkout. Only the lines marked `# waiting room` know about one.

With SHOP_OBSERVE=1 nobody waits, and the dashboard suggests what to set before the room queues anyone.
"""

import os
import secrets
from pathlib import Path

from database import Database
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.templating import Jinja2Templates

from waitroom_mw import WaitingRoomMiddleware, get_visit
from waitroom_mw.admin import Admin

templates = Jinja2Templates(Path(__file__).parent / "templates")
database = Database("CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, key TEXT UNIQUE)")


async def order_number(key: str) -> int | None:
    return await database.value("SELECT number FROM orders WHERE key = ?", key)


def page(request: Request, step: str, **context: object) -> Response:
    return templates.TemplateResponse(request, "shop.html", {"step": step, **context})


async def home(request: Request) -> Response:
    return page(request, "home")


async def basket(request: Request) -> Response:
    """A new basket gets the idempotency key of its order. This cookie stands for the basket's row."""
    response = page(request, "basket")
    if "basket" not in request.cookies or await order_number(request.cookies["basket"]):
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
    await database.query("INSERT OR IGNORE INTO orders (key) VALUES (?)", key)
    get_visit(request).complete()  # waiting room: free the slot for the next visitor
    return RedirectResponse(f"/checkout/receipt/{key}", 303)


async def receipt(request: Request) -> Response:
    if (number := await order_number(request.path_params["key"])) is None:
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
    observe=os.environ.get("SHOP_OBSERVE") == "1",
    title="Lantern Shop",
    color="#d9480f",
    namespace=os.environ.get("EXAMPLE_NAMESPACE", "shop"),
    features=[Admin()],  # its token is in WAITROOM_ADMIN_TOKEN
)
