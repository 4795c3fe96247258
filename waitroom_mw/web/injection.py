"""Adding the heartbeat script to an admitted page, near its start, so that the rest streams through."""

import re
import zlib
from collections.abc import Callable

import anyio.to_thread
from markupsafe import Markup
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send

from waitroom_mw.web import csp
from waitroom_mw.web.assets import ASSETS
from waitroom_mw.web.request import Request

LOOK_AHEAD = 8192  # bytes held back, at most, to find the page's head
OFF_THE_LOOP = 16_384  # compressed bytes from which a chunk is recompressed in a thread
_GZIP = 16 + zlib.MAX_WBITS

_GAP = rb"(?:\s|<!--.*?-->|<\?[^>]*>)*+"
_TAG = rb"""(?:%s<%s(?:\s(?:[^>"']|"[^"]*"|'[^']*')*+)?>)?"""
# Anchored at the start, so that it can never match inside a script or a comment. The script goes
# after a leading charset, which browsers look for in the first 1,024 bytes only.
_PROLOGUE = re.compile(
    rb"(\xef\xbb\xbf)?(%s)" % b"".join(_TAG % (_GAP, tag) for tag in (b"!doctype", b"html", b"head", b"body"))
    + _TAG % (_GAP, rb"meta(?=\s+charset)"),
    re.IGNORECASE | re.DOTALL,
)
_UNFINISHED = re.compile(rb"\xef?\xbb?\xbf?%s(?:<[^>]*|<!--.*)?\Z" % _GAP, re.DOTALL)
_PAGE_NONCE = re.compile(rb"""<script\s[^>]*?\bnonce=["']?([\w+/=-]+)""", re.IGNORECASE)


def script_tag(room: str = "default", *, url_prefix: str = "/_waitroom", nonce: str | None = None) -> Markup:
    """The heartbeat script's tag, for a page that cannot have it added, or that uses its API."""
    return _tag(f"{url_prefix.rstrip('/')}/{room}/", nonce, worker=True)


def _tag(base_url: str, nonce: str | None, worker: bool) -> Markup:
    extra = Markup(' nonce="{}"').format(nonce) if nonce else Markup()
    if not worker:
        extra += Markup(" data-no-worker")
    return Markup('<script src="{}{}"{} defer></script>').format(base_url, ASSETS["waitroom.js"].url, extra)


def prepare(request: Request) -> None:
    """Have the app send a page in a form that we can read: as a body, and gzipped if compressed."""
    scope = request.scope
    if b"gzip" in request.headers.get(b"accept-encoding", b""):
        MutableHeaders(scope=scope)["accept-encoding"] = "gzip"
    if "http.response.pathsend" in (extensions := scope.get("extensions") or {}):
        scope["extensions"] = {
            name: it for name, it in extensions.items() if name != "http.response.pathsend"
        }


