"""Telling the owner of a WSGI app, or of a WSGI server, what to do.

A WSGI server passes two arguments. An `async def __call__` would fail on those before any code of ours ran,
so a middleware's `__call__` is a plain function, which returns a coroutine when it is given three.
"""

import inspect
import logging
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from waitroom_mw.errors import ConfigError

logger = logging.getLogger("waitroom_mw")


class WSGIAdvice:
    """What one middleware says where it meets WSGI. `ways` are those that a WSGI app has."""

    def __init__(self, name: str, ways: str) -> None:
        self._name, self._ways, self._logged = name, ways, False

    def check_app(self, app: object) -> None:
        if _takes(app, 2) and not _takes(app, 3):
            raise ConfigError(f"{self._name} is ASGI middleware, but its app is a WSGI app. {self._ways}")

    def answer_server(self, start_response: Any) -> Any:
        text = (
            f"{self._name} is ASGI middleware, but a WSGI server called it. Use an ASGI server, "
            f"such as uvicorn, or gunicorn with the package uvicorn-worker. {self._ways}"
        )
        if not self._logged:
            self._logged = True
            logger.critical("%s", text)
        start_response("500 Internal Server Error", [("Content-Type", "text/plain; charset=utf-8")])
        return [text.encode()]


def mark_as_asgi(middleware: ASGIApp) -> None:
    """Give the instance an async `__call__`. ASGI servers look for that, while Python calls the class's."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        await middleware(scope, receive, send)

    vars(middleware)["__call__"] = call


def _takes(app: Any, arguments: int) -> bool:
    try:
        inspect.signature(app, follow_wrapped=False).bind(*range(arguments))
    except (TypeError, ValueError):
        return False
    return True
