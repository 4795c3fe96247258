"""A shop with a path for each language, such as /de/checkout. Its wait page follows the path.

To see every state of that page: `waitroom preview examples.languages.app:app`.
"""

from starlette.applications import Starlette
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from waitroom_mw import WaitingRoomMiddleware

TITLES = {"en": "Lantern Shop", "de": "Laternenladen", "fr": "La Lanterne", "zh": "灯笼店"}
LOGO = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">
<rect x="7" y="5" width="18" height="22" rx="9" fill="#d9480f"/></svg>"""


def language_of(connection: HTTPConnection) -> str | None:
    first = connection.url.path.split("/")[1]
    return first if first in TITLES else None


async def home(request: Request) -> Response:
    links = "".join(f'<li><a href="/{tag}/checkout">{title}</a>' for tag, title in TITLES.items())
    return HTMLResponse(
        "<!doctype html><title>Lantern Shop</title><p>The checkout takes one visitor. Open it here, "
        f"and then in a private window, which will have to wait.</p><ul>{links}</ul>"
    )


async def checkout(request: Request) -> Response:
    return HTMLResponse(
        f"<!doctype html><title>Checkout</title><h1>{TITLES[language_of(request) or 'en']}</h1>"
    )


async def logo(request: Request) -> Response:
    return Response(LOGO, media_type="image/svg+xml")


paths = [f"/{tag}/checkout" for tag in TITLES]
app = Starlette(routes=[Route("/", home), Route("/logo.svg", logo), *(Route(it, checkout) for it in paths)])
app.add_middleware(
    WaitingRoomMiddleware,
    paths=paths,
    capacity=1,
    language=language_of,
    title=TITLES,
    logo="/logo.svg",
    color="#d9480f",
)
