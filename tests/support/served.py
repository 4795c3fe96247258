"""The tiny app for a real server, with the middleware's options in $OPTIONS."""

import json
import os

from tests.support.shop import build_app
from waitroom_mw import WaitingRoomMiddleware

app = build_app()
app.add_middleware(WaitingRoomMiddleware, **{"paths": ["/checkout"], **json.loads(os.environ["OPTIONS"])})
