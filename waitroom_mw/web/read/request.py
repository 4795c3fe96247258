"""Reading a request, once. An admitted request's body is left alone."""

import functools
import ipaddress
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urljoin, urlsplit

import anyio
from starlette.types import Message, Receive, Scope

from waitroom_mw.display.languages import Languages, wishes
from waitroom_mw.room import Line
from waitroom_mw.runtime.cookies import Header, came_over_https, request_headers
from waitroom_mw.runtime.translations import Translations, translated
from waitroom_mw.web.read import front_ends
from waitroom_mw.web.read.conditions import Reading
from waitroom_mw.web.read.site import Site
from waitroom_mw.web.read.tickets import CACHED_LENGTH, HEADER, Receipt, Tickets, read_cached

SAFE_METHODS = ("GET", "HEAD")
READS = (*SAFE_METHODS, "WEBSOCKET")
MAX_URL = 16_384  # escaped once more, as `next`, it still fits the 64 KiB that servers take
LATE_RECEIPT = 3_600_000  # for how long after a stay its receipt may still be reached
MAX_BODY = 8192
BODY_TIME = 10
DISCARD_TIME = 1
_FRAMES = (None, b"document", b"iframe", b"frame")
_PATH_CHARACTERS = "/%:@!$&()*+,;=[]~"
_URL_CHARACTERS = _PATH_CHARACTERS + "?#"


