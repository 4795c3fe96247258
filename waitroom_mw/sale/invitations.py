"""Links that put a visitor at the front of the line, or that are the only way into it."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

from starlette.types import Send

from waitroom_mw.display import typed
from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.feature import Form, Host, Panel
from waitroom_mw.queue.protocol import Intent, Pass
from waitroom_mw.room import Room
from waitroom_mw.runtime import options
from waitroom_mw.runtime.options import Duration
from waitroom_mw.runtime.signing import digest, new_id
from waitroom_mw.sale import links, ranks
from waitroom_mw.sale.base import SaleFeature, Stage, refuse
from waitroom_mw.sale.early_guests import EarlyGuests
from waitroom_mw.sale.locking import locked
from waitroom_mw.sale.login import whole_url
from waitroom_mw.web.answers import redirect, respond_error, respond_json, respond_notice
from waitroom_mw.web.gate import POLL, Gate
from waitroom_mw.web.hooks import Endpoint, Proceed
from waitroom_mw.web.page import Notice
from waitroom_mw.web.paths import Guarded
from waitroom_mw.web.request import Request
from waitroom_mw.web.standing import Arrival, Refusal, Standing
from waitroom_mw.web.tickets import Token
from waitroom_mw.web.trip import Trip

DOUBLE_CLICK = 10


class Invitations(SaleFeature):
    """The invited stand before everyone else, and still wait for a slot. With `required`, only they join."""

    stage = Stage.INVITATION

    def __init__(self, *, required: bool = False, rooms: Sequence[str] | None = None) -> None:
        super().__init__(rooms=rooms)
        self._required = options.flag("required", required)

    def install(self, host: Host) -> None:
        super().install(host)
        self._early = {room.name: EarlyGuests(room) for room in self.rooms}

    def link(
        self,
        url: str,
        *,
        room: str | None = None,
        uses: int = 1,
        expires_in: Duration = links.WEEK,
        root_path: str = "",
    ) -> str:
        """A link that joins `room`, and then leads to `url`. Where there is one room, it needs no name."""
        if not hasattr(self, "host"):
            raise ConfigError("Invitations has no middleware yet: start the app, or use invitation_link()")
        names = [it.name for it in self.rooms]
        if not room and len(names) > 1:
            raise options.bad("room", room, f"name the one that the link joins: {', '.join(names)}")
        room = room or names[0]
        family, _, key = room.partition(".")
        options.only([family], names, "room")
        if bool(key) != bool(self.host.rooms[family].key):
            raise options.bad(
                "room", room, f"use {family!r}" if key else f"name one line, as in '{family}.7'"
            )
        site = self.host.site
        return links.invitation_link(
            url,
            room=room,
            uses=uses,
            expires_in=expires_in,
            secret=site.secrets,
            namespace=site.namespace,
            url_prefix=root_path.rstrip("/") + site.url_prefix,
            now=self.host.backend.clock.time(),
        )

    def endpoints(self) -> Mapping[str, Endpoint]:
        return {"invite": self._serve}

    def forms(self) -> Mapping[str, Form]:
        return {
            "invitations": Form(
                "Make an invitation", self._mint, {"url": "", "uses": "1", "expires_in": "7d"}
            )
        }

    async def panel(self, room: Room) -> Panel:
        facts: dict[str, str | int] = {"They are": "required" if self._required else "for priority"}
        return Panel("Invitations", facts | await self.counts(room, "Used"))

    async def join(self, gate: Gate, arrival: Arrival, proceed: Proceed) -> Standing:
        if self._required and not arrival.rank:
            return refuse(gate, arrival, "closed", "invitation_required", 60)
        standing = await proceed()
        if standing.ticket:
            await self._early[gate.room.family].note(gate.room, standing.ticket, arrival.replaces)
        return standing

    async def vouches(self, gate: Gate, ticket: Token) -> bool:
        return ranks.is_invited(ticket.rank) and await self._early[gate.room.family].includes(
            gate.room, ticket
        )

    async def _mint(self, room: Room, fields: Mapping[str, Any], request: Request) -> Mapping[str, Any]:
        options.only(fields, ["url", "uses", "expires_in"], "field")
        given: dict[str, Any] = {name: typed.parse(str(it)) for name, it in fields.items() if name != "url"}
        url = str(fields.get("url") or "").strip()
        if room.key and room.name == room.family:
            room = await self._line_of(url, room, request)
        url = url or self.host.doors.of(room).gate.entrance(request)
        if url.startswith("/"):  # on the host that the operator came to
            url = whole_url(url, request)
        return {"link": self.link(url, room=room.name, root_path=request.root, **given)}

    async def _line_of(self, url: str, room: Room, request: Request) -> Room:
        """The line of a room with `key` that guards `url`."""
        route = self.host.paths.route(unquote(urlsplit(url).path), request.root)
        door = (await self.host.doors.for_path(route))[0] if url and isinstance(route, Guarded) else None
        if door is None or door.room.family != room.name:
            fix = (
                f"{room.name!r} has a line for each key, and an invitation joins one. Give the address of a "
                f"page in that line, such as {room.paths[0].text} with its key filled in"
            )
            raise options.bad("url", url, fix)
        return door.room

    async def _serve(self, gate: Gate, request: Request, send: Send) -> None:
        invitation = links.read(gate.site.secrets, gate.site.namespace, gate.name, request.query("token"))
        if invitation is None:
            return await self._offer_the_line(
                gate, request, send, 400, "invitation_invalid", gate.entrance(request)
            )
        if request.method == "POST" and gate.is_foreign(request):
            return await respond_error(request, send, 403, "this origin is not in allow_origins")
        await gate.line.refresh()
        try:
            if invitation.expires_at <= gate.line.view.seconds():
                await self._serve_void(gate, request, send, invitation, "invitation_expired")
            elif request.method != "POST":
                await self._show(gate, request, send, invitation)
            elif standing := await self._accept(gate, request, invitation):
                await self._lead_on(gate, request, send, standing, invitation.next)
            else:
                await self._serve_void(gate, request, send, invitation, "invitation_spent")
        except StoreUnavailableError:
            await _turn_down(gate, request, send, 503, "invitation_later")

    async def _show(self, gate: Gate, request: Request, send: Send, invitation: links.Invitation) -> None:
        """A GET only shows a button, so that a preview of the link spends nothing."""
        if int(await gate.room.table("invitations").get(invitation.id) or 0) >= invitation.uses:
            return await self._serve_void(gate, request, send, invitation, "invitation_spent")
        text, action = gate.page.text(request), f"{_own_link(gate, request)}&click={new_id()}"
        notice = Notice(text["invitation_heading"], text["invitation"], text["invitation_accept"], action)
        return await respond_notice(gate, request, send, 200, notice)

    async def _serve_void(
        self, gate: Gate, request: Request, send: Send, invitation: links.Invitation, why: str
    ) -> None:
        """A link that is used up or expired still takes a guest back to the place that they have."""
        standing = await gate.check(request, Intent.LOOK if request.speculative else POLL)
        if _is_guest(standing):
            return await self._lead_on(gate, request, send, standing, invitation.next)
        return await self._offer_the_line(gate, request, send, 410, why, invitation.next)

    async def _offer_the_line(
        self, gate: Gate, request: Request, send: Send, status: int, why: str, page: str
    ) -> None:
        action = "" if self._required else gate.url(request, f"join?{Trip(page).query()}")
        await _turn_down(gate, request, send, status, why, action)

    async def _lead_on(self, gate: Gate, request: Request, send: Send, standing: Standing, page: str) -> None:
        if not request.wants_html:
            return await self.host.doors.of(gate.room).answers.json(request, standing, send)
        if not standing.live:  # the wait page would go on to join without the invitation
            return await respond_notice(gate, request, send, 409, _not_now(gate.page.text(request), standing))
        url = page if isinstance(standing.answer, Pass) else gate.url(request, f"wait?{Trip(page).query()}")
        return await redirect(request, send, url, standing.cookies)

    async def _accept(self, gate: Gate, request: Request, invitation: links.Invitation) -> Standing | None:
        """None if its uses are spent. One is spent only where it gains the visitor something."""
        earlier = await gate.check(request, POLL)
        if isinstance(earlier.answer, Pass) or _is_guest(earlier):
            return earlier
        own = earlier.ticket if earlier.live else None
        # A browser drops the answer to the first of two clicks, and the ticket with it. So the second is
        # known by the ticket that both came with, or by the page that both came from.
        browser = earlier.ticket.id if earlier.ticket else request.query("click") or new_id()
        rank, click = ranks.invited(gate.line.view.time()), digest(f"{invitation.id}:{browser}")
        arrival = Arrival(request, earlier, gate.room.new_visit_id(), rank, own and own._replace(rank=rank))
        arrival.page = _own_link(gate, request)
        async with locked(gate.room.table("invitations"), click) as mine:
            if not mine:
                raise StoreUnavailableError("an earlier click is still being answered")
            return await self._spend(gate, arrival, invitation, click)

    async def _spend(
        self, gate: Gate, arrival: Arrival, invitation: links.Invitation, click: str
    ) -> Standing | None:
        table = gate.room.table("invitations")
        if first := await table.get(click):
            return await gate.join(Arrival(arrival.request, arrival.earlier, first, arrival.rank))

        lasts = invitation.expires_at - gate.line.view.seconds() + 60
        if await table.add(invitation.id, 1, lasts, invitation.uses) > invitation.uses:
            return None
        await table.put(click, arrival.id, DOUBLE_CLICK)
        standing = await gate.join(arrival)
        if standing.live:
            self.count(gate, "Used")
        else:
            await table.delete(click)
            await table.add(invitation.id, -1, lasts)
        return standing


def _is_guest(standing: Standing) -> bool:
    return bool(standing.live and standing.ticket and ranks.is_invited(standing.ticket.rank))


def _own_link(gate: Gate, request: Request) -> str:
    return gate.url(request, f"invite?{urlencode({'token': request.query('token')})}")


def _not_now(text: Mapping[str, str], standing: Standing) -> Notice:
    """The page for a good invitation whose guest the room did not take."""
    members = standing.answer.members if isinstance(standing.answer, Refusal) else {}
    heading, message = text["refused_heading"], members.get("message", "")
    if login_url := members.get("login_url"):
        return Notice(
            heading, f"{message} {text['invitation_kept']}", text["login"], str(login_url), link=True
        )
    return Notice(heading, f"{message} {text['invitation_later']}")


async def _turn_down(
    gate: Gate, request: Request, send: Send, status: int, why: str, join_url: str = ""
) -> None:
    text = gate.page.text(request)
    if not request.wants_html:
        return await respond_json(gate, request, send, status, error=text[why], detail=why)
    heading = text["invitation_void_heading" if status < 500 else "refused_heading"]
    notice = Notice(heading, text[why], join_url and text["invitation_ordinary"], join_url)
    return await respond_notice(gate, request, send, status, notice)
