"""One place for each account."""

import contextlib
import json
from collections.abc import Awaitable, Callable, Sequence

from starlette.requests import HTTPConnection
from starlette.types import Send

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.feature import Host, Panel
from waitroom_mw.queue.protocol import Ask, Intent, Pass
from waitroom_mw.room import Room
from waitroom_mw.runtime import options
from waitroom_mw.runtime.lru import Recent
from waitroom_mw.runtime.signing import digest
from waitroom_mw.sale.base import SaleFeature, Stage, refuse
from waitroom_mw.sale.locking import locked
from waitroom_mw.sale.login import login_link, wanted_page
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.hooks import Proceed
from waitroom_mw.web.question import Question
from waitroom_mw.web.request import Request
from waitroom_mw.web.standing import Arrival, Refusal, Standing
from waitroom_mw.web.tickets import Token

KEPT = 7 * 86_400
KNOWN = 100_000
UNREADABLE = object()


class OnePerAccount(SaleFeature):
    """A second device takes over the account's place or pass, and the first loses it.

    With `login_url`, a visitor whom `account` cannot name is sent there, with the way back in the query
    parameter `next_parameter`. Without it they may wait, and count for their account from their first
    protected request with a name. In an outage nothing is checked.
    """

    stage = Stage.ACCOUNT

    def __init__(
        self,
        account: Callable[[HTTPConnection], object],
        *,
        login_url: str | None = None,
        next_parameter: str | None = "next",
        rooms: Sequence[str] | None = None,
    ) -> None:
        super().__init__(rooms=rooms)
        self._account = Question("account", account, "count as nobody's")
        if login_url is not None and not str(login_url).startswith(("/", "http://", "https://")):
            raise options.bad("login_url", login_url, 'use an address such as "/login"')
        if next_parameter is not None and not (isinstance(next_parameter, str) and next_parameter):
            raise options.bad("next_parameter", next_parameter, 'use a name such as "next", or None')
        self._login_url, self._next_parameter = login_url and str(login_url), next_parameter
        self._known: Recent[str, bool] = Recent(KNOWN)  # ids of holders

    def install(self, host: Host) -> None:
        super().install(host)
        guard = host.paths.gating(self._login_url)
        for room in self.rooms:
            if guard and guard.room == room.name and not room.key:
                fix = f"{room!r} guards it, so nobody could log in: add its path to exclude"
                raise options.bad("login_url", self._login_url, fix)
            host.doors.pages[room.name].reword("reason_left", "reason_moved")

    async def join(self, gate: Gate, arrival: Arrival, proceed: Proceed) -> Standing:
        account = await self._account.about(arrival.request, in_outage=UNREADABLE)
        row = _row(gate, account)
        if row is None:
            if self._login_url and account is not UNREADABLE:
                page = arrival.page or wanted_page(gate, arrival.request)
                link = login_link(self._login_url, self._next_parameter, page, arrival.request)
                return refuse(gate, arrival, "closed", "login_required", 10, login_url=link)
            return await proceed()
        table, standing = gate.room.table("accounts"), None
        with contextlib.suppress(StoreUnavailableError):
            async with locked(table, row) as mine:
                if not mine:
                    return Standing(Refusal("full", 1), None, arrival.earlier.earlier)
                old, own = _token(await table.get(row)), arrival.replaces
                if old and own and old.id != own.id:
                    arrival.ends = old
                elif old and old.id != arrival.id:
                    arrival.replaces = old._replace(rank=arrival.rank or old.rank)
                standing = await proceed()
                if standing.ticket:
                    await table.put(row, json.dumps(standing.ticket), KEPT)
                    if old and standing.ticket.time == old.time:
                        self.count(gate, "Taken over")
        return standing or await proceed()

    def intercept(self, gate: Gate, request: Request, ticket: Token, send: Send) -> Awaitable[bool] | None:
        return None if ticket.id in self._known else self._bind(gate, request, ticket)

    async def _bind(self, gate: Gate, request: Request, ticket: Token) -> bool:
        """A holder who logged in after joining has the account's one place, and any other ends."""
        row, table = _row(gate, await self._account.about(request)), gate.room.table("accounts")
        if row is None:
            return False
        with contextlib.suppress(StoreUnavailableError):
            async with locked(table, row) as mine:
                old = _token(await table.get(row))
                # This worker may not have heard yet that another device has taken this pass over.
                if mine and isinstance(await gate.line.send(Ask(ticket.id, Intent.LOOK)), Pass):
                    if old and old.id != ticket.id:
                        await gate.dismiss(old)
                    await table.put(row, json.dumps(ticket), KEPT)
                    self._known.put(ticket.id, True)
        return False

    async def panel(self, room: Room) -> Panel:
        accounts = await room.table("accounts").size()
        return Panel(
            "One place for each account", await self.counts(room, "Taken over") | {"Accounts": accounts}
        )


def _row(gate: Gate, account: object) -> str | None:
    named = account is not UNREADABLE and (account or str(account) == "0")
    return digest(f"{gate.name}:{account}") if named else None


def _token(text: str) -> Token | None:
    return Token(*json.loads(text)) if text else None
