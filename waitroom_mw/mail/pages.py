"""What a visitor sees of it: the form, and the pages behind the links."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup
from starlette.types import Send

from waitroom_mw.display.assets import load_assets
from waitroom_mw.display.languages import Languages
from waitroom_mw.display.templating import environment
from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.mail.links import Link, Links
from waitroom_mw.mail.registry import Registry
from waitroom_mw.mail.signup import Outcome, sign_up, way_back
from waitroom_mw.queue.protocol import Pass, Reason
from waitroom_mw.web.answers import redirect, respond_asset, respond_error, respond_json, respond_notice
from waitroom_mw.web.gate import POLL, Gate
from waitroom_mw.web.hooks import Endpoint
from waitroom_mw.web.page import Notice
from waitroom_mw.web.request import SAFE_METHODS, Request
from waitroom_mw.web.tickets import Token
from waitroom_mw.web.trip import Trip

SCRIPT = load_assets("waitroom_mw.mail")["notify.js"]


class Pages:
    def __init__(self, registries: Mapping[str, Registry], links: Links, languages: Languages) -> None:
        self._registries, self._links, self._languages = registries, links, languages
        self._form = environment("waitroom_mw.mail").get_template("form.html")
        self.fragment = functools.lru_cache(256)(self._fragment)

    def endpoints(self) -> Mapping[str, Endpoint]:
        return {
            "notify": self._notify,
            "resume": self._resume,
            "cancel": self._cancel,
            "notify.js": lambda gate, request, send: respond_asset(SCRIPT, request, send),
        }

    def _fragment(self, offered: bool, language: str, base_url: str) -> str:
        """Until mail is offered there is only the script, which then fetches the form."""
        text = self._languages.text({b"accept-language": language.encode()})
        form = self._form.render(text=text, base_url=base_url, inline=True) if offered else ""
        return form + str(Markup('<script src="{}{}" defer></script>').format(base_url, SCRIPT.url))

    def _text(self, request: Request) -> Mapping[str, str]:
        return self._languages.text(request.headers)

    def _registry(self, gate: Gate) -> Registry:
        return self._registries[gate.room.family]

    async def _is_set(self, gate: Gate, request: Request) -> bool:
        """Whether a reminder is known to be still to come for the request's ticket."""
        ticket, _ = gate.tickets.read(request)
        with contextlib.suppress(StoreUnavailableError):
            registration = ticket and await self._registry(gate).get(ticket.id)
            return bool(registration and registration.reminded_at is None)
        return False

    async def _notify(self, gate: Gate, request: Request, send: Send) -> None:
        if request.method in SAFE_METHODS:
            if request.query("inline") is not None:
                language = self._languages.choose(request.headers)
                html = self.fragment(True, language, gate.url(request, ""))
                message = self._text(request)["is_set"] if await self._is_set(gate, request) else None
                return await respond_json(gate, request, send, 200, html=html, message=message)
            return await self._form_page(gate, request, send, {}, None)
        if gate.is_foreign(request):
            return await respond_error(request, send, 403, "this origin is not in allow_origins")
        try:
            fields = await request.fields()
        except ValueError as error:
            return await respond_json(gate, request, send, 422, error=str(error))
        language = self._languages.choose(request.headers)
        try:
            outcome = await sign_up(self._registry(gate), self._links, gate, request, fields, language)
        except StoreUnavailableError:
            outcome = Outcome("unavailable")
        if request.wants_html:
            return await self._form_page(gate, request, send, fields, outcome)
        members = {"result": outcome.result, "message": self._text(request)[outcome.result]}
        if outcome.status != 200:
            members["error"] = outcome.cause or self._languages.texts["en"][outcome.result]
        return await respond_json(gate, request, send, outcome.status, **members)

    async def _form_page(
        self, gate: Gate, request: Request, send: Send, fields: Mapping[str, Any], outcome: Outcome | None
    ) -> None:
        """Without JavaScript the wait page reloads itself, so the form has a page of its own."""
        text, back = self._text(request), way_back(gate, request, fields.get("next"))
        form = ""
        if outcome is None or outcome.status in (409, 422, 503):
            form = self._form.render(
                text=text,
                base_url=gate.url(request, ""),
                next=back,
                email=ascii(fields.get("email", ""))[1:-1],
                replace=outcome and outcome.status == 409,
            )
        said = text[outcome.result if outcome else "is_set" if await self._is_set(gate, request) else "offer"]
        notice = Notice(text["heading"], said, text["back"], back, link=True, html=Markup(form))
        await respond_notice(gate, request, send, outcome.status if outcome else 200, notice)

    async def _resume(self, gate: Gate, request: Request, send: Send) -> None:
        text, link = self._text(request), self._links.read(gate.name, "resume", request)
        ticket, _ = gate.tickets.read(request)
        if link is None:
            return await respond_notice(gate, request, send, 400, _notice(text, "damaged"))
        if ticket is None or request.speculative or not await self._holds_place(gate, ticket, link):
            # Its button is a request from this site, which even a SameSite=Strict cookie comes with.
            notice = _notice(text, "elsewhere", gate.page.text(request)["retry"], request.own_url, link=True)
            return await respond_notice(gate, request, send, 403, notice)
        standing, query = await gate.check(request, POLL), Trip(link.detail).query()
        if standing.live:
            url = link.detail if isinstance(standing.answer, Pass) else gate.url(request, f"wait?{query}")
            return await redirect(request, send, url, standing.cookies)
        words = gate.page.text(request)
        notice = _notice(text, "expired", words["join"], gate.url(request, f"join?{query}"))
        if standing.earlier:  # it ended in another way than by expiring
            reason = words[f"reason_{Reason(standing.earlier).name.lower()}"]
            notice = notice._replace(heading=words["out_heading"], text=reason)
        return await respond_notice(gate, request, send, 410, notice)

    async def _holds_place(self, gate: Gate, ticket: Token, link: Link) -> bool:
        """Whether this is the ticket that a reminder was about, or has taken over that one's place."""
        if ticket.id == link.visit_id:
            return True
        with contextlib.suppress(StoreUnavailableError):
            return await self._registry(gate).orders.get(link.visit_id) == str(ticket.time)
        return False

    async def _cancel(self, gate: Gate, request: Request, send: Send) -> None:
        """In any browser, since the mail may have gone to a stranger. A scanner only opens the page."""
        text, link = self._text(request), self._links.read(gate.name, "cancel", request)
        if link is None:
            return await respond_notice(gate, request, send, 400, _notice(text, "damaged"))
        registry, status = self._registry(gate), 200
        try:
            registration = await registry.find(link.detail, link.visit_id)
            if registration is None:
                notice = _notice(text, "over")
            elif request.method != "POST":
                notice = _notice(text, "cancel", text["cancel_button"], request.own_url)
            else:
                await registry.forget(registration.key, registration.visit_id)
                notice = _notice(text, "cancelled")
        except StoreUnavailableError:
            again = gate.page.text(request)["retry"]
            status, notice = 503, Notice(text["cancel_heading"], text["unavailable"], again, request.own_url)
        return await respond_notice(gate, request, send, status, notice)


def _notice(
    text: Mapping[str, str], name: str, button: str = "", action: str = "", link: bool = False
) -> Notice:
    return Notice(text[f"{name}_heading"], text[name], button, action, link)
