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
from waitroom_mw.room.desk import confirming, outcomes
from waitroom_mw.room.status import live_settings
from waitroom_mw.runtime import options
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.runtime.tasks import Job

INSIDE_SHOWN = 10
LINES_SHOWN = 20
_CHALLENGE = [(b"www-authenticate", b"Bearer")]
_FOREIGN = "changes must come from this site"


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
        return [self._access.restore_sign_outs, *(history.record for history in self._histories.values())]

    async def _serve(self, path: str, request: Request) -> Response:
        path, changes = path.strip("/"), request.method not in SAFE_METHODS
        if request.method == "WEBSOCKET":
            return Response.error(404, "no such call")
        if not changes and (asset := dashboard.STATIC.get(path)):
            return Response.asset(asset, request)
        try:
            if path in ("sign-in", "sign-out"):
                return await self._sign(path, request)
            return await self._authorize(path, request)
        except ValueError as error:
            return self._refuse(request, 422, typed.complaint(error) if request.sends_form else str(error))
        except StoreUnavailableError as error:
            if not path:
                return self._dashboard_page(request, None, [], str(error))
            return self._refuse(request, 503, str(error))

    async def _authorize(self, path: str, request: Request) -> Response:
        changes = request.method not in SAFE_METHODS
        scheme, _, bearer = request.headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        if scheme.lower() != "bearer":
            role = await self._access.role_of_cookie(request)
        else:
            role = self._access.role_of_token(bearer)
            if role is None and (seconds := self._access.note_wrong(bearer, request)):
                return self._refuse(request, 429, "one of too many wrong tokens", _retry_after(seconds))
        if role is None:
            if request.wants_html:
                return self._page(request, 401, "sign_in.html")
            return Response.error(401, "send Authorization: Bearer and the token", _CHALLENGE)
        if changes and request.cross_origin:
            return self._refuse(request, 403, _FOREIGN)
        if changes and role == "viewer":
            return self._refuse(request, 403, "this token is read-only")
        return await self._route(path, role, request)

    async def _sign(self, path: str, request: Request) -> Response:
        """Sign in or out. A GET of either address leads to the dashboard, which asks for a token."""
        if request.method != "POST":
            return Response.redirect(self._base(request))
        if request.cross_origin:
            return self._refuse(request, 403, _FOREIGN)
        return await (self._sign_in if path == "sign-in" else self._sign_out)(request)

    async def _sign_in(self, request: Request) -> Response:
        token = str((await request.fields()).get("token"))
        if role := self._access.role_of_token(token):
            return Response.redirect(self._base(request), [self._access.cookie(role, request)])
        if seconds := self._access.note_wrong(token, request):
            text = "That is not the token. Many wrong ones have come from this address."
            return self._page(request, 429, "sign_in.html", _retry_after(seconds), problem=text)
        return self._page(request, 401, "sign_in.html", problem="That is not the token.")

    async def _sign_out(self, request: Request) -> Response:
        headers = [self._access.cookie(None, request)]
        try:
            await self._access.sign_out(request)
        except StoreUnavailableError:
            text = "You are signed out. Redis is out of reach, so other workers hear of it when it is back."
            return self._page(request, 200, "sign_in.html", headers, problem=text)
        return Response.redirect(self._base(request), headers)

    async def _route(self, path: str, role: Role, request: Request) -> Response:
        method = request.method.replace("HEAD", "GET")
        match method, path.split("/"):
            case "GET", [""]:
                return await self._show(role, request)
            case "GET", ["metrics"]:
                return await self._metrics(request)
            case "GET", ["preview", *rest]:
                return self.host.preview("/".join(rest), request, f"{self._base(request)}preview/")
            case "GET", ["api", "rooms"]:
                return Response.json(
                    {"rooms": [(await self._read(room.line)).as_json() for room in self.rooms]}
                )
            case "GET", ["api", "visits", id]:
                return Response.json(await api.find_visit(self.rooms, id))
            case _, ["api", "rooms", name, *rest]:
                if (line := await self._line(name)) is None:
                    return self._no_room(request, name)
                call = "/".join(rest)
                if method == "GET" and (download := downloads_of(self.host, line).get(call)):
                    return await downloads.serve(download, call, line, request)
                if (answer := await self._call(line, method, call, request)) is not None:
                    return Response.json(answer)
        return self._refuse(request, 404, f"no such call: {method} {path}")

    async def _call(self, line: Line, method: str, path: str, request: Request) -> Mapping[str, Any] | None:
        if method == "GET" and not path:
            return (await self._read(line)).as_json() | {"reverts_to": outcomes.reverts_to(line)}
        if method == "GET" and (asked := re.fullmatch("visits/([^/]+)/story", path)):
            serving = [feature for feature in self.host.features if feature.serves(line.id.room)]
            return {"story": [sentence for it in serving for sentence in await it.story(line, asked[1])]}
        fields = await request.fields() if method != "GET" else {}
        if path == "stock" and (given := request.headers.get(b"idempotency-key")):
            fields["key"] = given.decode("latin-1").strip('" ')
        if method == "POST" and (form := forms_of(self.host, line).get(path)):
            if form.per_line and line.has_keys and (key := str(fields.pop("line", None) or "").strip()):
                if (chosen := await self._line(f"{line.name}.{key.removeprefix(line.name + '.')}")) is None:
                    raise options.bad("line", key[:80], f"{line.name!r} has no such line")
                line = chosen
            return await form.act(line, fields, request)
        if path == "settings" and request.sends_form:
            fields = {
                name: typed.parse(it, name) if isinstance(it, str) else it for name, it in fields.items()
            }
        if request.query("ask"):
            names = live_settings(line.settings)
            seen = {name: it for name in names if (it := request.query(f"seen.{name}")) is not None}
            if question := await confirming.question(line, method, path, fields, seen):
                return {"question": question}
        return await api.perform(handle_of(self.host, line), method, path, fields)

    async def _line(self, name: str) -> Line | None:
        room, _, key = name.partition(".")
        if room in self.host.rooms and (name == room or key in self.host.rooms[room].lines.named):
            return self.host.rooms[room].lines.get(key)
        return await self.host.line_named(name)

    async def _read(self, line: Line) -> Reading:
        return await Reading.take(self.host, line, self._histories[line.id.room])

    async def _show(self, role: Role, request: Request) -> Response:
        rooms, outage = [], None
        chosen = await self._line(name) if (name := request.query("room")) else None
        if name and not chosen:
            return self._no_room(request, name)
        for line in [chosen] if chosen else [room.line for room in self.rooms]:
            try:
                rooms.append(await self._section(line, role))
            except StoreUnavailableError as error:
                outage = str(error)
        return self._dashboard_page(request, role, rooms, outage)

    async def _section(self, line: Line, role: Role) -> dashboard.Section:
        await line.catch_up()
        reading = await self._read(line)
        has_list = role == "operator" and not line.by_request
        inside = await handle_of(self.host, line).inside(INSIDE_SHOWN) if has_list else []
        all_lines = self.host.rooms[line.id.room].lines
        lines = await all_lines.notable(reading.status.lines, LINES_SHOWN) if line.has_keys else []
        history = self._histories.get(line.name)
        charts = dashboard.charts(history.samples, reading) if history else []
        forms, files = forms_of(self.host, line), downloads_of(self.host, line)
        return dashboard.Section(reading, line, lines, charts, forms, files, inside)

    async def _metrics(self, request: Request) -> Response:
        try:
            from waitroom_mw.admin.metrics import CONTENT_TYPE, Metrics
        except ModuleNotFoundError as error:
            return self._refuse(request, 501, f"{error}: install waitroom-mw[metrics]")
        try:
            measured = [(room, room.line.measure_traffic()) for room in self.rooms]
            rooms = [
                (await room.status(), await it.counts(), await it.in_flight.read()) for room, it in measured
            ]
        except StoreUnavailableError:
            rooms = []
        headers = [(b"content-type", CONTENT_TYPE), (b"cache-control", b"no-store")]
        return Response(200, Metrics(rooms, store_up=bool(rooms)).text(), headers)

    def _dashboard_page(
        self, request: Request, role: Role | None, rooms: Sequence[dashboard.Section], outage: str | None
    ) -> Response:
        store = "Redis" if self.host.backend.redis else "Embedded store"
        status = 503 if outage else 200
        return self._page(
            request, status, "dashboard.html", rooms=rooms, outage=outage, store=store, role=role
        )

    def _no_room(self, request: Request, name: str) -> Response:
        return self._refuse(request, 404, f"no room {name!r}: there is {', '.join(self.host.rooms)}")

    def _refuse(self, request: Request, status: int, why: str, headers: Sequence[Header] = ()) -> Response:
        """A page for a person, and JSON for a program."""
        if request.wants_html:
            return self._page(request, status, "notice.html", headers, text=f"That did not work: {why}.")
        return Response.error(status, why, headers)

    def _page(
        self, request: Request, status: int, name: str, headers: Sequence[Header] = (), **values: object
    ) -> Response:
        body = self._dashboard.render(name, base=self._base(request), languages=self.host.languages, **values)
        return Response(status, body, [*dashboard.HEADERS, *headers, *_CHALLENGE * (status == 401)])

    def _base(self, request: Request) -> str:
        return request.url(f"{self.host.url_prefix}/admin/")


def _retry_after(seconds: int) -> list[Header]:
    return [(b"retry-after", b"%d" % seconds)]