class Request:
    __slots__ = ("headers", "method", "receive", "root", "scope")

    def __init__(self, scope: Scope, receive: Receive, root: str) -> None:
        self.scope = scope
        self.receive = receive
        self.root = root
        self.method: str = scope.get("method", "WEBSOCKET")
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        if len(self.headers) < len(scope["headers"]):
            self.headers = request_headers(scope)

    @property
    def https(self) -> bool:
        return came_over_https(self.scope, self.headers)

    @property
    def wants_html(self) -> bool:
        return b"text/html" in self.headers.get(b"accept", b"").lower()

    @property
    def may_be_page(self) -> bool:
        """Whether the response may be shown as a page, by the browser or by a library."""
        sent = self.headers
        return (b"accept" in sent and self.wants_html) or b"hx-request" in sent or b"x-up-version" in sent

    @property
    def likely_keeps_cookies(self) -> bool:
        """Whether it comes from a browser, or from a client that has a cookie already."""
        return self.wants_html or bool(self.headers.get(b"cookie")) or b"sec-fetch-site" in self.headers

    @property
    def calls_an_api(self) -> bool:
        """Whether it is a write or has a credential, and comes from no browser."""
        sent = self.headers
        if self.wants_html or b"sec-fetch-site" in sent or b"origin" in sent:
            return False
        return self.method not in READS or b"authorization" in sent or b"x-api-key" in sent

    @property
    def has_body(self) -> bool:
        """Whether it may have one. Over HTTP/2, no header need say so."""
        if (length := self.headers.get(b"content-length")) is not None:
            return length != b"0"
        return self.method not in (*READS, "WEBSOCKET") or b"transfer-encoding" in self.headers

    @property
    def sends_form(self) -> bool:
        return self.headers.get(b"content-type", b"").startswith(b"application/x-www-form-urlencoded")

    def in_own_language(self, texts: Translations) -> str | None:
        """The translation that suits the sender best."""
        return translated(texts, wishes(self.headers)) if texts else None

    @property
    def client(self) -> str:
        """The address that the server reports. For IPv6 its /64, all of which one household has."""
        return _network((self.scope.get("client") or ("",))[0])

    @property
    def library(self) -> front_ends.Library | None:
        """The navigation library that sent this."""
        return front_ends.library_of(self.headers)

    @property
    def library_navigates(self) -> bool:
        return self.method == "GET" and front_ends.navigates(self.library, self.headers)

    @property
    def runs_script(self) -> bool:
        """Whether a script in the response would run."""
        if library := self.library:
            return front_ends.runs_our_tag(library, self.headers)
        # A navigation that a service worker passes on keeps its Accept, but has no destination.
        destination = self.headers.get(b"sec-fetch-dest")
        return destination in _FRAMES or (destination == b"empty" and self.wants_html)

    @property
    def sent_from(self) -> str | None:
        """The page of this site that was open when this was sent."""
        return self.page_named_by(b"hx-current-url") or self.page_named_by(b"referer")

    @property
    def speculative(self) -> bool:
        """Nobody may be waiting for the answer, so it takes no place and no slot."""
        if self.method != "GET":
            return self.method == "HEAD"
        ordinary = self.headers.get(b"cookie") and front_ends.PREFETCH_MARKS.isdisjoint(self.headers)
        return not ordinary and front_ends.is_speculative(self.headers)

    @property
    def is_preflight(self) -> bool:
        """Whether this is a browser's CORS preflight, and not just any OPTIONS."""
        sent = self.headers
        return self.method == "OPTIONS" and b"origin" in sent and b"access-control-request-method" in sent

    @property
    def cross_origin(self) -> bool:
        if site := self.headers.get(b"sec-fetch-site"):  # sent only over HTTPS, or to localhost
            return site not in (b"same-origin", b"none")
        origin = self.headers.get(b"origin")
        return origin is not None and not self._is_our_host(origin.partition(b"://")[2])

    @property
    def cookies_withheld(self) -> bool:
        """A cross-site POST comes without our Lax cookie, even from a visitor who has one."""
        if self.method in SAFE_METHODS:
            return False
        site = self.headers.get(b"sec-fetch-site")
        return site == b"cross-site" if site else self.cross_origin

    @property
    def linked_from_elsewhere(self) -> bool:
        """Whether another site led here. Such a request comes without a SameSite=Strict cookie."""
        if site := self.headers.get(b"sec-fetch-site"):
            return site == b"cross-site"
        return b"referer" in self.headers and self.page_named_by(b"referer") is None

    @property
    def may_be_reload(self) -> bool:
        """Whether the browser has marked this as a reload. It marks the redirects after a POST alike."""
        return bool(re.search(rb"max-age=0|no-cache", self.headers.get(b"cache-control", b"")))

    def let_go(self) -> None:
        """After the response. The scope holds the visit, and a cycle would wait for the garbage collector."""
        self.scope, self.receive = {}, _nothing_more

    async def discard_body(self) -> None:
        """Hypercorn drops a whole HTTP/2 connection when a body arrives after its response."""
        with anyio.move_on_after(DISCARD_TIME):
            while (await self.receive()).get("more_body"):
                pass

    async def fields(self) -> dict[str, Any]:
        """A small body for one of our own endpoints, as JSON or a form. Raises ValueError with the cause."""
        body = b""
        with anyio.move_on_after(BODY_TIME) as slow:
            while len(body) <= MAX_BODY:
                message = await self.receive()
                body += message.get("body", b"")
                if not message.get("more_body"):
                    break
        self.receive = _nothing_more
        if slow.cancelled_caught or len(body) > MAX_BODY:
            raise ValueError(f"send up to {MAX_BODY:,} bytes, within {BODY_TIME} s")
        if self.sends_form and not body.lstrip().startswith(b"{"):  # curl -d calls JSON a form
            pairs = parse_qsl(body.decode(), keep_blank_values=True)
            if len(dict(pairs)) < len(pairs):
                raise ValueError("the form has a field twice")
            return dict(pairs)
        try:
            fields = json.loads(body or "{}")
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the body is neither JSON nor a URL-encoded form: {error}") from None
        if not isinstance(fields, dict):
            raise ValueError("the body must be a JSON object")
        return fields

    def query(self, name: str) -> str | None:
        query = self.scope.get("query_string", b"")[: 4 * MAX_URL]
        return dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True)).get(name) if query else None

    def url(self, path: str) -> str:
        """The address of one of the app's paths, under the root that the app is served at."""
        return local_url(quote(self.root.rstrip("/") + path)) if self.root else path

    @property
    def own_url(self) -> str:
        """The address as the browser spelled it: to an app, %2F may be something else than a slash."""
        scope = self.scope
        return _address(self.root, scope["path"], scope.get("raw_path"), scope.get("query_string", b""))

    def page_named_by(self, header: bytes) -> str | None:
        """The address in a header such as Referer, if it is on this site."""
        try:
            parts = urlsplit(self.headers.get(header, b"").decode("latin-1"))
        except ValueError:
            return None
        vouched = self.headers.get(b"sec-fetch-site") == b"same-origin"
        if not parts.netloc or not (vouched or self._is_our_host(parts.netloc.encode("latin-1"))):
            return None
        return local_url(parts._replace(scheme="", netloc="").geturl())

    def page_at(self, location: bytes) -> str | None:
        """The address to which a redirect of this request leads, if it is on this site."""
        try:
            parts = urlsplit(urljoin(self.own_url, location.decode("latin-1")))
        except ValueError:
            return None
        if (parts.scheme or parts.netloc) and not self._is_our_host(parts.netloc.encode("latin-1")):
            return None
        return local_url(parts._replace(scheme="", netloc="").geturl())

    def _is_our_host(self, host: bytes) -> bool:
        ours = (self.headers.get(b"host"), self.headers.get(b"x-forwarded-host"))
        return host.lower() in (each.lower() for each in ours if each)


