"""The wait page, and the notices in its look."""

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from waitroom_mw.display.languages import DEFAULT, Languages, direction
from waitroom_mw.display.templating import environment
from waitroom_mw.queue.ids import reference_of
from waitroom_mw.room.options import RoomConfig
from waitroom_mw.runtime import options
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.runtime.signing import new_id
from waitroom_mw.web.pages.assets import ASSETS
from waitroom_mw.web.pages.destination import Destination
from waitroom_mw.web.pages.language import LanguageOption
from waitroom_mw.web.pages.prerendered import Prerendered
from waitroom_mw.web.pages.values import NO_STORE, Notice, Response, to_json
from waitroom_mw.web.read.request import Request, Visitor

OURS = "waitroom/wait.html"
_SCRIPT_TEXTS = ("eta_", "reason_", "spoken", "opening", "stock_", "closed", "sold_out", "pass_heading")
_BLANKS = (
    "nonce", "base_url", "position", "eta", "countdown", "message", "next", "query", "refresh", "data",
    "fragments", "login_url", "title", "reference", "stock",
)  # fmt: skip
SHAPES = 256
POLICY = (
    "default-src 'none'; script-src 'self' 'nonce-{nonce}'; style-src 'self' 'nonce-{nonce}'; "
    "img-src 'self' data:{logo_origin}; font-src 'self'; connect-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors "
)
_IN_LINE = ("wait", "early")
# On the page these would say that the visitor cannot join, or has a place that is kept.
_NOT_OF_A_REQUEST = ("detail", "estimated", "position")


class _Shape(NamedTuple):
    """What our template decides by."""

    language: str
    state: str
    reason: str | None
    has_message: bool
    has_login: bool
    has_reference: bool
    has_stock: bool
    sold_out: bool
    form: str | None
    looping: bool
    still: bool
    estimated: bool
    by_request: bool
    reloads: bool


