"""The way out: a session is saved before the response starts, and an outage becomes a 503."""

from collections.abc import Awaitable, Mapping

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.runtime.caching import RESPONSE_STARTS, private
from waitroom_mw.sessions.borrowed import Borrowed
from waitroom_mw.sessions.cookie import Claim, SessionCookie
from waitroom_mw.sessions.session import Session, Unavailable

_VARY = (b"vary", b"Cookie")


class Responder:
    """Stands between one request's app and the server."""

    __slots__ = ("_claim", "_cookie", "_receive", "_scope", "_send", "_session", "saves_later", "started")

    def __init__(
        self,
        session: Session,
        cookie: SessionCookie,
        claim: Claim | None,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        self.started = self.saves_later = False
        self._session = session
        self._cookie = cookie
        self._claim = claim
        self._scope = scope
        self._receive = receive
        self._send = send

    def send(self, message: Message) -> Awaitable[None]:
        """No coroutine of its own, since a request that only reads should cost next to nothing."""
        if not self.started and message["type"] in RESPONSE_STARTS:
            self.started = self.saves_later = True
            session = self._session
            if not (self._claim and self._scope.get("session") is session and type(session) is Borrowed):
                return self._save_and_start(message)
            if session.accessed:
                message = {**message, "headers": [*message.get("headers", ()), _VARY]}
        return self._send(message)

    async def _save_and_start(self, message: Message) -> None:
        session = self._session
        saved = session.stored if session.stored.id and not self._claim else None  # it has just moved in
        if (replacement := self._scope.get("session")) is not session:
            _adopt(session, replacement)
        if type(session) is not Borrowed and not session.untouched():
            self.saves_later = False
            try:
                saved = await session.save(can_set_cookie=True) or saved
            except StoreUnavailableError:
                send, self._send = self._send, _discard
                return await answer_unavailable(self._scope, self._receive, send)
            self.saves_later = True
        headers = [*message.get("headers", ()), _VARY]
        if saved:
            headers = private([*headers, *self._cookie.write(saved, self._claim)])[0]
        return await self._send({**message, "headers": headers} if saved or session.accessed else message)


async def serve_without_session(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    session = scope["session"] = Unavailable()
    started = False

    def needed() -> bool:
        return session.needed or scope.get("session") is not session

    async def send_unless_needed(message: Message) -> None:
        nonlocal started
        if started or not needed():  # the app may have caught the error, and made up an answer
            started = True
            await send(message)

    try:
        await app(scope, receive, send_unless_needed)
    except Exception:
        if started or not needed():
            raise
    if not started and needed():
        await answer_unavailable(scope, receive, send)


async def answer_unavailable(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": 1013})
    else:
        headers = {"Retry-After": "2", "Cache-Control": "no-store"}
        response = PlainTextResponse("Sessions are unavailable. Please try again.", 503, headers)
        await response(scope, receive, send)


def _adopt(session: Session, replacement: object) -> None:
    """Litestar sets a session by replacing it in the scope, and clears it with a sentinel."""
    if isinstance(replacement, Mapping) and replacement:
        dict.clear(session)
        session.update(replacement)
    else:
        session.clear()


async def _discard(message: Message) -> None:
    """For the rest of a response that a 503 has replaced."""
