"""The wait page."""

import copy
import functools
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple, Self

import jinja2
from markupsafe import Markup

from waitroom_mw.display.languages import DEFAULT, Languages
from waitroom_mw.display.templating import environment
from waitroom_mw.room import RoomOptions
from waitroom_mw.runtime import options
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.web import look
from waitroom_mw.web.assets import ASSETS
from waitroom_mw.web.hooks import Hooks
from waitroom_mw.web.request import Request
from waitroom_mw.web.stencil import Stencil
from waitroom_mw.web.trip import Trip

OURS = "waitroom/wait.html"
_SCRIPT_TEXTS = ("eta_", "reason_", "spoken", "opening")
_BLANKS = (
    "nonce", "base_url", "position", "eta", "countdown", "message", "next", "query", "refresh", "data",
    "fragments", "login_url", "title",
)  # fmt: skip
STENCILS = 256
POLICY = (
    "default-src 'none'; script-src 'self' 'nonce-{nonce}'; style-src 'self' 'nonce-{nonce}'; "
    "img-src 'self' data:; font-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors "
)
_IN_LINE = ("wait", "early")


class _Shape(NamedTuple):
    """What our template decides by."""

    lang: str
    state: str
    reason: str | None
    has_message: bool
    has_login: bool
    form: str | None
    looping: bool
    still: bool


class Notice(NamedTuple):
    """A page that says one thing, and offers at most one button."""

    heading: str
    text: str = ""
    button: str = ""
    action: str = ""
    """Where the button posts to, or with `link` leads to."""
    link: bool = False
    html: str = ""


class Page:
    def __init__(self, given: RoomOptions) -> None:
        self.languages = Languages("waitroom_mw.web", given.get("messages"))
        self.logo = look.logo(given)
        self._title = look.shared_title(given)
        self._policy = (POLICY + look.frame_ancestors(given)).encode()
        self._look = {
            "color": look.color(given),
            "logo": self.logo,
            "assets": {name: asset.url for name, asset in ASSETS.items()},
        }
        self._notice = environment("waitroom_mw.web").get_template("waitroom/notice.html")
        self._not_found = self._notice.environment.get_template("waitroom/not_found.html")
        source = given.get("template")
        try:
            self._template = _load(source)
            self._stencils = None if source else functools.lru_cache(STENCILS)(self._cut_stencil)
            sample = '"status":"wait","room":"","position":1,"waiting":1,"eta":null,"ttl":1'
            self.render(sample, "/", Trip("/"), DEFAULT, 0)  # finds mistakes, and reads every included file
        except (jinja2.TemplateError, OSError, UnicodeError, TypeError) as error:
            line = f" on line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            fix = f"use the path of a Jinja file that renders ({type(error).__name__}{line}: {error})"
            raise options.bad("template", source, fix) from error

    def titled(self, title: str | None) -> Self:
        """The same page, with the same texts and stencils, for the line of one key."""
        page = copy.copy(self)
        page._title = title
        return page

    def render(
        self,
        members: str,
        base_url: str,
        trip: Trip,
        language: str,
        order: int,
        features: Sequence[Hooks] = (),
    ) -> tuple[bytes, list[Header]]:
        """The page for an answer, which comes without its ticket since the cookie is HttpOnly."""
        answer, nonce = json.loads(f"{{{members}}}"), token_hex(12)
        state, position, text = _state(answer, trip), answer.get("position"), self.languages.texts[language]
        query, trip_json = _trip_texts(trip)
        has = "message" in answer, "login_url" in answer
        shape = _Shape(
            language, state, _reason(answer, trip, state), *has, trip.form, trip.looping, trip.still
        )
        blanks = {
            "nonce": nonce,
            "base_url": base_url,
            "position": f"{position:,}" if position else "…",
            "eta": text["eta_paused"] if "paused" in answer else eta_text(answer.get("eta"), text),
            "countdown": _countdown(answer["opens_in"]) if state == "early" else "",
            "message": answer.get("message", ""),
            "login_url": answer.get("login_url", ""),
            "next": trip.next,
            "query": query,
            "refresh": _refresh(answer.get("ttl", 0), state, trip, f"{base_url}wait?{query}"),
            "title": self._title or text["title"],
        }
        data = f'{{"answer":{{{members}}},"state":"{state}","trip":{trip_json},"order":{order}}}'
        data = data.replace("<", "\\u003c")
        fragments = "".join([feature.fragment(answer, language, base_url) for feature in features])
        if self._stencils:
            body = self._stencils(shape).fill(blanks, data=data, fragments=fragments)
        else:
            values = {"title": self._title, "data": Markup(data), "fragments": Markup(fragments)}
            body = self._html(shape, **(blanks | values), answer=answer).encode()
        return body, self._headers(language, nonce)

    def render_notice(self, notice: Notice, base_url: str, language: str) -> tuple[bytes, list[Header]]:
        return self._render_plain(self._notice, language, notice=notice, base_url=base_url)

    def render_not_found(self, request: Request) -> tuple[bytes, list[Header]]:
        language, text = self.languages.choose(request.headers), self.text(request)
        notice = Notice(
            text["not_found_heading"], text["not_found"], text["home"], request.url("/"), link=True
        )
        css = Markup(ASSETS["wait.css"].body.decode())
        return self._render_plain(self._not_found, language, notice=notice, css=css)

    def text(self, request: Request) -> Mapping[str, str]:
        return self.languages.text(request.headers)

    def reword(self, name: str, instead: str) -> None:
        """For a feature under which one text would mislead."""
        for text in self.languages.texts.values():
            text[name] = text[instead]
        if self._stencils:
            self._stencils.cache_clear()

    def _html(self, shape: _Shape, **values: object) -> str:
        text = self.languages.texts[shape.lang]
        for_script = {name: each for name, each in text.items() if name.startswith(_SCRIPT_TEXTS)}
        return self._template.render(
            self._look,
            **shape._asdict(),
            **values,
            unsent=shape.form == "unsent",
            text=text,
            script_text=for_script,
        )

    def _cut_stencil(self, shape: _Shape) -> Stencil:
        """Our own template only prints the blanks, so it can be rendered ahead. A user's may test them."""
        return Stencil(functools.partial(self._html, shape), _BLANKS)

    def _render_plain(
        self, template: jinja2.Template, language: str, **values: object
    ) -> tuple[bytes, list[Header]]:
        nonce, text = token_hex(12), self.languages.texts[language]
        html = template.render(self._look, **values, title=self._title, lang=language, text=text, nonce=nonce)
        return html.encode(), self._headers(language, nonce)

    def _headers(self, language: str, nonce: str) -> list[Header]:
        return [
            (b"content-type", b"text/html; charset=utf-8"),
            (b"content-language", language.encode()),
            (b"content-security-policy", self._policy.replace(b"{nonce}", nonce.encode())),
            (b"referrer-policy", b"same-origin"),
            (b"x-content-type-options", b"nosniff"),
        ]


