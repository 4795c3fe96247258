"""Texts in several languages, chosen by Accept-Language."""

import functools
import json
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from waitroom_mw.runtime import options

DEFAULT = "en"
_TAG = r"[A-Za-z]{2,8}(?:-[A-Za-z0-9]{1,8})*"
_WANTED = re.compile(rf"({_TAG})\s*(?:;\s*q\s*=\s*([01](?:\.\d*)?))?")
# A translation of the broader text is better than English for the finer one.
_BROADER = {
    "eta_seconds": "eta_soon",
    "eta_whole_hours": "eta_hours",
    "reason_timed_out": "reason_expired",
    "reason_lost": "reason_reset",
}


class Languages:
    """The JSON files under a package's locales/, with the user's `messages` on top. English fills any gap."""

    def __init__(self, package: str, messages: Mapping[str, Mapping[str, str]] | None) -> None:
        shipped: dict[str, dict[str, str]] = {}
        for file in sorted(Path(str(files(package)), "locales").rglob("*.json")):
            shipped.setdefault(file.stem, {}).update(json.loads(file.read_bytes()))
        self.texts: dict[str, dict[str, str]] = {
            tag: shipped[DEFAULT] | each for tag, each in shipped.items()
        }
        example = 'use {"de": {"heading": "..."}}: a language tag, then texts by name'
        if not isinstance(messages, Mapping | None):
            raise options.bad("messages", messages, example)
        for tag, texts in (messages or {}).items():
            tag = str(tag).lower().replace("_", "-")
            valid = isinstance(texts, Mapping) and all(isinstance(text, str) for text in texts.values())
            if not valid or not re.fullmatch(_TAG, tag):
                raise options.bad("messages", {tag: texts}, example)
            options.only(texts, shipped[DEFAULT], "message")
            finer = {name: texts[broader] for name, broader in _BROADER.items() if broader in texts}
            self.texts[tag] = {**self.texts[self._closest(tag) or DEFAULT], **finer, **texts}
        self._cached = functools.lru_cache(256)(self._choose)

    def choose(self, headers: Mapping[bytes, bytes]) -> str:
        return self._cached(headers.get(b"accept-language", b"")[:200])

    def text(self, headers: Mapping[bytes, bytes]) -> Mapping[str, str]:
        return self.texts[self.choose(headers)]

    def _choose(self, header: bytes) -> str:
        wanted = [
            (float(quality or 1), tag.lower()) for tag, quality in _WANTED.findall(header.decode("latin-1"))
        ]
        for quality, tag in sorted(wanted, key=lambda each: -each[0]):
            if quality and (found := self._closest(tag)):
                return found
        return DEFAULT

    def _closest(self, tag: str) -> str | None:
        while tag and tag not in self.texts:
            tag = tag.rpartition("-")[0]
        return tag or None
