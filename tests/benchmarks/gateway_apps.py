"""A bare route, and the least proxy that each HTTP client allows: GET only, with no streaming."""

import functools
import json
import os

import aiohttp
import httpx2
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route


def bare(_):
    async def hello(request):
        return PlainTextResponse("ok")

    return Starlette(routes=[Route("/{path}", hello)])


def on_aiohttp(upstream):
    client = functools.cache(lambda: aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()))

    async def fetch(path, headers):
        headers = [(name.decode(), value.decode()) for name, value in headers]
        async with client().get(upstream + path, headers=headers) as response:
            return response.status, response.raw_headers, await response.read()

    return proxy(fetch)


def on_httpx2(upstream):
    transport = httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_connections=100))

    async def fetch(path, headers):  # straight on the transport, which is httpx2's shortest way
        response = await transport.handle_async_request(
            httpx2.Request("GET", upstream + path, headers=headers)
        )
        return response.status_code, response.headers.raw, await response.aread()

    return proxy(fetch)


def proxy(fetch):
    async def app(scope, receive, send):
        if scope["type"] == "http":
            status, headers, body = await fetch(scope["path"], scope["headers"])
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": body})

    return app


def create():
    options = json.loads(os.environ["OPTIONS"])
    return {"bare": bare, "aiohttp": on_aiohttp, "httpx2": on_httpx2}[options["kind"]](options["upstream"])
