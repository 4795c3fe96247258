"""What the heartbeat script needs to know of a room."""

from starlette.types import Send

from waitroom_mw.web.answers import JSON, cors, respond
from waitroom_mw.web.assets import SCRIPT_TEXTS
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.request import Request
from waitroom_mw.web.telling import to_json

# Every admitted page asks for it, so the browser keeps it for about a visit.
_CACHING = [(b"cache-control", b"private, max-age=300"), (b"vary", b"Accept-Language, Origin")]


async def serve_script_setup(gate: Gate, request: Request, send: Send) -> None:
    """Answer with the room's paths, and the texts of the script's notices in the visitor's language."""
    room, texts = gate.room, gate.page.text(request)
    body = {
        "root": request.root,
        "paths": [prefix.shape for prefix in room.paths],
        "exclude": [prefix.shape for prefix in room.exclude],
        "expiry_notice": room.options.get("expiry_notice", True),
        "language": gate.page.languages.choose(request.headers),
        "text": {
            name: it for name, it in texts.items() if name in SCRIPT_TEXTS or name.startswith("reason_")
        },
    }
    await respond(request, send, 200, to_json(body).encode(), [JSON, *_CACHING, *cors(gate.site, request)])
