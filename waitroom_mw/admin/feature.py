"""The routes under `{url_prefix}/admin`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from starlette.datastructures import Secret

from waitroom_mw.admin import api, dashboard, downloads
from waitroom_mw.admin.access import Access, Role, checked_token
from waitroom_mw.admin.history import History
from waitroom_mw.admin.reading import Reading, downloads_of, forms_of, handle_of
from waitroom_mw.display import typed
from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.feature import SAFE_METHODS, Feature, Host, Mount, Request, Response
from waitroom_mw.room import Line
from waitroom_mw.runtime import options
from waitroom_mw.runtime.tasks import Job

INSIDE_SHOWN = 10
_CHALLENGE = [(b"www-authenticate", b"Bearer")]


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
        self._access = Access(self._tokens, host)
        self._histories = {name: History(room) for name, room in host.rooms.items()}
        self._dashboard = dashboard.Dashboard()

    def mounts(self) -> Mapping[str, Mount]:
        return {"admin": self._serve}

    def jobs(self) -> Sequence[Job]:
        return [history.record for history in self._histories.values()]

    async def _serve(self, path: str, request: Request) -> Response:
        path, changes = path.strip("/"), request.method not in SAFE_METHODS
        scheme, _, bearer = request.headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        by_token, signing_in = scheme.lower() == "bearer", changes and path == "sign-in"
        if request.method == "WEBSOCKET":
            return Response.error(404, "no such call")
        if not changes and (asset := dashboard.STATIC.get(path)):
            return Response.asset(asset, request)
        if (by_token or signing_in) and (seconds := self._access.must_wait(request)):
            return Response.error(
                429, f"too many wrong tokens: wait {seconds} s", [(b"retry-after", b"%d" % seconds)]
            )

        role = (
            self._access.role_of_token(bearer, request) if by_token else self._access.role_of_cookie(request)
        )
        if role is None and not signing_in:
            if request.wants_html and not path:
                return self._page(request, 401, "sign_in.html")
            return Response.error(401, "send Authorization: Bearer and the token", _CHALLENGE)
        if changes and request.cross_origin:
            return Response.error(403, "changes must come from this site")
        if changes and role == "viewer" and not path.startswith("sign-"):
            return Response.error(403, "this token is read-only")
        try:
            return await self._route(path, role, request)
        except ValueError as error:
            return Response.error(422, str(error))
        except StoreUnavailableError as error:
            return Response.error(503, str(error))

    async def _route(self, path: str, role: Role | None, request: Request) -> Response:
        method = request.method.replace("HEAD", "GET")
        match method, path.split("/"):
            case "POST", ["sign-in"]:
                role = self._access.role_of_token(str((await request.fields()).get("token")), request)
                if role is None:
                    return self._page(request, 401, "sign_in.html", wrong=True)
                return Response.redirect(self._base(request), [self._access.cookie(role, request)])
            case "POST", ["sign-out"]:
                return Response.redirect(self._base(request), [self._access.cookie(None, request)])
            case "GET", [""]:
                return await self._show(role, request)
            case "GET", ["metrics"]:
                return await self._metrics()
            case "GET", ["api", "rooms"]:
                return Response.json(
                    {"rooms": [(await self._read(room.line)).as_json() for room in self.rooms]}
                )
            case _, ["api", "rooms", name, *rest]:
                if (line := await self._line(name)) is None:
                    return Response.error(404, f"no room {name!r}: there is {', '.join(self.host.rooms)}")
                call = "/".join(rest)
                if method == "GET" and (download := downloads_of(self.host, line).get(call)):
                    return await downloads.serve(download, call, line, request)
                if (answer := await self._call(line, method, call, request)) is not None:
                    return Response.json(answer)
        return Response.error(404, f"no such call: {method} {path}")

    async def _call(self, line: Line, method: str, path: str, request: Request) -> Mapping[str, Any] | None:
        if method == "GET" and not path:
            return (await self._read(line)).as_json()
        if method == "GET" and (asked := re.fullmatch("visits/([^/]+)/story", path)):
            serving = [feature for feature in self.host.features if feature.serves(line.id.room)]
            return {"story": [sentence for it in serving for sentence in await it.story(line, asked[1])]}
        fields = await request.fields() if method != "GET" else {}
        if method == "POST" and (form := forms_of(self.host, line).get(path)):
            return await form.act(line, fields, request)
        if path == "settings" and request.sends_form:
            fields = {name: typed.parse(it) if isinstance(it, str) else it for name, it in fields.items()}
        return await api.perform(handle_of(self.host, line), method, path, fields)

    async def _line(self, name: str) -> Line | None:
        return self.host.rooms[name].line if name in self.host.rooms else await self.host.line_named(name)

    async def _read(self, line: Line) -> Reading:
        return await Reading.take(self.host, line, self._histories[line.id.room])

    async def _show(self, role: Role | None, request: Request) -> Response:
        rooms, outage = [], None
        chosen = await self._line(name) if (name := request.query("room")) else None
        for line in [chosen] if chosen else [room.line for room in self.rooms]:
            try:
                reading = await self._read(line)
                inside = await handle_of(self.host, line).inside(INSIDE_SHOWN) if role == "operator" else []
            except StoreUnavailableError as error:
                outage = str(error)
            else:
                history = self._histories.get(line.name)
                charts = dashboard.charts(history.samples, reading) if history else []
                rooms.append(
                    (reading, charts, forms_of(self.host, line), downloads_of(self.host, line), inside)
                )
        store = "Redis" if self.host.backend.redis else "Embedded store"
        values = {"rooms": rooms, "outage": outage, "store": store, "steers": role == "operator"}
        return self._page(request, 503 if outage else 200, "dashboard.html", **values)

    async def _metrics(self) -> Response:
        try:
            from waitroom_mw.admin.metrics import CONTENT_TYPE, Metrics
        except ModuleNotFoundError as error:
            return Response.error(501, f"{error}: install waitroom-mw[metrics]")
        try:
            rooms = [
                (await room.status(), await room.line.storage.measure_traffic().counts())
                for room in self.rooms
            ]
        except StoreUnavailableError:
            rooms = []
        headers = [(b"content-type", CONTENT_TYPE), (b"cache-control", b"no-store")]
        return Response(200, Metrics(rooms, store_up=bool(rooms)).text(), headers)

    def _page(self, request: Request, status: int, name: str, **values: object) -> Response:
        body = self._dashboard.render(name, base=self._base(request), **values)
        return Response(status, body, [*dashboard.HEADERS, *_CHALLENGE * (status == 401)])

    def _base(self, request: Request) -> str:
        return request.url(f"{self.host.url_prefix}/admin/")
