"""A line that is over its budget of polls: the wait page sleeps, and follows the board."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from waitroom_mw import WaitingRoomMiddleware, get_visit
from waitroom_mw.admin import Admin


async def home(request: Request) -> Response:
    return HTMLResponse(
        '<!doctype html><title>Loom Shop</title><h1>Loom Shop</h1><p><a href="/checkout">Check out</a>, '
        "and then post a message or raise the capacity on the dashboard. The sleeping page follows."
    )


async def checkout(request: Request) -> Response:
    if request.method == "POST":
        get_visit(request).complete()
    return HTMLResponse("<!doctype html><title>Loom Shop</title><h1>Checkout</h1>")


app = Starlette(routes=[Route("/", home), Route("/checkout{step:path}", checkout, methods=["GET", "POST"])])
app.add_middleware(
    WaitingRoomMiddleware,
    paths=["/checkout"],
    capacity=1,
    max_polls=1,  # so that a small crowd is over the budget; left out, it is measured
    board_cached=True,  # in production, only once a cache serves the board
    title="Loom Shop",
    features=[Admin()],
)
