"""Our scripts and styles, read once and served from memory."""

import hashlib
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
    assets = {}
    for file in files(package).joinpath("static").iterdir():
        body = file.read_bytes()
        version = hashlib.sha256(body).hexdigest()[:10]
        assets[file.name] = Asset(
            body, _TYPES[file.name.rpartition(".")[2]], version, f"{file.name}?v={version}"
        )
    return assets


ASSETS = load_assets("waitroom_mw.web")
