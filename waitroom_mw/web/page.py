"""The wait page."""

import functools
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from waitroom_mw.room import RoomOptions
from waitroom_mw.runtime import options
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.web.assets import ASSETS
from waitroom_mw.web.hooks import Hooks
from waitroom_mw.web.languages import DEFAULT, Languages
from waitroom_mw.web.request import Request
from waitroom_mw.web.stencil import Stencil
from waitroom_mw.web.templating import environment
from waitroom_mw.web.trip import Trip

OURS = "waitroom/wait.html"
_SCRIPT_TEXTS = ("eta_", "reason_", "spoken", "opening")
_BLANKS = (
    "nonce", "base_url", "position", "eta", "countdown", "message", "next", "query", "refresh", "data",
    "fragments", "login_url",
)  # fmt: skip
STENCILS = 256
POLICY = (
    b"default-src 'none'; script-src 'self' 'nonce-{nonce}'; style-src 'self' 'nonce-{nonce}'; "
    b"img-src 'self' data:; font-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    b"frame-ancestors 'self'"
)


class _Shape(NamedTuple):
    """What our template decides by."""

    lang: str
    state: str
    reason: str | None
    has_message: bool
    has_login: bool
    unsent: bool
    looping: bool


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
        self.logo = _checked(
            "logo", given, r"/(?!/)\S*|data:image/\S+", "use a path on this site, or a data: URL"
        )
        self._look = {
            "title": _checked("title", given, r"(?s).+", "use the name of the shop or the sale"),
            "color": _checked(
                "color", given, r"#(?:[0-9a-fA-F]{3}){1,2}|[a-zA-Z]+", 'use a colour such as "#0a7d55"'
            ),
            "logo": self.logo,
            "assets": {name: asset.url for name, asset in ASSETS.items()},
        }
        self._notice = environment().get_template("waitroom/notice.html")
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
        shape = _Shape(language, state, answer.get("reason"), *has, trip.unsent, trip.looping)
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
            "refresh": _refresh(answer.get("ttl", 0), trip, f"{base_url}wait?{query}"),
        }
        data = f'{{"answer":{{{members}}},"state":"{state}","trip":{trip_json},"order":{order}}}'
        data = data.replace("<", "\\u003c")
        fragments = "".join([feature.fragment(answer, language, base_url) for feature in features])
        if self._stencils:
            body = self._stencils(shape).fill(blanks, data=data, fragments=fragments)
        else:
            body = self._html(
                shape, **blanks, data=Markup(data), fragments=Markup(fragments), answer=answer
            ).encode()
        return body, _headers(language, nonce)

    def render_notice(self, notice: Notice, base_url: str, language: str) -> tuple[bytes, list[Header]]:
        nonce, text = token_hex(12), self.languages.texts[language]
        html = self._notice.render(
            self._look, notice=notice, base_url=base_url, lang=language, text=text, nonce=nonce
        )
        return html.encode(), _headers(language, nonce)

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
            self._look, **shape._asdict(), **values, text=text, script_text=for_script
        )

    def _cut_stencil(self, shape: _Shape) -> Stencil:
        """Our own template only prints the blanks, so it can be rendered ahead. A user's may test them."""
        return Stencil(functools.partial(self._html, shape), _BLANKS)


def _headers(language: str, nonce: str) -> list[Header]:
    return [
        (b"content-type", b"text/html; charset=utf-8"),
        (b"content-language", language.encode()),
        (b"content-security-policy", POLICY.replace(b"{nonce}", nonce.encode())),
        (b"referrer-policy", b"same-origin"),
        (b"x-content-type-options", b"nosniff"),
    ]


def _countdown(seconds: float) -> str:
    """Its twin is `countdown` in wait.js."""
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}".removeprefix("0:")


@functools.lru_cache(1024)
def _trip_texts(trip: Trip) -> tuple[str, str]:
    return trip.query(), json.dumps(trip._asdict())


def _refresh(ttl: float, trip: Trip, wait_url: str) -> str:
    """Without JavaScript. It names its URL: without one, a browser at a #fragment only scrolls."""
    return f"{round(ttl)}; url={trip.next}" if trip.in_place else f"{max(3, round(ttl))}; url={wait_url}"


def _state(answer: Mapping[str, Any], trip: Trip) -> str:
    """Which panel shows. Its twin is `stateOf` in wait.js."""
    if answer["status"] != "none":
        return "refused" if "detail" in answer else str(answer["status"])
    return "out" if answer.get("reason") or trip.unsent or trip.in_place else "cookies"


def eta_text(seconds: int | None, text: Mapping[str, str]) -> str:
    """Its twin is `etaText` in wait.js."""
    if seconds is None:
        return text["eta_unknown"]
    hours, minutes = divmod(math.floor(seconds / 60 + 0.5), 60)
    pattern = text["eta_hours" if hours else "eta_minutes" if seconds >= 60 else "eta_soon"]
    return pattern.replace("{hours}", str(hours)).replace("{minutes}", str(minutes))


def _checked(option: str, given: Mapping[str, object], pattern: str, fix: str) -> str | None:
    value = given.get(option)
    if value is None:
        return None
    if not isinstance(value, str) or not re.fullmatch(pattern, value.strip()):
        raise options.bad(option, value, fix)
    return value.strip()


def _load(source: str | os.PathLike[str] | None) -> jinja2.Template:
    if source is None:
        return environment().get_template(OURS)
    return environment(folder=Path(source).parent).get_template(Path(source).name)
