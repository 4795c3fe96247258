"""A slow line, to show the wait page. It has the language of the shop's path, such as /de/checkout. It sleeps
and follows the board, and it offers a reminder, which `examples/run wait_page` prints.

To see every state of that page, set WAITROOM_ADMIN_TOKEN and run
`waitroom preview examples.wait_page.app:app`.
"""

import os

from starlette.applications import Starlette
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from waitroom_mw import WaitingRoomMiddleware
from waitroom_mw.admin import Admin
from waitroom_mw.mail import Mail

TITLES = {"en": "Lantern Shop", "de": "Laternenladen", "fr": "La Lanterne", "zh": "灯笼店"}
HEAD = """<!doctype html><html lang="en"><title>Lantern Shop</title>
<meta name="viewport" content="width=device-width, initial-scale=1">"""
LOGO = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">
<rect x="7" y="5" width="18" height="22" rx="9" fill="#d9480f"/></svg>"""


def language_of(connection: HTTPConnection) -> str | None:
    first = connection.url.path.split("/")[1]
    return first if first in TITLES else None


async def home(request: Request) -> Response:
    links = "".join(f'<li><a href="/{tag}/checkout">{title}</a>' for tag, title in TITLES.items())
    return HTMLResponse(
        f"{HEAD}<ul>{links}</ul><p>Join the line, and ask for a reminder. Then post a message on the "
        "dashboard, or raise admit_per_minute there. The sleeping page follows."
    )


async def checkout(request: Request) -> Response:
    return HTMLResponse(f"{HEAD}<h1>{TITLES[language_of(request) or 'en']}</h1>")


async def logo(request: Request) -> Response:
    return Response(LOGO, media_type="image/svg+xml")


paths = [f"/{tag}/checkout" for tag in TITLES]
app = Starlette(routes=[Route("/", home), Route("/logo.svg", logo), *(Route(it, checkout) for it in paths)])
app.add_middleware(
    WaitingRoomMiddleware,
    paths=paths,
    capacity=100,
    admit_per_minute=1,  # so that a small crowd makes a long wait
    max_polls=1,  # so that a small crowd is over the budget; left out, it is measured
    board_cached=True,  # in production, only once a cache serves the board
    language=language_of,
    title=TITLES,
    logo="/logo.svg",
    color="#d9480f",
    namespace=os.environ.get("EXAMPLE_NAMESPACE", "wait_page"),
    features=[
        Mail(
            smtp=os.environ.get("EXAMPLE_SMTP", "smtp://127.0.0.1:8025"),
            sender="Lantern Shop <line@lantern.example>",
            base_url=os.environ.get("EXAMPLE_URL", "http://127.0.0.1:8000"),
        ),
        Admin(),
    ],
)
