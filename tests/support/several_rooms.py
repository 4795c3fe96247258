"""The tiny app with a room of each kind, for a real server. The middleware's options are in $OPTIONS."""

import json
import os

from tests.support.shop import TOKEN, build_app
from waitroom_mw import Room, WaitingRoomMiddleware
from waitroom_mw.admin import Admin
from waitroom_mw.journal import Journal

rooms = [
    Room("api", paths=["/api"], capacity=1, per="request"),
    Room("shop", paths=["/shop"], capacity=1),
    Room("tickets", paths=["/events/{id}"], key=lambda it: it["id"], capacity=1),
]
features = [Admin(token=TOKEN), Journal(rooms=["shop", "tickets"])]
app = WaitingRoomMiddleware(build_app(), rooms=rooms, features=features, **json.loads(os.environ["OPTIONS"]))
