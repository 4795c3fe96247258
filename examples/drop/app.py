"""A drop of 500 lanterns. The shop keeps its own orders, in one SQLite file that all workers share."""

import contextlib
import os
import sqlite3
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.templating import Jinja2Templates

from waitroom_mw import WaitingRoomMiddleware, get_visit
from waitroom_mw.admin import Admin
from waitroom_mw.journal import Journal
from waitroom_mw.sale import Stock

UNITS = int(os.environ.get("DROP_UNITS", "500"))
FOLDER = Path(os.environ["EXAMPLE_FOLDER"])  # a new one for each run
templates = Jinja2Templates(Path(__file__).parent / "templates")


def query(sql: str, *values: object) -> list[tuple[int, ...]]:
    with contextlib.closing(sqlite3.connect(FOLDER / "orders.sqlite3", timeout=30)) as database, database:
        return database.execute(sql, values).fetchall()


query("CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, visit TEXT UNIQUE)")
query("CREATE TABLE IF NOT EXISTS visits (visit TEXT UNIQUE, found_empty INTEGER)")


def page(request: Request, step: str, status: int = 200, **context: object) -> Response:
    return templates.TemplateResponse(request, "drop.html", {"step": step, **context}, status)


def home(request: Request) -> Response:
    return page(request, "home", units=UNITS)


def checkout(request: Request) -> Response:
    visit = get_visit(request)
    query("INSERT OR IGNORE INTO visits SELECT ?, count(*) >= ? FROM orders", visit.id, UNITS)
    return page(request, "checkout")


def pay(request: Request) -> Response:
    """The shop still guards its own shelf, as the room's count is no inventory. A visit buys once."""
    visit = get_visit(request)
    query(
        "INSERT OR IGNORE INTO orders (visit) SELECT ? WHERE (SELECT count(*) FROM orders) < ?",
        visit.id,
        UNITS,
    )
    order = query("SELECT number FROM orders WHERE visit = ?", visit.id)
    visit.complete(units=len(order))
    if not order:
        return page(request, "too late", 409)
    return page(request, "receipt", number=order[0][0], reference=visit.reference)


def totals(request: Request) -> Response:
    [(visits, found_empty)] = query("SELECT count(*), total(found_empty) FROM visits")
    [(sold,)] = query("SELECT count(*) FROM orders")
    return JSONResponse({"sold": sold, "visits": visits, "found_empty": int(found_empty)})


app = Starlette(
    routes=[
        Route("/", home),
        Route("/checkout", checkout),
        Route("/checkout/pay", pay, methods=["POST"]),
        Route("/totals", totals),
    ]
)
app.add_middleware(
    WaitingRoomMiddleware,
    paths=["/checkout"],
    capacity=50,
    title="Lantern Drop",
    namespace=FOLDER.name,  # so that a second run on the same Redis has a full shelf
    features=[Stock(UNITS), Journal(), Admin()],
)
