"""A strict Content-Security-Policy. The heartbeat script finds the nonce by itself."""

import secrets
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

View = Callable[[HttpRequest], HttpResponse]


def nonce_policy(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        nonce = request.csp_nonce = secrets.token_urlsafe()
        response = get_response(request)
        response["Content-Security-Policy"] = (
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; "
            "connect-src 'self'; worker-src 'self'"  # for the heartbeats
        )
        return response

    return middleware
