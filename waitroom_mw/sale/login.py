"""The link to the app's login page, with the way back in its query."""

from urllib.parse import parse_qs, urlencode, urlsplit

from starlette.datastructures import URL

from waitroom_mw.web.gate import Gate
from waitroom_mw.web.request import Request, local_url


def login_link(login_url: str, parameter: str | None, page: str, request: Request) -> str:
    """A login page on another host gets the whole address of `page`. A parameter that is there stays."""
    parts = urlsplit(login_url)
    if parameter is None or parameter in parse_qs(parts.query, keep_blank_values=True):
        return login_url
    if parts.netloc not in ("", URL(scope=request.scope).netloc):
        page = whole_url(page, request)
    query = "&".join(filter(None, [parts.query, urlencode({parameter: page})]))
    return parts._replace(query=query).geturl()


def whole_url(path: str, request: Request) -> str:
    """The address of a path on the host that the request came to."""
    return f"{'https' if request.https else 'http'}://{URL(scope=request.scope).netloc}{path}"


def wanted_page(gate: Gate, request: Request) -> str:
    """The page that a joining visitor is on, or is waiting for."""
    ours = gate.url(request, "")
    is_page = request.wants_html and (request.method == "GET" or request.own_url.startswith(ours))
    page = request.own_url if is_page else request.page_named_by(b"referer")
    if page and page.startswith(ours):  # the wait page at its own address, or one of its forms
        page = parse_qs(urlsplit(page).query).get("next", [""])[0]
    return local_url(page) if page else gate.entrance(request)
