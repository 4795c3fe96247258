"""A shop whose database you can slow down, to watch the capacity follow and an incident open and close."""

import asyncio
import os
import time

from database import Database
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from waitroom_mw import WaitingRoomMiddleware, get_visit
from waitroom_mw.admin import Admin
from waitroom_mw.alerts import Condition
from waitroom_mw.monitoring import DEFAULT_CONDITIONS, AdaptiveCapacity, Alerts

HEAD = """<!doctype html><html lang="en"><title>Shop</title>
<meta name="viewport" content="width=device-width, initial-scale=1">"""
FAST, SLOW = 0.04, 0.2  # seconds that a query takes

database = Database(
    "CREATE TABLE IF NOT EXISTS server (id INTEGER PRIMARY KEY, query_time REAL, busy_until REAL)",
    f"INSERT OR IGNORE INTO server VALUES (1, {FAST}, 0)",
)

slow_queries = Condition(
    name="Queries are slow",
    signal="query",
    aggregate="average",
    above=0.1,
    window=30,
    method="cadence",
    delay=5,
)
alerts = Alerts([*DEFAULT_CONDITIONS, slow_queries], webhook=os.environ.get("SHOP_WEBHOOK"))


async def run_query() -> float:
    """Stands for a database server that takes one query at a time, whichever worker sends it."""
    [(query_time, done_at)] = await database.query(
        "UPDATE server SET busy_until = max(busy_until, ?) + query_time RETURNING query_time, busy_until",
        time.time(),
    )
    await asyncio.sleep(done_at - time.time())
    return query_time


async def home(request: Request) -> Response:
    slow = await database.value("SELECT query_time FROM server") == SLOW
    if request.method == "POST":
        await database.query("UPDATE server SET query_time = ?", FAST if slow else SLOW)
        return RedirectResponse("/", 303)
    button = "Mend the database" if slow else "Slow the database down"
    return HTMLResponse(
        f"{HEAD}<form method=post><button>{button}</button></form>"
        '<p>Then watch <a href="/_waitroom/admin">the dashboard</a>. Capacity falls within half a minute, '
        "and takes some minutes to climb back."
    )


async def checkout(request: Request) -> Response:
    alerts.record("query", await run_query())
    if request.method == "POST":
        get_visit(request).complete()
    return HTMLResponse(f"{HEAD}<h1>Checkout</h1>")


app = Starlette(
    routes=[
        Route("/", home, methods=["GET", "POST"]),
        Route("/checkout{step:path}", checkout, methods=["GET", "POST"]),
    ]
)
app.add_middleware(
    WaitingRoomMiddleware,
    paths=["/checkout"],
    capacity=10,
    namespace=os.environ.get("EXAMPLE_NAMESPACE", "monitoring"),
    features=[Admin(), alerts, AdaptiveCapacity(floor=2, ceiling=12, latency=0.35)],
)
