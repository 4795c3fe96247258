"""Sending the files that features offer."""

from collections.abc import AsyncIterator

from waitroom_mw.feature import Download, Request, Response
from waitroom_mw.room import Line

_POLICY = b"default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"


async def serve(download: Download, name: str, line: Line, request: Request) -> Response:
    """A page opens in the browser, and any other file is saved."""
    shown = "inline" if download.content_type == "text/html" else "attachment"
    headers = [
        (b"content-type", f"{download.content_type}; charset=utf-8".encode()),
        (b"content-disposition", f'{shown}; filename="{line.id.room}-{name}"'.encode()),
        (b"cache-control", b"no-store"),
        (b"content-security-policy", _POLICY),
        (b"x-content-type-options", b"nosniff"),
    ]
    if request.method == "HEAD":
        return Response(200, b"", headers)
    pieces = download.write(line)
    first = await anext(pieces, "")  # before the response starts, so that an error still gets its status

    async def stream() -> AsyncIterator[bytes]:
        yield first.encode()
        async for piece in pieces:
            yield piece.encode()

    return Response(200, b"", headers, stream=stream())
