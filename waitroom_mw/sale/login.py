"""The link to the app's login page, with the way back in its query."""

from urllib.parse import parse_qs, urlencode, urlsplit

from starlette.datastructures import URL

from waitroom_mw.feature import Request, Visitor, local_url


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


def wanted_page(visitor: Visitor) -> str:
    """The page that a joining visitor is on, or is waiting for."""
    ours = visitor.endpoint_url("")
    is_page = visitor.wants_html and (visitor.method == "GET" or visitor.own_url.startswith(ours))
    page = visitor.own_url if is_page else visitor.page_named_by(b"referer")
    if page and page.startswith(ours):  # the wait page at its own address, or one of its forms
        page = parse_qs(urlsplit(page).query).get("next", [""])[0]
    return local_url(page) if page else visitor.entrance
