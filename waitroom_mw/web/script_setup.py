"""What the heartbeat script needs to know of a room."""

from starlette.types import Send

from waitroom_mw.web.answers import respond_json
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.request import Request


async def serve_script_setup(gate: Gate, request: Request, send: Send) -> None:
    """What the heartbeat script needs when it has to hold a form back."""
    text, room = gate.page.text(request), gate.room
    body = {
        "root": request.root,
        "paths": [prefix.shape for prefix in room.paths],
        "exclude": [prefix.shape for prefix in room.exclude],
        "text": {name: text[name] for name in ("holding", "holding_position")},
    }
    await respond_json(gate, request, send, 200, **body)
