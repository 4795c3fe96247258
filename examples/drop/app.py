"""A drop of 500 lanterns. When they are gone, add to the stock on the dashboard, and the sale goes on."""

import math
import os
from pathlib import Path

from database import Database
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.templating import Jinja2Templates

from waitroom_mw import Room, WaitingRoomMiddleware, get_visit
from waitroom_mw.admin import Admin
from waitroom_mw.journal import Journal
from waitroom_mw.sale import Stock

UNITS = int(os.environ.get("DROP_UNITS", "500"))
templates = Jinja2Templates(Path(__file__).parent / "templates")
room = Room("default", paths=["/checkout"], capacity=50, title="Lantern Drop")
database = Database(
    "CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, visit TEXT UNIQUE, reference TEXT)",
    "CREATE TABLE IF NOT EXISTS visits (visit TEXT UNIQUE, found_empty INTEGER)",
)


def stock() -> float:
    """The sale's total, with what an operator has added. They may also lift the limit."""
    return math.inf if room.settings.stock is None else room.settings.stock


def page(request: Request, step: str, **context: object) -> Response:
    return templates.TemplateResponse(request, "drop.html", {"step": step, **context})


async def home(request: Request) -> Response:
    return page(request, "home", units=room.settings.stock)


async def checkout(request: Request) -> Response:
    visit = get_visit(request)
    await database.query(
        "INSERT OR IGNORE INTO visits SELECT ?, count(*) >= ? FROM orders", visit.id, stock()
    )
    return page(request, "checkout")


async def pay(request: Request) -> Response:
    """The shop still guards its own shelf, as the room's count is no inventory. A visit buys once."""
    visit = get_visit(request)
    await database.query(
        "INSERT OR IGNORE INTO orders (visit, reference) SELECT ?, ? WHERE (SELECT count(*) FROM orders) < ?",
        visit.id,
        visit.reference,
        stock(),
    )
    order = await database.query("SELECT number FROM orders WHERE visit = ?", visit.id)
    visit.complete(units=len(order))
    return RedirectResponse(f"/receipt/{visit.id}" if order else "/too-late", 303)


async def receipt(request: Request) -> Response:
    """It has an address of its own outside the room, so a reload neither pays again nor waits."""
    visit_id = request.path_params["visit"]
    if not (order := await database.query("SELECT number, reference FROM orders WHERE visit = ?", visit_id)):
        raise HTTPException(404)
    [(number, reference)] = order
    return page(request, "receipt", number=number, reference=reference)


async def too_late(request: Request) -> Response:
    return page(request, "too late")


async def totals(request: Request) -> Response:
    [(visits, found_empty)] = await database.query("SELECT count(*), total(found_empty) FROM visits")
    [(sold,)] = await database.query("SELECT count(*) FROM orders")
    return JSONResponse({"sold": sold, "visits": visits, "found_empty": int(found_empty)})


app = Starlette(
    routes=[
        Route("/", home),
        Route("/checkout", checkout),
        Route("/checkout/pay", pay, methods=["POST"]),
        Route("/receipt/{visit}", receipt),
        Route("/too-late", too_late),
        Route("/totals", totals),
    ]
)
app.add_middleware(
    WaitingRoomMiddleware,
    rooms=[room],
    namespace=os.environ.get("EXAMPLE_NAMESPACE", "drop"),
    features=[Stock(UNITS), Journal(), Admin()],
)
