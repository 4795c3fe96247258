"""Saving a session before the response starts, and turning an outage into a 503."""

import sys
from collections.abc import Awaitable, Mapping

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.runtime.caching import RESPONSE_STARTS, private
from waitroom_mw.runtime.cookies import request_headers
from waitroom_mw.sessions.borrowed import Borrowed
from waitroom_mw.sessions.cookie import Claim, SessionCookie
from waitroom_mw.sessions.saving import Saved
from waitroom_mw.sessions.session import Session, Unavailable

_VARY = (b"vary", b"Cookie")
# The app has been called, and only it knows how far it came. So this never says "try again".
UNAVAILABLE = "Sessions are unavailable. Your request may have taken effect: check before you repeat it."


class Responder:
    """Wraps one request's `send`, to save the session and set its cookie."""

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
        """Pass a message on. This is no coroutine, so that a request that only reads costs little."""
        if not self.started and message["type"] in RESPONSE_STARTS:
            self.started = self.saves_later = True
            session = self._session
            if message.get("status") == 500 and self._failed_for_outage():
                return self.answer_unavailable()
            if not (self._claim and self._scope.get("session") is session and type(session) is Borrowed):
                return self._save_and_start(message)
            if session.accessed:
                message = {**message, "headers": [*message.get("headers", ()), _VARY]}
        return self._send(message)

    @property
    def replaced(self) -> bool:
        return self._send is _discard

    async def answer_unavailable(self) -> None:
        send, self._send, self.saves_later = self._send, _discard, False
        await _answer_unavailable(self._scope, self._receive, send, repeatable=False)

    def _failed_for_outage(self) -> bool:
        """A framework that we wrap makes its own 500 of our error, most often while it handles it."""
        return self._session.met_outage() or isinstance(sys.exception(), StoreUnavailableError)

    async def _save_and_start(self, message: Message) -> None:
        session, claim = self._session, self._claim
        if self._scope.get("session") is not session:
            if _has_inner_session(self._scope):
                message = _beside_ours(message, self._cookie, self._scope)
            else:
                _adopt(session, self._scope.get("session"))
        # Without a claim, the session has just moved in, or the login cookie has brought it back.
        cookies = [] if claim else self._cookie.write(Saved(session.stored.id, session.stored.version), None)
        if type(session) is not Borrowed and not session.untouched():
            self.saves_later = False
            try:
                saved = await session.save(can_set_cookie=True, claimed=claim.id if claim else None)
            except StoreUnavailableError:
                return await self.answer_unavailable()
            cookies, self.saves_later = self._cookie.write(saved, claim) or cookies, True
        headers = [*message.get("headers", ()), _VARY]
        if cookies:
            headers = private([*headers, *cookies])[0]
        return await self._send({**message, "headers": headers} if cookies or session.accessed else message)


async def serve_without_session(
    app: ASGIApp, cookie: SessionCookie, scope: Scope, receive: Receive, send: Send
) -> None:
    session = scope["session"] = Unavailable()
    started = False

    def needed() -> bool:
        return session.needed or (scope.get("session") is not session and not _has_inner_session(scope))

    async def send_unless_needed(message: Message) -> None:
        nonlocal started
        if started:
            await send(message)
        elif not needed():  # the app may have caught the error, and made up an answer
            started = message["type"] in RESPONSE_STARTS or message["type"] == "websocket.close"
            await send(_beside_ours(message, cookie, scope))

    try:
        await app(scope, receive, send_unless_needed)
    except Exception:
        if started or not needed():
            raise
    if not started and needed():
        await _answer_unavailable(scope, receive, send, repeatable=scope.get("method") in ("GET", "HEAD"))


async def _answer_unavailable(scope: Scope, receive: Receive, send: Send, *, repeatable: bool) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": 1013})
    else:
        headers = {"Cache-Control": "no-store"} | ({"Retry-After": "2"} if repeatable else {})
        await PlainTextResponse(UNAVAILABLE, 503, headers)(scope, receive, send)


def _has_inner_session(scope: Scope) -> bool:
    """Whether it was an inner middleware that replaced our session in the scope, and not a handler.

    An older Starlette's session is a plain dict, which only the Mount around it gives away.
    """
    session = scope.get("session")
    mounted = "app_root_path" in scope and "litestar_app" not in scope
    return mounted if type(session) is dict else isinstance(session, Mapping)


def _beside_ours(message: Message, cookie: SessionCookie, scope: Scope) -> Message:
    if isinstance(scope["session"], Session | Unavailable):
        return message
    header = request_headers(scope).get(b"cookie", b"")
    return message if cookie.belongs_to_inner(header) else cookie.inner.hand_out(message)


def _adopt(session: Session, replacement: object) -> None:
    """Litestar sets a session by replacing it in the scope, and clears it with a sentinel."""
    if isinstance(replacement, Mapping) and replacement:
        dict.clear(session)
        session.update(replacement)
    else:
        session.clear()


async def _discard(message: Message) -> None:
    """Discard a message of a response that a 503 has replaced."""
