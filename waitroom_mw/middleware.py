"""The ASGI middleware: it puts the parts together, and decides who passes."""

import asyncio
import functools
import inspect
import logging
from collections.abc import Sequence
from secrets import token_urlsafe
from typing import Unpack

from starlette.types import ASGIApp, Receive, Scope, Send

from waitroom_mw.errors import ConfigError
from waitroom_mw.feature import TICK, Feature, Host
from waitroom_mw.queue.document import Document
from waitroom_mw.queue.outage import OnOutage
from waitroom_mw.queue.protocol import End, Intent, Pass, Reason, Wait
from waitroom_mw.room import Room, RoomOptions
from waitroom_mw.room.syncing import keep_in_sync, stand_in_while_blocked
from waitroom_mw.runtime import lifespan, options
from waitroom_mw.runtime.backend import DEFAULT_TIMEOUT, Backend
from waitroom_mw.runtime.clock import Clock
from waitroom_mw.runtime.cookies import CookieOptions
from waitroom_mw.runtime.one_process import require_one_process
from waitroom_mw.runtime.redis_urls import ClientFactory
from waitroom_mw.runtime.signing import SecretOption, given_secrets
from waitroom_mw.runtime.tasks import Background, every
from waitroom_mw.web.door import Door
from waitroom_mw.web.doors import Doors
from waitroom_mw.web.endpoints import not_found, serve_endpoint
from waitroom_mw.web.paths import Guarded, Own, Paths
from waitroom_mw.web.receipts import may_be_repeat
from waitroom_mw.web.request import Request
from waitroom_mw.web.site import Site
from waitroom_mw.web.standing import KNOWN, Arrival, Standing

logger = logging.getLogger("waitroom_mw")


