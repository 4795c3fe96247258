"""A shop whose database you can slow down, to watch the capacity follow and an incident open and close.

Each worker has a database of its own, so run it on the embedded store.
"""

import asyncio
import os

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from waitroom_mw import WaitingRoomMiddleware, get_visit
from waitroom_mw.admin import Admin
from waitroom_mw.alerts import Condition
from waitroom_mw.monitoring import DEFAULT_CONDITIONS, AdaptiveCapacity, Alerts

database = asyncio.Lock()
query_time = 0.04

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


async def home(request: Request) -> Response:
    global query_time
    if request.method == "POST":
        query_time = 0.2 if query_time < 0.2 else 0.04
        return RedirectResponse("/", 303)
    button = "Slow the database down" if query_time < 0.2 else "Mend the database"
    return HTMLResponse(
        f"<!doctype html><title>Shop</title><form method=post><button>{button}</button></form>"
        '<p>Then watch <a href="/_waitroom/admin">the dashboard</a>. Capacity falls within half a minute, '
        "and takes some minutes to climb back."
    )


async def checkout(request: Request) -> Response:
    async with database:
        await asyncio.sleep(query_time)
    alerts.record("query", query_time)
    if request.method == "POST":
        get_visit(request).complete()
    return HTMLResponse("<!doctype html><title>Shop</title><h1>Checkout</h1>")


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
    features=[Admin(), alerts, AdaptiveCapacity(floor=2, ceiling=12, latency=0.35)],
)