class Page:
    """One room's pages. Its lines differ only in their title."""

    def __init__(self, room: RoomConfig) -> None:
        self.languages = Languages("waitroom_mw.web.pages", room.given.get("messages"))
        self.language_option = LanguageOption(room) if room.given.get("language") else None
        self._titles = room.titles_of("")
        policy = POLICY.replace("{logo_origin}", f" {room.logo_origin}" if room.logo_origin else "")
        self._policy = (policy + room.frame_ancestors).encode()
        self._look = {
            "color": room.color,
            "logo": room.logo,
            "assets": {name: it.url for name, it in ASSETS.items()},
        }
        self._notice = environment("waitroom_mw.web.pages").get_template("waitroom/notice.html")
        self._not_found = self._notice.environment.get_template("waitroom/not_found.html")
        source = room.given.get("template")
        try:
            self._template = _load(source)
            self._prerendered = None if source else functools.lru_cache(SHAPES)(self._prerender)
            sample = {"status": "wait", "room": "", "position": 1, "waiting": 1, "eta": None, "ttl": 1}
            sample["reference"] = "K7M2-9QXA"
            self.render(
                sample, Destination("/"), 0, DEFAULT, "/", None, ""
            )  # finds mistakes, and reads every file
        except (jinja2.TemplateError, OSError, UnicodeError, TypeError) as error:
            line = f" on line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            fix = f"use the path of a Jinja file that renders ({type(error).__name__}{line}: {error})"
            raise options.bad("template", source, fix) from error

    def wait(
        self,
        answer: Mapping[str, Any],
        destination: Destination,
        order: int,
        visitor: Visitor,
        extras: Sequence[Callable[[Mapping[str, Any], str, str], str]],
    ) -> tuple[bytes, list[Header]]:
        """The page for an answer, which comes without its ticket since the cookie is HttpOnly."""
        language, base_url = self.languages.choose(visitor.headers), visitor.endpoint_url("")
        fragments = "".join([page_html(answer, language, base_url) for page_html in extras])
        title = visitor.in_own_language(visitor.line.titles)
        return self.render(answer, destination, order, language, base_url, title, fragments)

    def notice(self, notice: Notice, visitor: Visitor) -> Response:
        reference = reference_of(visitor.ticket.id) if visitor.ticket else ""
        return self.render_notice(
            notice,
            self.languages.choose(visitor.headers),
            reference,
            title=visitor.in_own_language(visitor.line.titles),
            base_url=visitor.endpoint_url(""),
        )

    def not_found(self, request: Request) -> Response:
        """It carries its styles, since there is no line to serve them."""
        text, css = self.languages.text(request.headers), Markup(ASSETS["wait.css"].body.decode())
        notice = Notice(
            text["not_found_heading"],
            text["not_found"],
            text["home"],
            request.url("/"),
            link=True,
            status=404,
        )
        language, title = self.languages.choose(request.headers), request.in_own_language(self._titles)
        return self.render_notice(notice, language, "", self._not_found, title=title, css=css)

    def reword(self, name: str, instead: str) -> None:
        """Use one text in place of another, for a feature under which the first would mislead."""
        for text in self.languages.texts.values():
            text[name] = text[instead]
        if self._prerendered:
            self._prerendered.cache_clear()

    def render(
        self,
        answer: Mapping[str, Any],
        destination: Destination,
        order: int,
        language: str,
        base_url: str,
        title: str | None,
        fragments: str,
        preview: Mapping[str, Any] | None = None,
    ) -> tuple[bytes, list[Header]]:
        """With `preview` the page stands still, and shows those values in place of running its scripts."""
        if by_request := answer.get("per") == "request":
            answer = {name: it for name, it in answer.items() if name not in _NOT_OF_A_REQUEST}
        state, position, nonce = _state(answer, destination), answer.get("position"), new_id()
        text, (query, for_script) = self.languages.texts[language], _forms_of(destination)
        has = "message" in answer, "login_url" in answer, "reference" in answer, bool(answer.get("left"))
        shape = _Shape(
            language,
            state,
            _reason(answer, destination, state),
            *has,
            answer.get("left") == 0,
            destination.form,
            destination.looping,
            destination.still,
            "estimated" in answer,
            by_request,
            by_request and state == "wait" and destination.in_place and not destination.form,
        )
        blanks = {
            "nonce": nonce,
            "base_url": base_url,
            "position": _number(position, text) if position else "…",
            "eta": _wait_text(answer, text),
            "stock": _stock_text(answer, text),
            "countdown": _countdown(answer["opens_in"]) if state == "early" else "",
            "message": answer.get("message", ""),
            "login_url": answer.get("login_url", ""),
            "reference": answer.get("reference", ""),
            "next": destination.next,
            "query": query,
            "refresh": _refresh(answer.get("ttl", 0), state, destination, f"{base_url}wait?{query}"),
            "title": title or text["title"],
        }
        if shape.estimated:
            blanks["asleep"] = text["eta_estimated"].replace("{time}", duration_text(answer["ttl"], text))
        data = to_json({"answer": answer, "state": state, "destination": for_script, "order": order}).replace(
            "<", "\\u003c"
        )
        if self._prerendered and preview is None:
            body = self._prerendered(shape).fill(blanks, data=data, fragments=fragments)
        else:
            values: dict[str, Any] = {"title": title, "data": Markup(data), "fragments": Markup(fragments)}
            if preview is not None:
                values |= {"preview": True, "refresh": "", **preview}
            body = self._html(shape, **(blanks | values), answer=answer).encode()
        return body, self._headers(language, nonce)

    def _html(self, shape: _Shape, **values: object) -> str:
        text = self.languages.texts[shape.language]
        for_script = {name: each for name, each in text.items() if name.startswith(_SCRIPT_TEXTS)}
        values |= {"unsent": shape.form == "unsent", "text": text, "script_text": for_script}
        values |= {"lang": self.languages.declared(shape.language), "dir": direction(shape.language)}
        return self._template.render(self._look, **shape._asdict(), **values)

    def _prerender(self, shape: _Shape) -> Prerendered:
        """Our own template only prints the blanks, so it can be rendered ahead. A user's may test them."""
        blanks = (*_BLANKS, "asleep") if shape.estimated else _BLANKS
        return Prerendered(functools.partial(self._html, shape), blanks)

    def render_notice(
        self,
        notice: Notice,
        language: str,
        reference: str,
        template: jinja2.Template | None = None,
        /,
        **values: object,
    ) -> Response:
        template, nonce, lang = template or self._notice, new_id(), self.languages.declared(language)
        values |= {"notice": notice, "lang": lang, "text": self.languages.texts[language], "nonce": nonce}
        values |= {"reference": reference, "has_reference": bool(reference), "dir": direction(language)}
        headers = [*self._headers(language, nonce), NO_STORE, *notice.headers]
        return Response(notice.status, template.render(self._look, **values).encode(), headers)

    def _headers(self, language: str, nonce: str) -> list[Header]:
        return [
            (b"content-type", b"text/html; charset=utf-8"),
            (b"content-language", self.languages.declared(language).encode()),
            (b"content-security-policy", self._policy.replace(b"{nonce}", nonce.encode())),
            (b"referrer-policy", b"same-origin"),
            (b"x-content-type-options", b"nosniff"),
        ]