@functools.cache
def plain_page() -> Page:
    """For a request that belongs to no line."""
    return Page({})


def _countdown(seconds: float) -> str:
    """Its twin is `countdown` in wait.js."""
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}".removeprefix("0:")


@functools.lru_cache(1024)
def _trip_texts(trip: Trip) -> tuple[str, str]:
    query = trip.query()
    return query, json.dumps(trip._asdict() | {"query": query})


def _refresh(ttl: float, state: str, trip: Trip, wait_url: str) -> str:
    """Without JavaScript. It names its URL: without one, a browser at a #fragment only scrolls.

    Only the wait page's own address can carry a reason along, and only the app's can join the line.
    """
    to_app = trip.in_place and not trip.reason if state in _IN_LINE else not trip.form
    seconds = round(ttl) if trip.in_place and ttl else max(3, round(ttl))
    return f"{seconds}; url={trip.next if to_app else wait_url}"


def _state(answer: Mapping[str, Any], trip: Trip) -> str:
    """Which panel shows first. From then on, wait.js decides."""
    if trip.looping:
        return "cookies"
    if answer["status"] != "none":
        return "refused" if "detail" in answer else str(answer["status"])
    if trip.form == "repeated":
        return "completed"
    return "out" if "reason" in answer or trip.reason or trip.ticketless else "cookies"


def _reason(answer: Mapping[str, Any], trip: Trip, state: str) -> str | None:
    if state == "out" and answer.get("reason") == "left":
        return "left"
    return None if trip.form == "repeated" else trip.reason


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
        return environment("waitroom_mw.web").get_template(OURS)
    return environment("waitroom_mw.web", Path(source).parent).get_template(Path(source).name)
