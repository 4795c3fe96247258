"""Where a visit came from. Waiting would lose the Referer of its first request, so a cookie keeps it.

The cookie is not signed, since a visitor can send any Referer anyway.
"""

from urllib.parse import quote, unquote

from waitroom_mw.runtime.cookies import CookieReader, Header
from waitroom_mw.web.request import Request
from waitroom_mw.web.site import Site

LONGEST = 600


class Referers:
    def __init__(self, site: Site, room: str) -> None:
        self._site = site
        self._cookie = CookieReader(f"waitroom_{room}_from", LONGEST)

    def remember(self, request: Request) -> list[Header]:
        """For a request that starts a visit. One that our own page has sent again changes nothing."""
        page = request.page_named_by(b"referer") or ""
        if page == request.own_url or page.startswith(request.url(self._site.url_prefix + "/")):
            return []
        value = quote(request.headers.get(b"referer", b""), "/:?=&")
        if len(value) > LONGEST:
            value = value.partition("?")[0][:LONGEST]
        request.first_referer = value
        if not value and not self._sent(request):
            return []
        return [self._site.cookies.header(self._cookie.name, value or None, https=request.https)]

    def recall(self, request: Request) -> str | None:
        value = self._sent(request) if request.first_referer is None else request.first_referer
        return unquote(value) or None

    def _sent(self, request: Request) -> str:
        return next(iter(self._cookie.values(request.headers.get(b"cookie", b""))), b"").decode("latin-1")
