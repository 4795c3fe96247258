"""A presale behind a feature of the app's own, which is in access_code.py."""

import os

from feature.access_code import AccessCode
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Route

from waitroom_mw import WaitingRoomMiddleware
from waitroom_mw.admin import Admin

HEAD = """<!doctype html><html lang="en"><title>Presale</title>
<meta name="viewport" content="width=device-width, initial-scale=1">"""
HOME = f"""{HEAD}<h1>Presale</h1>
<form action="/presale"><label>Code <input name="code" value="lantern"></label> <button>Go</button></form>"""

app = Starlette(
    routes=[
        Route("/", HTMLResponse(HOME)),
        Route("/presale", HTMLResponse(f"{HEAD}<h1>You are in</h1>")),
    ]
)
app.add_middleware(
    WaitingRoomMiddleware,
    paths=["/presale"],
    capacity=1,
    namespace=os.environ.get("EXAMPLE_NAMESPACE", "feature"),
    features=[AccessCode("lantern"), Admin()],
)
