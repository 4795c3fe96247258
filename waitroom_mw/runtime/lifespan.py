"""Starting and stopping with the server, and stopping the server over a bad option."""

import logging
import traceback
from collections.abc import Awaitable, Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from waitroom_mw.errors import ConfigError

logger = logging.getLogger("waitroom_mw")


def built_by_add_middleware() -> bool:
    """Return True inside a constructor that Starlette calls for `app.add_middleware`.

    Such a constructor has to hold its ConfigError back for `refuse`, because Starlette builds its
    middleware inside the first ASGI call, where a server takes an exception for "no lifespan" and starts.
    """
    # Only the stack can tell: Starlette passes the same arguments as a user would. Always holding the
    # error back would be plainer, but then `Middleware(app, bad_option)` would not raise where it is written.
    return any(frame.f_code.co_name == "build_middleware_stack" for frame, _ in traceback.walk_stack(None))


async def refuse(error: ConfigError, scope: Scope, receive: Receive, send: Send) -> None:
    """Fail the server's startup, or the request where there is no lifespan."""
    if scope["type"] == "lifespan":
        await receive()
        logger.critical("ConfigError: %s", error)
        await send({"type": "lifespan.startup.failed", "message": f"ConfigError: {error}"})
    raise error.with_traceback(None)


async def serve_lifespan(
    app: ASGIApp,
    scope: Scope,
    receive: Receive,
    send: Send,
    *,
    start: Callable[[], Awaitable[None]],
    stop: Callable[[], Awaitable[None]],
) -> None:
    """Pass the lifespan on to `app`, and answer it here if `app`, like Django, has none."""
    listened = False

    async def receive_for_app() -> Message:
        nonlocal listened
        listened = True
        return await receive()

    async def send_for_app(message: Message) -> None:
        if message["type"] != "lifespan.startup.complete":
            await stop()
        await send(message)

    try:
        await start()
    except ConfigError as error:
        await refuse(error, scope, receive, send)
    try:
        await app(scope, receive_for_app, send_for_app)
    except Exception:
        if listened:
            raise
    if not listened:
        await receive()
        await send_for_app({"type": "lifespan.startup.complete"})
        await receive()
        await send_for_app({"type": "lifespan.shutdown.complete"})
