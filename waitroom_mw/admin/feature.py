"""The routes under `{url_prefix}/admin`."""

from collections.abc import Mapping, Sequence
from typing import Any

from starlette.datastructures import Secret
from starlette.types import Send

from waitroom_mw.admin import api, dashboard
from waitroom_mw.admin.access import Access, Role, checked_token
from waitroom_mw.admin.history import History
from waitroom_mw.admin.reading import Reading, forms_of
from waitroom_mw.display import typed
from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.feature import Feature, Host, Route
from waitroom_mw.room import Room
from waitroom_mw.runtime import options
from waitroom_mw.runtime.tasks import Job
from waitroom_mw.web.answers import JSON, NO_STORE, redirect, respond, respond_asset, respond_error
from waitroom_mw.web.endpoints import not_found
from waitroom_mw.web.request import SAFE_METHODS, Request
from waitroom_mw.web.telling import to_json

_CHALLENGE = (b"www-authenticate", b"Bearer")


class Admin(Feature):
    """`token` may change things, and `read_token` only look. docs/control-room.md has the rest."""

    def __init__(self, *, token: str | Secret | None = None, read_token: str | Secret | None = None) -> None:
        super().__init__()
        token = options.environment("WAITROOM_ADMIN_TOKEN") if token is None else token
        self._tokens: dict[Role, str] = {"operator": checked_token("token", token)}
        read_token = options.environment("WAITROOM_READ_TOKEN") if read_token is None else read_token
        if read_token is not None:
            self._tokens["viewer"] = checked_token("read_token", read_token)
            if self._tokens["viewer"] == self._tokens["operator"]:
                raise ConfigError("read_token is the same as token: give it one of its own")

    def install(self, host: Host) -> None:
        super().install(host)
        self._access = Access(self._tokens, host.site, host.backend.clock)
        self._histories = {name: History(room) for name, room in host.rooms.items()}
        self._dashboard = dashboard.Dashboard()

    def routes(self) -> Mapping[str, Route]:
        return {"admin": self._serve}

    def jobs(self) -> Sequence[Job]:
        return [history.record for history in self._histories.values()]

    async def _serve(self, path: str, request: Request, send: Send) -> None:
        path, changes = path.strip("/"), request.method not in SAFE_METHODS
        scheme, _, bearer = request.headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        by_token, signing_in = scheme.lower() == "bearer", changes and path == "sign-in"
        if request.method == "WEBSOCKET":
            return await not_found(request, send)
        if not changes and (asset := dashboard.STATIC.get(path)):
            return await respond_asset(asset, request, send)
        if (by_token or signing_in) and (seconds := self._access.must_wait(request)):
            retry = (b"retry-after", b"%d" % seconds)
            return await respond_error(request, send, 429, f"too many wrong tokens: wait {seconds} s", retry)

        role = (
            self._access.role_of_token(bearer, request) if by_token else self._access.role_of_cookie(request)
        )
        if role is None and not signing_in:
            if request.wants_html and not path:
                return await self._page(request, send, 401, "sign_in.html")
            return await respond_error(
                request, send, 401, "send Authorization: Bearer and the token", _CHALLENGE
            )
        if changes and request.cross_origin:
            return await respond_error(request, send, 403, "changes must come from this site")
        if changes and role == "viewer" and not path.startswith("sign-"):
            return await respond_error(request, send, 403, "this token is read-only")
        try:
            await self._route(path, role, request, send)
        except ValueError as error:
            await respond_error(request, send, 422, str(error))
        except StoreUnavailableError as error:
            await respond_error(request, send, 503, str(error))

    async def _route(self, path: str, role: Role | None, request: Request, send: Send) -> None:
        method = request.method.replace("HEAD", "GET")
        answer: Mapping[str, Any] | None = None
        match method, path.split("/"):
            case "POST", ["sign-in"]:
                role = self._access.role_of_token(str((await request.fields()).get("token")), request)
                if role is None:
                    return await self._page(request, send, 401, "sign_in.html", wrong=True)
                return await redirect(
                    request, send, self._base(request), [self._access.cookie(role, request)]
                )
            case "POST", ["sign-out"]:
                return await redirect(
                    request, send, self._base(request), [self._access.cookie(None, request)]
                )
            case "GET", [""]:
                return await self._show(role, request, send)
            case "GET", ["metrics"]:
                return await self._metrics(request, send)
            case "GET", ["api", "rooms"]:
                answer = {"rooms": [(await self._read(room)).as_json() for room in self.rooms]}
            case _, ["api", "rooms", name, *rest]:
                if (room := await self._room(name)) is None:
                    known = ", ".join(self.host.rooms)
                    return await respond_error(request, send, 404, f"no room {name!r}: there is {known}")
                answer = await self._call(room, method, "/".join(rest), request)
        if answer is None:
            return await respond_error(request, send, 404, f"no such call: {method} {path}")
        return await respond(request, send, 200, to_json(answer).encode(), [JSON, NO_STORE])

    async def _call(self, room: Room, method: str, path: str, request: Request) -> Mapping[str, Any] | None:
        if method == "GET" and not path:
            return (await self._read(room)).as_json()
        fields = await request.fields() if method != "GET" else {}
        if method == "POST" and (form := forms_of(self.host, room).get(path)):
            return await form.act(room, fields, request)
        if path == "settings" and request.sends_form:
            fields = {name: typed.parse(it) if isinstance(it, str) else it for name, it in fields.items()}
        return await api.perform(room, method, path, fields)

    async def _room(self, name: str) -> Room | None:
        door = None if name in self.host.rooms else await self.host.doors.named(name)
        return door.room if door else self.host.rooms.get(name)

    async def _read(self, room: Room) -> Reading:
        return await Reading.take(self.host, room, self._histories[room.family])

    async def _show(self, role: Role | None, request: Request, send: Send) -> None:
        rooms, outage = [], None
        chosen = await self._room(request.query("room") or "")
        for room in [chosen] if chosen else self.rooms:
            try:
                reading = await self._read(room)
            except StoreUnavailableError as error:
                outage = str(error)
            else:
                history = self._histories.get(room.name)
                charts = dashboard.charts(history.samples, reading) if history else []
                rooms.append((reading, charts, forms_of(self.host, room)))
        store = "Redis" if self.host.backend.redis else "Embedded store"
        values = {"rooms": rooms, "outage": outage, "store": store, "steers": role == "operator"}
        await self._page(request, send, 503 if outage else 200, "dashboard.html", **values)

    async def _metrics(self, request: Request, send: Send) -> None:
        try:
            from waitroom_mw.admin.metrics import CONTENT_TYPE, Metrics
        except ModuleNotFoundError as error:
            return await respond_error(request, send, 501, f"{error}: install waitroom-mw[metrics]")
        try:
            rooms = [(await room.status(), await room.measure_traffic().counts()) for room in self.rooms]
        except StoreUnavailableError:
            rooms = []
        text = Metrics(rooms, store_up=bool(rooms)).text()
        return await respond(request, send, 200, text, [(b"content-type", CONTENT_TYPE), NO_STORE])

    async def _page(self, request: Request, send: Send, status: int, name: str, **values: object) -> None:
        body = self._dashboard.render(name, base=self._base(request), **values)
        await respond(request, send, status, body, [*dashboard.HEADERS, *[_CHALLENGE] * (status == 401)])

    def _base(self, request: Request) -> str:
        return request.url(f"{self.host.site.url_prefix}/admin/")
