"""The tiny app for a real server, with the middleware's options in $OPTIONS."""

import json
import os

from tests.support.shop import build_app
from waitroom_mw import WaitingRoomMiddleware
from waitroom_mw.admin import Admin

app = build_app()
options = {"paths": ["/checkout"], **json.loads(os.environ["OPTIONS"])}
features = [Admin()] if "WAITROOM_ADMIN_TOKEN" in os.environ else []
app.add_middleware(WaitingRoomMiddleware, features=features, **options)
