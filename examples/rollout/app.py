"""A first rollout: the room only observes, and the dashboard says what to set before it queues anyone."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from waitroom_mw import WaitingRoomMiddleware, get_visit
from waitroom_mw.admin import Admin


def page(html: str) -> Response:
    return HTMLResponse(f"<!doctype html><title>Kite Shop</title><h1>Kite Shop</h1>{html}")


async def home(request: Request) -> Response:
    return page(
        '<p><a href="/checkout">Check out</a>: nobody waits, though the room has five slots. '
        "Read the dashboard, and then set <code>observe</code> to off there."
    )


async def checkout(request: Request) -> Response:
    if request.method == "GET":
        return page('<form method="post"><button>Pay</button></form>')
    get_visit(request).complete()
    return page("<p>Thank you.")


app = Starlette(routes=[Route("/", home), Route("/checkout{step:path}", checkout, methods=["GET", "POST"])])
app.add_middleware(WaitingRoomMiddleware, paths=["/checkout"], capacity=5, observe=True, features=[Admin()])