def _countdown(seconds: float) -> str:
    """Its twin is `countdown` in wait.js."""
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}".removeprefix("0:")


def duration_text(seconds: float, text: Mapping[str, str]) -> str:
    """Its twin is `durationText` in wait.js."""
    minutes, rest = divmod(math.ceil(seconds), 60)
    pattern = text["eta_time_minutes" if minutes else "eta_time_seconds"]
    return pattern.replace("{minutes}", str(minutes)).replace("{seconds}", str(rest))


@functools.lru_cache(128)
def _forms_of(destination: Destination) -> tuple[str, dict[str, Any]]:
    """A destination as a query, and as wait.js reads it."""
    query = destination.query()
    return query, destination._asdict() | {"query": query}


def _refresh(ttl: float, state: str, destination: Destination, wait_url: str) -> str:
    """Without JavaScript. It names its URL: without one, a browser at a #fragment only scrolls.

    Only the wait page's own address can carry a reason along, and only the app's can join the line.
    """
    to_app = destination.in_place and not destination.reason if state in _IN_LINE else not destination.form
    seconds = round(ttl) if destination.in_place and ttl else max(3, round(ttl))
    return f"{seconds}; url={destination.next if to_app else wait_url}"


def _state(answer: Mapping[str, Any], destination: Destination) -> str:
    """Which panel shows first. From then on, wait.js decides."""
    if destination.looping:
        return "cookies"
    if answer["status"] != "none":
        return str(answer["status"]) if answer.get("detail") in (None, "sold_out") else "refused"
    if destination.form == "repeated":
        return "completed"
    return "out" if "reason" in answer or destination.reason or destination.ticketless else "cookies"


def _reason(answer: Mapping[str, Any], destination: Destination, state: str) -> str | None:
    if state == "out" and answer.get("reason") == "left":
        return "removed" if "removed" in answer else "left"
    return None if destination.form == "repeated" else destination.reason


def _number(number: int, text: Mapping[str, str]) -> str:
    """In many languages "1,500" is one and a half."""
    return f"{number:,}".replace(",", text["thousands_separator"])


def _stock_text(answer: Mapping[str, Any], text: Mapping[str, str]) -> str:
    """Its twin is `stockText` in wait.js."""
    if not (left := answer.get("left")):
        return ""
    chance = text[f"stock_{answer['chance']}"] if answer.get("chance") else ""
    return f"{text['stock_left'].replace('{left}', _number(left, text))} {chance}".strip()


def _wait_text(answer: Mapping[str, Any], text: Mapping[str, str]) -> str:
    """Its twin is `waitText` in wait.js."""
    if "paused" in answer:
        return text["eta_paused"]
    if answer.get("chance") in ("uncertain", "unlikely"):
        return text["eta_if_stock_lasts"]
    return eta_text(answer.get("eta"), text)


def eta_text(seconds: int | None, text: Mapping[str, str]) -> str:
    """Its twin is `etaText` in wait.js."""
    if seconds is None:
        return text["eta_unknown"]
    if seconds <= 55:
        return text["eta_seconds"].replace("{seconds}", str(5 * math.ceil(seconds / 5) or 5))
    if seconds < 60:
        return text["eta_soon"]
    hours, minutes = divmod(math.floor(seconds / 60 + 0.5), 60)
    pattern = text["eta_minutes" if not hours else "eta_hours" if minutes else "eta_whole_hours"]
    return pattern.replace("{hours}", str(hours)).replace("{minutes}", str(minutes))


def _load(source: str | os.PathLike[str] | None) -> jinja2.Template:
    if source is None:
        return environment("waitroom_mw.web.pages").get_template(OURS)
    return environment("waitroom_mw.web.pages", Path(source).parent).get_template(Path(source).name)
