"""A proxy that a test can make slow, hanging or failing."""

import asyncio

from starlette.responses import PlainTextResponse


class Proxy:
    def __init__(self, app):
        self.app = app
        self.under = "/"  # the paths that it troubles
        self.delay = 0  # each way, in seconds
        self.hangs = False
        self.status = None
        self.drops_cookies = False
        self.posts = []  # the paths of those that came for the app itself

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if scope["method"] == "POST" and not scope["path"].startswith("/_waitroom"):
            self.posts.append(scope["path"])
        if self.drops_cookies:
            scope["headers"] = [header for header in scope["headers"] if header[0] != b"cookie"]
        if not scope["path"].startswith(self.under):
            return await self.app(scope, receive, send)

        async def send_late(message):
            if message["type"] == "http.response.start":
                await asyncio.sleep(self.delay)
            await send(message)

        await asyncio.sleep(self.delay)
        while self.hangs:  # noqa: ASYNC110 - the test sets it from another thread
            await asyncio.sleep(0.02)
        app = PlainTextResponse("The proxy says no", self.status) if self.status else self.app
        return await app(scope, receive, send_late)
