"""Saving a session before the response starts, and turning an outage into a 503."""

import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.runtime.caching import RESPONSE_STARTS, private
from waitroom_mw.runtime.cookies import Header, came_over_https, request_headers
from waitroom_mw.runtime.tasks import call
from waitroom_mw.sessions.borrowed import Borrowed
from waitroom_mw.sessions.cookie import Claim, SessionCookie
from waitroom_mw.sessions.outage import OutageResponse
from waitroom_mw.sessions.protocol import EXPIRY
from waitroom_mw.sessions.saving import Saved
from waitroom_mw.sessions.session import Session, Unavailable

_VARY = (b"vary", b"Cookie")


class Responder:
    """Wraps one request's `send`, to save the session and set its cookie."""

    __slots__ = (
        "_claim",
        "_cookie",
        "_outage",
        "_receive",
        "_scope",
        "_send",
        "_session",
        "saves_later",
        "started",
    )

    def __init__(
        self,
        session: Session,
        cookie: SessionCookie,
        claim: Claim | None,
        outage: OutageResponse,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        self.started = self.saves_later = False
        self._session = session
        self._cookie = cookie
        self._claim = claim
        self._outage = outage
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
        await _answer_unavailable(self._outage, self._scope, self._receive, send, self._defer_logout())

    async def save_late(self) -> None:
        """Save what changed after the response had started."""
        try:
            await self._session.save(can_set_cookie=False)
        except StoreUnavailableError:
            if not (self._defer_logout() and self._session.holds_only_flashes()):
                raise

    def _defer_logout(self) -> list[Header]:
        """If the app has cleared the session, end it later. Return the headers that delete its cookies."""
        if not (ended := self._session.ended()):
            return []
        if id := ended.id or (self._claim and self._claim.id):
            self._session.store.logouts.defer(id, ended.user)
        return _deleting(self._cookie, self._scope)

    def _failed_for_outage(self) -> bool:
        """Return True if the app's 500 came from a store outage."""
        return self._session.met_outage() or is_outage(sys.exception())

    async def _save_and_start(self, message: Message) -> None:
        session, claim = self._session, self._claim
        if self._scope.get("session") is not session:
            if _has_inner_session(self._scope):
                message = _beside_ours(message, self._cookie, self._scope)
            else:
                _adopt(session, self._scope.get("session"))
        # Without a claim, the session has just moved in, or the login cookie has brought it back.
        stored = session.stored
        found = Saved(stored.id, stored.version, expiry=stored.fields.get(EXPIRY, ""))
        cookies = _telling(found, self._cookie, self._scope) if stored.id and not claim else []
        if type(session) is not Borrowed and not session.untouched():
            self.saves_later = False
            try:
                saved = await session.save(
                    can_set_cookie=True, claimed=claim.id if claim else None, browser=_browser(self._scope)
                )
            except StoreUnavailableError:
                # A logout must not fail for its goodbye, so a flash that cannot be saved is dropped.
                if not (session.ended() and session.holds_only_flashes()):
                    return await self.answer_unavailable()
                cookies = self._defer_logout()
            else:
                cookies, self.saves_later = _telling(saved, self._cookie, self._scope) or cookies, True
        headers = [*message.get("headers", ()), _VARY]
        if cookies:
            headers = private([*headers, *cookies])[0]
        return await self._send({**message, "headers": headers} if cookies or session.accessed else message)


class ResponderWithoutSession:
    """Wraps the `send` of a request whose session could not be loaded."""

    def __init__(
        self,
        cookie: SessionCookie,
        outage: OutageResponse,
        defer_logout: Callable[[], None],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        self._session = scope["session"] = Unavailable()
        self._cookie, self._outage, self._defer_logout = cookie, outage, defer_logout
        self._scope, self._receive, self._send = scope, receive, send
        self._started = False

    async def run(self, app: ASGIApp) -> None:
        try:
            await app(self._scope, self._receive, self._pass_on)
        except Exception as error:
            if not is_outage(error) or (self._started and self._send is not _discard):
                raise
            if not self._started:
                await self._answer_unavailable()
        finally:
            self._log_out()  # it may have come after the response

    async def _pass_on(self, message: Message) -> None:
        if self._started or message["type"] not in RESPONSE_STARTS:
            self._started |= message["type"] == "websocket.close"
            return await self._send(message)
        self._started = True
        session, present = self._session, self._scope.get("session")
        if present is not session and not _has_inner_session(self._scope):  # as Litestar sets and clears it
            if isinstance(present, Mapping) and present:
                return await self._answer_unavailable()
            session.clear()
        if message.get("status") == 500 and (session.needed or is_outage(sys.exception())):
            return await self._answer_unavailable()
        message = _beside_ours(message, self._cookie, self._scope)
        if session.needed or session.cleared:  # no cache may keep what the app made of the outage
            message = {
                **message,
                "headers": private([*message.get("headers", ()), _VARY, *self._log_out()])[0],
            }
        return await self._send(message)

    async def _answer_unavailable(self) -> None:
        send, self._send = self._send, _discard
        await _answer_unavailable(self._outage, self._scope, self._receive, send, self._log_out())

    def _log_out(self) -> list[Header]:
        if not self._session.cleared:
            return []
        self._defer_logout()
        return _deleting(self._cookie, self._scope)


def is_outage(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_outage, error.exceptions))
    return isinstance(error, StoreUnavailableError) or bool(error and is_outage(error.__cause__))


async def _answer_unavailable(
    outage: OutageResponse, scope: Scope, receive: Receive, send: Send, cookies: Sequence[Header]
) -> None:
    async def send_with_cookies(message: Message) -> None:
        if cookies and message["type"] in RESPONSE_STARTS:
            message = {**message, "headers": private([*message.get("headers", ()), *cookies])[0]}
        await send(message)

    if scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": 1013})
    else:
        response = await call(outage, Request(scope, receive))
        await response(scope, receive, send_with_cookies)


def _https(scope: Scope) -> bool:
    return came_over_https(scope, request_headers(scope))


def _deleting(cookie: SessionCookie, scope: Scope) -> list[Header]:
    return _telling(Saved(ended=True), cookie, scope)


def _telling(saved: Saved, cookie: SessionCookie, scope: Scope) -> list[Header]:
    return cookie.write(saved, request_headers(scope).get(b"cookie", b""), https=_https(scope))


def _browser(scope: Scope) -> str:
    return request_headers(scope).get(b"user-agent", b"").decode("latin-1")


def _has_inner_session(scope: Scope) -> bool:
    """Whether it was an inner middleware that replaced our session in the scope, and not a handler.

    An older Starlette's session is a plain dict, which only the Mount around it gives away.
    """
    session = scope.get("session")
    mounted = "app_root_path" in scope and "litestar_app" not in scope
    return mounted if type(session) is dict else isinstance(session, Mapping)


def _beside_ours(message: Message, cookie: SessionCookie, scope: Scope) -> Message:
    if not _has_inner_session(scope) or isinstance(scope["session"], Session | Unavailable):
        return message
    header = request_headers(scope).get(b"cookie", b"")
    return message if cookie.belongs_to_inner(header) else cookie.inner.hand_out(message)


def _adopt(session: Session, replacement: object) -> None:
    """Take over a session that the app replaced in the scope, as Litestar does to set or clear one."""
    if isinstance(replacement, Mapping) and replacement:
        dict.clear(session)
        session.update(replacement)
    else:
        session.clear()


async def _discard(message: Message) -> None:
    """Discard a message of a response that a 503 has replaced."""