class Injector:
    """Stands in for `send` once an HTML response has started. What is no full page goes out unchanged."""

    def __init__(
        self, start: Message, request: Request, base_url: str, send: Send, give_up: Callable[[str], None]
    ) -> None:
        self._start = start
        self._headers = MutableHeaders(raw=[(name.lower(), value) for name, value in start["headers"]])
        self._destination = request.headers.get(b"sec-fetch-dest")
        self._request = request
        self._base_url = base_url
        self._send = send
        self._give_up = give_up
        self._held: bytes | None = b""
        self._gzipped = self._headers.get("content-encoding", "").lower() == "gzip"
        self._recompress: Callable[[bytes, bool], bytes] | None = None
        policies = (value.encode("latin-1") for value in self._headers.getlist("content-security-policy"))
        self._permit = csp.permit(policies, request.headers.get(b"host", b"").lower())

    def applies(self) -> bool:
        status, headers = self._start["status"], self._headers
        if status in (204, 205, 206) or 300 <= status < 400 or self._request.method == "HEAD":
            return False
        if self._request.is_htmx or self._destination not in (None, b"document", b"iframe", b"frame"):
            return False
        if headers.get("content-disposition", "").lower().startswith("attachment"):
            return False
        encoding = headers.get("content-encoding", "identity").lower()
        obstacle = self._permit.obstacle
        if encoding not in ("identity", "gzip"):
            obstacle = f"it is compressed with {encoding}"
        elif re.search(r"(?i)utf-(16|32)", headers["content-type"]):
            obstacle = "its charset is not compatible with ASCII"
        if obstacle:
            self._give_up(obstacle)
        return not obstacle

    async def __call__(self, message: Message) -> None:
        if message["type"] != "http.response.body":
            if self._held is not None:
                self._give_up("the server sends it straight from a file")
                await self._release(self._start)
            return await self._send(message)
        body, more = message.get("body", b""), message.get("more_body", False)
        if self._held is None:
            return await self._send({**message, "body": await self._encode(body, more)})

        body = self._held + body
        beginning = self._beginning(body)
        prologue = _PROLOGUE.match(beginning)
        assert prologue  # every part of it is optional
        is_page = bool(prologue[2])
        if more and not is_page and len(body) < LOOK_AHEAD and _UNFINISHED.match(beginning):
            self._held = body
            return None
        opened_as_page = (
            self._destination == b"document" and beginning.lstrip(b"\xef\xbb\xbf \r\n")[:1] == b"<"
        )
        if (is_page or opened_as_page) and b"/waitroom.js" not in beginning:
            body = await self._insert(self._tag_for(beginning), prologue.end(), body, more)
        await self._release(self._start)
        return await self._send({**message, "body": body})

    async def _release(self, start: Message) -> None:
        self._held = None
        await self._send(start)

    def _beginning(self, body: bytes) -> bytes:
        if not self._gzipped:
            return body[:LOOK_AHEAD]
        try:
            return zlib.decompressobj(_GZIP).decompress(body, LOOK_AHEAD)
        except zlib.error:
            return b"not gzip after all"

    def _tag_for(self, beginning: bytes) -> bytes:
        # A policy that is set outside this middleware shows only in the page's own scripts.
        found = _PAGE_NONCE.search(beginning)
        nonce = self._permit.nonce or (found[1].decode() if found else None)
        return _tag(self._base_url, nonce, self._permit.worker).encode()

    async def _insert(self, tag: bytes, at: int, body: bytes, more: bool) -> bytes:
        headers, length = self._headers, self._headers.get("content-length", "")
        for stale in ("content-length", "accept-ranges", "content-md5", "content-digest", "repr-digest"):
            del headers[stale]
        if headers.get("etag", "").startswith('"'):
            headers["etag"] = "W/" + headers["etag"]
        if self._gzipped:
            self._recompress = _recompressor(tag, at)
            body = await self._encode(body, more)
        else:
            body = body[:at] + tag + body[at:]
        if not more:
            headers["content-length"] = str(len(body))
        elif length.isdigit() and not self._gzipped:
            headers["content-length"] = str(int(length) + len(tag))
        self._start = {**self._start, "headers": headers.raw}
        return body

    async def _encode(self, body: bytes, more: bool) -> bytes:
        if self._recompress is None:
            return body
        if len(body) < OFF_THE_LOOP:
            return self._recompress(body, more)
        return await anyio.to_thread.run_sync(self._recompress, body, more)


def _recompressor(tag: bytes, at: int) -> Callable[[bytes, bool], bytes]:
    unpacker, packer = zlib.decompressobj(_GZIP), zlib.compressobj(4, wbits=_GZIP)

    def recompress(chunk: bytes, more: bool) -> bytes:
        nonlocal tag, unpacker
        text = unpacker.decompress(chunk)
        while rest := unpacker.unused_data:  # Django streams each chunk as a gzip member of its own
            unpacker = zlib.decompressobj(_GZIP)
            text += unpacker.decompress(rest)
        text, tag = text[:at] + tag + text[at:], b""
        return packer.compress(text) + packer.flush(zlib.Z_SYNC_FLUSH if more else zlib.Z_FINISH)

    return recompress
