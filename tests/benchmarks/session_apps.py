"""One small app, under each way of keeping sessions."""

import itertools
import json
import os
import secrets
import threading

import psycopg
import redis
import starsessions
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import sessions as cookie_sessions
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starsessions.stores.redis import RedisStore

from tests.support.shop import SECRET
from waitroom_mw.sessions import SessionMiddleware, SessionStore

DATA = {"name": "a shopper", "roles": ["member"], "cart": [{"item": 1017, "count": 2}], "csrf": "x" * 32}
numbers = itertools.count()


async def bare(request):
    return PlainTextResponse("a shopper")


async def login(request):
    request.session.update(DATA)
    return PlainTextResponse("a shopper")


async def read(request):
    return PlainTextResponse(request.session["name"])


async def write(request):
    request.session["seen"] = next(numbers)
    return PlainTextResponse(request.session["name"])


class Blocking:
    """A read and a write for every request, each in a thread."""

    def __init__(self, app, load, save):
        self.app, self.load, self.save = app, load, save

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        known = HTTPConnection(scope).cookies.get("session")
        id = known or secrets.token_hex()
        scope["session"] = json.loads(await run_in_threadpool(self.load, id)) if known else {}

        async def save_and_send(message):
            if message["type"] == "http.response.start":
                await run_in_threadpool(self.save, id, json.dumps(scope["session"]))
                if not known:
                    message["headers"].append((b"set-cookie", f"session={id}".encode()))
            await send(message)

        return await self.app(scope, receive, save_and_send)


def on_sql(app, url):
    local = threading.local()

    def execute(*statement):
        if not hasattr(local, "connection"):
            local.connection = psycopg.connect(url, autocommit=True)
        return local.connection.execute(*statement)

    execute("CREATE TABLE sessions (id text PRIMARY KEY, data text)")
    upsert = "INSERT INTO sessions VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET data = excluded.data"
    return Blocking(
        app,
        lambda id: execute("SELECT data FROM sessions WHERE id = %s", [id]).fetchone()[0],
        lambda id, data: execute(upsert, [id, data]),
    )


def create():
    options = json.loads(os.environ["OPTIONS"])
    kind, url = options["kind"], options.get("url")
    handlers = {"/read": read, "/write": write, "/login": login}
    app = Starlette(routes=[Route(path, bare if kind == "bare" else each) for path, each in handlers.items()])
    match kind:
        case "sql":
            return on_sql(app, url)
        case "sync":
            client = redis.Redis.from_url(url)
            return Blocking(app, client.get, lambda id, data: client.set(id, data, ex=86_400))
        case "starsessions":
            store = RedisStore(connection=redis.asyncio.Redis.from_url(url))
            app.add_middleware(starsessions.SessionAutoloadMiddleware)
            app.add_middleware(starsessions.SessionMiddleware, store=store, lifetime=86_400)
        case "cookie":
            app.add_middleware(cookie_sessions.SessionMiddleware, secret_key=SECRET)
        case "ours":
            app.add_middleware(SessionMiddleware, secret_key=SECRET, store=url)
        case "cold":
            app.add_middleware(SessionMiddleware, secret_key=SECRET, store=SessionStore(url, cache_entries=0))
    return app
