"""One HTTP request, for the commands that need no more."""

import http.client
import urllib.error
import urllib.request
from collections.abc import Mapping
from email.message import Message
from typing import NamedTuple

import click

TIMEOUT = 10
LONGEST = 20_000_000


class Response(NamedTuple):
    status: int
    headers: Message
    body: bytes


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        """A token must not follow a redirect to another host."""


def fetch(method: str, url: str, headers: Mapping[str, str], body: bytes | None = None) -> Response:
    if not url.startswith(("http://", "https://")):
        raise click.ClickException(f"{url!r} does not start with http:// or https://")
    try:
        request = urllib.request.Request(url, body, dict(headers), method=method)
        try:
            response = urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return Response(response.status, response.headers, response.read(LONGEST))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise click.ClickException(f"cannot reach {url}: {getattr(error, 'reason', error)}") from None