class Visitor(Request):
    """A request to one line, with the ticket that it brought."""

    __slots__ = ("arrived", "languages", "line", "proof", "site", "ticket", "tickets")

    def __init__(
        self, scope: Scope, receive: Receive, root: str, parts: tuple[Line, Site, Tickets, Languages]
    ) -> None:
        Request.__init__(self, scope, receive, root)
        self.line, self.site, self.tickets, self.languages = parts
        self.arrived = 0
        """The order that a newcomer gets in a rush, however long they are held up here."""
        cookies = self.headers.get(b"cookie", b"")
        if HEADER in self.headers or len(cookies) > CACHED_LENGTH:
            self.ticket, self.proof = self.tickets.read(cookies, self.headers.get(HEADER, b""))
        else:
            self.ticket, self.proof = read_cached(self.tickets, cookies)

    @property
    def text(self) -> Mapping[str, str]:
        """The room's texts, in the visitor's language."""
        return self.languages.text(self.headers)

    @property
    def receipt(self) -> Receipt | None:
        return self.tickets.receipt.find([], self.headers.get(b"cookie", b""))

    def ticket_cookies(self, signed: str) -> list[Header]:
        """Return the headers that give this browser a new ticket."""
        return self.tickets.set_ticket(signed, self.headers.get(b"cookie", b""), self.https)

    def endpoint_url(self, endpoint: str) -> str:
        return self.url(f"{self.site.url_prefix}/{self.line.name}/{endpoint}")

    @property
    def was_admitted(self) -> bool:
        """Whether the ticket has, or lately had, a pass: as far as this worker can tell by itself."""
        ticket, client = self.ticket, self.line.client
        if self.proof:
            return client.view.time() < self.proof.stay_ends + LATE_RECEIPT
        return ticket is not None and (ticket.observed or ticket.id in client.passes.held)

    @property
    def needs_script(self) -> bool:
        """Whether the line adds the heartbeat script to pages."""
        return self.site.inject_script and self.line.settings.heartbeat is not None

    @property
    def entrance(self) -> str:
        return self.url(self.line.entrance)

    @property
    def from_trusted_origin(self) -> bool:
        return self.headers.get(b"origin") in self.site.allow_origins

    @property
    def from_foreign_origin(self) -> bool:
        """Whether a page that we do not trust made the browser send this."""
        return self.cross_origin and not self.from_trusted_origin

    @property
    def may_hide_ticket(self) -> bool:
        """Whether the browser keeps back any ticket that it has, so that a new one could overwrite it."""
        return self.cookies_withheld or (self.site.cookies.strict and self.linked_from_elsewhere)

    @property
    def from_protected_page(self) -> bool:
        """Whether the page that sent this belongs to the same line, and so has the heartbeat already."""
        page = self.sent_from
        return bool(page and self.guards(page))

    def guards(self, url: str) -> bool:
        """Whether an address on this site belongs to the same line."""
        parameters = self._path_parameters(url)
        return parameters is not None and parameters == self._path_parameters(self.own_url)

    def _path_parameters(self, url: str) -> dict[str, str] | None:
        """Those that pick one of the room's lines, or None for an open address."""
        parts, room = urlsplit(url), self.line.config
        path, link = unquote(parts.path), Reading.of_link(parts.query)
        for reading in (path.removeprefix(self.root.rstrip("/")), path):
            segments = [segment for segment in reading.split("/") if segment]
            exempt = [it for it in room.exclude if it.match(segments) is not None and link.surely_meets(it)]
            for rule in room.paths:
                parameters = rule.match(segments)
                if (
                    parameters is not None
                    and link.may_meet(rule)
                    and not any(it.lifts(rule) for it in exempt)
                ):
                    return parameters if room.key else {}
        return None


async def _nothing_more() -> Message:
    return {"type": "http.request"}


@functools.lru_cache(1024)
def _network(host: str) -> str:
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host[:64]
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


@functools.lru_cache(128)
def _address(root: str, path: str, raw_path: bytes | None, query: bytes) -> str:
    root = root.rstrip("/")
    # A middleware that rewrites the path may leave the raw one as it was.
    url = quote(raw_path, _PATH_CHARACTERS) if raw_path and unquote(raw_path) == path else quote(path)
    if not (path + "/").startswith(root + "/"):
        url = quote(root) + url
    return local_url(f"{url}?{quote(query, _URL_CHARACTERS)}" if query else url)


def local_url(url: str | None) -> str:
    """`url` if no browser could take it for another site's, and else the home page."""
    if url and len(url) > MAX_URL:
        url = url.partition("?")[0]  # the page without its query is nearer than the home page
    if not url or len(url) > MAX_URL or not re.match(r"/(?![/\\])", url):
        return "/"
    return quote(url, _URL_CHARACTERS, errors="replace")