class WaitingRoomMiddleware:
    """A waiting room in front of any ASGI app. docs/configuration.md describes every option.

    Give it `rooms`, or the options of a single room, which is then called "default".
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        rooms: Sequence[Room] | None = None,
        store: str | ClientFactory | None = None,
        store_timeout: options.Duration = DEFAULT_TIMEOUT,
        secret: SecretOption | None = None,
        enabled: bool | None = None,
        namespace: str = "waitroom",
        url_prefix: str = "/_waitroom",
        wait_status: int = 429,
        cookie: CookieOptions | None = None,
        allow_origins: Sequence[str] = (),
        inject_script: bool = True,
        on_outage: OnOutage = "auto",
        features: Sequence[Feature] = (),
        clock: Clock | None = None,
        **room_options: Unpack[RoomOptions],
    ) -> None:
        self.app = app
        self.error: ConfigError | None = None
        try:
            self.enabled = _enabled(enabled)
            self.backend = Backend.open(
                store, namespace, clock, embedded=not self.enabled, timeout=store_timeout
            )
            site = Site(
                secrets=_secrets(secret, self.backend),
                namespace=namespace,
                url_prefix=url_prefix,
                wait_status=wait_status,
                cookie=cookie,
                allow_origins=allow_origins,
                inject_script=inject_script,
            )
            options.one_of("on_outage", on_outage, ("auto", "admit", "wait"))
            given, self.features = _rooms(rooms, room_options), _features(features)
            self.rooms = {
                room.name: room.attach(self.backend, on_outage, _start_of(room, self.features))
                for room in given
            }
            self.doors = Doors(
                app, site, self.rooms, lambda room: [it for it in self.features if it.serves(room)]
            )
            self._paths = Paths(list(self.rooms.values()), site.url_prefix)
            host = Host(self.rooms, self._paths, self.doors, site, self.backend, self.features)
            for feature in self.features:
                feature.install(host)
            for room in self.rooms.values():
                if not room.key:
                    self.doors.of(room)
            self._routes = {name: route for it in self.features for name, route in it.routes().items()}
            self._check_logos()
        except ConfigError as error:
            if not lifespan.built_by_add_middleware():
                raise
            self.error, self.enabled = error, False
            return
        self._root = _inner_root(app)
        attached, clock = list(self.rooms.values()), self.backend.clock
        self._ticks = [room.traffic.flush for room in attached if room.traffic]
        self._ticks += [room.lines.tidy for room in attached if room.lines]
        self._ticks += [job for feature in self.features for job in feature.jobs()]
        loops = (keep_in_sync, stand_in_while_blocked) if self.backend.redis else (keep_in_sync,)
        self._background = Background(
            *(functools.partial(loop, attached, clock) for loop in loops),
            *(functools.partial(every, TICK, tick) for tick in self._ticks),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self.enabled:
            if self.error:
                await lifespan.refuse(self.error, scope, receive, send)
            return await self.app(scope, receive, send)
        if scope["type"] == "lifespan":
            return await lifespan.serve_lifespan(
                self.app, scope, receive, send, start=self._start_up, stop=self._stop
            )
        if not self._background.running:
            self._start()

        root = self._root or scope.get("root_path", "")
        route = self._paths.route(scope["path"], root)
        if route is None:
            return await self.app(scope, receive, send)
        request = Request(scope, receive, root)
        door = self.doors.fixed.get(route.room)
        if isinstance(route, Own):
            if door is None and route.room in self._routes:
                return await self._routes[route.room](route.endpoint, request, send)
            door = door or await self.doors.named(route.room)
            return await serve_endpoint(door, route.endpoint, request, send)
        if request.method == "OPTIONS":
            return await self.app(scope, receive, send)
        if door is None:
            door, route = await self.doors.for_path(route)
            if door is None:
                return await (self.app(scope, receive, send) if route is None else not_found(request, send))
        assert route
        if route.completes_too:
            request.other_visits = await self.doors.completed_by(route.completes_too, request)
        if route.gated and not door.bypass and (ticket := door.gate.holder(request)):
            return await door.admitted.serve(request, Standing(KNOWN, ticket), route.completes, send)
        return await self._decide(door, route, request, send)

    async def _decide(self, door: Door, route: Guarded, request: Request, send: Send) -> None:
        gate, serve = door.gate, door.admitted.serve
        if not route.gated:
            return await serve(request, Standing(None, gate.tickets.read(request)[0]), route.completes, send)
        if door.bypass and await door.bypass.about(request):
            return await serve(request, Standing(None), False, send)

        speculative = request.speculative
        standing = await gate.check(request, Intent.LOOK if speculative else Intent.ACT)
        if isinstance(standing.answer, Pass):
            await gate.end_hold_on_return(request, standing)
        if isinstance(standing.answer, Pass) or await gate.receipts.allow(request, standing, route.completes):
            return await serve(request, standing, route.completes, send)
        if standing.live or speculative or request.method == "WEBSOCKET" or may_be_repeat(request, standing):
            return await door.answers.refuse(request, standing, send)

        referer = [] if request.cookies_withheld else gate.referers.remember(request)
        navigates = request.method == "GET" and request.wants_html
        if standing.ticket is None and navigates and gate.may_have_ticket(request):
            return await door.answers.ask_again(request, send, referer)

        standing = await gate.join(Arrival(request, standing, gate.room.new_visit_id()))
        without_cookie = standing.live and not standing.cookies and not gate.trusts_origin(request)
        standing.cookies = [*standing.cookies, *referer]
        if isinstance(standing.answer, Pass):
            serve = door.admitted.serve_once if without_cookie else serve
            return await serve(request, standing, route.completes, send)
        if without_cookie and isinstance(standing.answer, Wait) and standing.ticket:
            await gate.line.send(End(standing.ticket.id, Reason.LEFT))
            door.answers.warn_of_cross_site_post(request)
            standing = Standing(None)
        return await door.answers.refuse(request, standing, send)

    async def tick(self) -> None:
        """Do one round of the background work now. For tests."""
        for job in (*(room.sync for room in self.rooms.values()), *self._ticks):
            await job()

    def _start(self) -> None:
        if not self.backend.redis:
            require_one_process(self.backend.namespace)
        self._background.start()

    async def _start_up(self) -> None:
        self._start()
        await self.backend.connect()
        await asyncio.gather(*(room.line.flush() for room in self.rooms.values()))

    async def _stop(self) -> None:
        await self._background.stop()
        for room in self.rooms.values():
            await room.flush()
        await self.backend.close()

    def _check_logos(self) -> None:
        for page in self.doors.pages.values():
            if self._paths.gating(page.logo):
                fix = "those who wait cannot load it, so add its path to exclude"
                raise options.bad("logo", page.logo, fix)


def _enabled(given: bool | None) -> bool:
    enabled = (
        options.environment_flag("WAITROOM_ENABLED", True)
        if given is None
        else options.flag("enabled", given)
    )
    if not enabled:
        logger.warning(
            "The waiting room is disabled, by enabled=False or WAITROOM_ENABLED: every request passes"
        )
    return enabled


def _secrets(given: SecretOption | None, backend: Backend) -> tuple[str, ...]:
    if secrets := given_secrets(given):
        return secrets
    if backend.redis:
        raise ConfigError(
            "secret=None: with Redis, all workers must sign tickets alike. Set secret= or WAITROOM_SECRET "
            "to the output of: waitroom secret"
        )
    return (token_urlsafe(),)


def _rooms(rooms: Sequence[Room] | None, room_options: RoomOptions) -> Sequence[Room]:
    if "name" in room_options:
        raise ConfigError("unknown option 'name': to name a room, use rooms=[Room(\"checkout\", ...)]")
    own = inspect.signature(WaitingRoomMiddleware).parameters.keys() - {"app", "room_options"}
    options.only(room_options, RoomOptions.__optional_keys__ | own)
    if rooms is None:
        return [Room("default", **room_options)]
    if room_options:
        name, value = next(iter(room_options.items()))
        raise options.bad(name, value, "with rooms=[...], give this option to the Room")
    if not isinstance(rooms, Sequence) or not rooms or not all(isinstance(room, Room) for room in rooms):
        raise options.bad("rooms", rooms, "use a list of one Room or more")
    if len({room.name for room in rooms}) < len(rooms):
        raise options.bad("rooms", rooms, "give each room a name of its own")
    return rooms


def _features(features: Sequence[Feature] | None) -> list[Feature]:
    if not isinstance(features, Sequence | None) or not all(isinstance(it, Feature) for it in features or ()):
        raise options.bad("features", features, "use a list such as [Admin(token=...)]")
    return list(features or ())


def _start_of(room: Room, features: Sequence[Feature]) -> Document:
    document = Document(room.code)
    for feature in features:
        if feature.serves(room):
            document = feature.prepare(room, document)
    return document


def _inner_root(app: object) -> str:
    """FastAPI(root_path=...) sets the root inside its own call, where a wrapper would not see it."""
    for _ in range(32):
        if hasattr(app, "openapi_url"):  # Quart has a root_path too, but that is a folder
            return str(getattr(app, "root_path", ""))
        app = getattr(app, "app", None)
    return ""
