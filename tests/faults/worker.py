"""A shop with a waiting room and sessions, on a machine whose clock is off by $SKEW seconds."""

import json
import os
import time

from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.shop import build_app
from waitroom_mw import WaitingRoomMiddleware
from waitroom_mw.sessions import SessionMiddleware


async def count(request):
    request.session["count"] = request.session.get("count", 0) + 1
    return JSONResponse(request.session["count"])


def create():
    true_time, skew = time.time, float(os.environ["SKEW"])
    time.time = lambda: true_time() + skew
    options = json.loads(os.environ["OPTIONS"])
    app = build_app(Route("/count", count))
    app.add_middleware(SessionMiddleware, secret_key=options["secret"], store=options["store"])
    app.add_middleware(WaitingRoomMiddleware, paths=["/checkout"], **options)
    return app
