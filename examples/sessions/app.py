"""An account page: "remember me", a list of devices, and a move from a SQL session table."""

import contextlib
import json
import os
import secrets
import sqlite3
import tempfile
from datetime import timedelta
from pathlib import Path
from urllib.parse import parse_qsl

import anyio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.templating import Jinja2Templates

from waitroom_mw.sessions import LockHeldError, SessionMiddleware

DATABASE = os.environ.get("OLD_DATABASE") or Path(tempfile.gettempdir(), "waitroom-example-sessions.sqlite3")
templates = Jinja2Templates(Path(__file__).parent)


class WithSets:
    """A serializer for JSON values and for sets, such as the basket."""

    def dumps(self, value: object) -> str:
        return json.dumps({"set": sorted(value)} if isinstance(value, set) else {"json": value})

    def loads(self, text: str) -> object:
        stored = json.loads(text)
        return set(stored["set"]) if "set" in stored else stored["json"]


def query(sql: str, *values: str) -> tuple[str] | None:
    with contextlib.closing(sqlite3.connect(DATABASE)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, data TEXT)")
        return database.execute(sql, values).fetchone()


def load_old_session(cookie: str) -> dict | None:
    """It blocks, so the middleware runs it in a thread."""
    row = query("SELECT data FROM sessions WHERE id = ?", cookie)
    return row and json.loads(row[0])


def old_login(request: Request) -> Response:
    """What the app did before the switch."""
    id = secrets.token_urlsafe()
    query("INSERT INTO sessions VALUES (?, ?)", id, json.dumps({"account": "demo", "basket": ["lantern"]}))
    response = RedirectResponse("/", 303)
    response.set_cookie("old_session", id, httponly=True)
    response.delete_cookie("session")
    return response


async def act(request: Request) -> Response:
    session, form = request.session, dict(parse_qsl((await request.body()).decode()))
    match request.path_params["action"]:
        case "login" if form.get("name"):
            session.regenerate(user=form["name"])  # a real app checks a password first
            session.set_expiry(30 * 86_400 if "remember" in form else 0)
            data = await session.user_data()
            data["logins"] = data.get("logins", 0) + 1
            session.flash(f"Login number {data['logins']}, over all devices.")
        case "add" if form.get("item"):
            session["basket"] = {*session.get("basket", ()), form["item"]}
        case "export":
            try:
                async with session.store.lock("export", owner=session.user, reason="the order export"):
                    await anyio.sleep(3)
                session.flash("Exported.")
            except LockHeldError as error:
                session.flash(str(error))
        case "logout":
            session.clear()
        case "end" if session.user:
            await session.end_session(form.get("handle", ""))
        case "end-others" if session.user:
            await session.end_other_sessions()
    return RedirectResponse("/", 303)


async def home(request: Request) -> Response:
    session = request.session
    context = {
        "user": session.user,
        "basket": session.get("basket", ()),
        "messages": await session.take_flashes(),
        "sessions": await session.list_sessions() if session.user else [],
    }
    return templates.TemplateResponse(request, "account.html", context)


app = Starlette(
    routes=[
        Route("/", home),
        Route("/old-login", old_login, methods=["POST"]),
        Route("/{action}", act, methods=["POST"]),
    ]
)
app.add_middleware(
    SessionMiddleware,
    secret_key=os.environ["WAITROOM_SECRET"],
    namespace=os.environ.get("EXAMPLE_NAMESPACE", "sessions"),
    absolute_timeout=timedelta(days=90),
    serializer=WithSets(),
    legacy_cookie="old_session",
    legacy_loader=load_old_session,
    legacy_user_key="account",
)
