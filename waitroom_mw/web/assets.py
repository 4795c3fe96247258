"""Our scripts and styles, read once and served from memory."""

import hashlib
import json
from importlib.resources import files
from typing import NamedTuple

_TYPES = {"js": b"text/javascript; charset=utf-8", "css": b"text/css; charset=utf-8"}


class Asset(NamedTuple):
    body: bytes
    content_type: bytes
    version: str
    url: str
    """Relative to the folder that serves it. It changes with the content, so it can be cached for good."""


def load_assets(package: str) -> dict[str, Asset]:
    """The files in a package's static/, by name."""
    found = files(package).joinpath("static").iterdir()
    return {file.name: _asset(file.name, file.read_bytes()) for file in found if file.is_file()}


def _asset(name: str, body: bytes) -> Asset:
    version = hashlib.sha256(body).hexdigest()[:10]
    return Asset(body, _TYPES[name.rpartition(".")[2]], version, f"{name}?v={version}")


def _joined_script() -> bytes:
    """The files of static/waitroom/ as one script, which needs one request and one nonce."""
    parts = sorted(_WEB.joinpath("static/waitroom").iterdir(), key=lambda part: part.name)
    code = "\n".join(part.read_text("utf-8") for part in parts if part.name.endswith(".js"))
    english = f"const ENGLISH = {json.dumps(SCRIPT_TEXTS, indent=2)};"
    return f'(() => {{\n"use strict";\n\n{english}\n\n{code}\nmain();\n}})();\n'.encode()


_WEB = files("waitroom_mw.web")
SCRIPT_TEXTS: dict[str, str] = json.loads(_WEB.joinpath("locales/script/en.json").read_bytes())
ASSETS = load_assets("waitroom_mw.web") | {"waitroom.js": _asset("waitroom.js", _joined_script())}
