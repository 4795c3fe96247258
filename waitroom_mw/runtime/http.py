"""One blocking HTTP request, for the commands and for a webhook's thread. It logs no URL."""

import http.client
import urllib.error
import urllib.request
from collections.abc import Mapping
from email.message import Message
from typing import NamedTuple

TIMEOUT = 10
LONGEST = 20_000_000


class Response(NamedTuple):
    status: int
    headers: Message
    body: bytes


class UnreachableError(OSError):
    def __init__(self, url: str, cause: object) -> None:
        super().__init__(f"cannot reach {url}: {cause}")
        self.cause = cause


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        """A token must not follow a redirect to another host."""


def fetch(method: str, url: str, headers: Mapping[str, str], body: bytes | None = None) -> Response:
    if not url.startswith(("http://", "https://")):
        raise UnreachableError(url, "it does not start with http:// or https://")
    try:
        request = urllib.request.Request(url, body, dict(headers), method=method)
        try:
            response = urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return Response(response.status, response.headers, response.read(LONGEST))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UnreachableError(url, getattr(error, "reason", error)) from None
