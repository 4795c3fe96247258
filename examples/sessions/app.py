"""An app that moves from a SQL session table to waitroom_mw's sessions, and logs nobody out."""

import contextlib
import html
import json
import os
import secrets
import sqlite3
import tempfile
from pathlib import Path

import anyio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from waitroom_mw.sessions import LockHeldError, SessionMiddleware

DATABASE = os.environ.get("OLD_DATABASE") or Path(tempfile.gettempdir(), "waitroom-example-sessions.sqlite3")
ACTIONS = ("old-login", "login", "add", "export", "logout", "logout-everywhere")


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
    query("INSERT INTO sessions VALUES (?, ?)", id, json.dumps({"account": "demo", "cart": ["lantern"]}))
    response = RedirectResponse("/", 303)
    response.set_cookie("old_session", id, httponly=True)
    response.delete_cookie("session")
    return response


async def act(request: Request) -> Response:
    session = request.session
    match request.path_params["action"]:
        case "login":
            session.regenerate(user="demo")
            data = await session.user_data()
            data["logins"] = data.get("logins", 0) + 1
            session.flash(f"Login number {data['logins']}, over all devices.")
        case "add":
            session.setdefault("cart", []).append("candle")
        case "export":
            try:
                async with session.store.lock("export", owner=session.user, reason="the order export"):
                    await anyio.sleep(3)
                session.flash("Exported.")
            except LockHeldError as error:
                session.flash(str(error))
        case "logout":
            session.clear()
        case "logout-everywhere" if session.user:
            await session.store.end_sessions(session.user)
    return RedirectResponse("/", 303)


async def home(request: Request) -> Response:
    session = request.session
    lines = [*await session.take_flashes(), f"User: {session.user}", f"Cart: {session.get('cart', [])}"]
    paragraphs = "".join(f"<p>{html.escape(line)}</p>" for line in lines)
    buttons = " ".join(f'<button formaction="/{action}">{action}</button>' for action in ACTIONS)
    return HTMLResponse(
        f'<!doctype html><title>Sessions</title>{paragraphs}<form method="post">{buttons}</form>'
    )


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
    legacy_cookie="old_session",
    legacy_loader=load_old_session,
    legacy_user_key="account",
)
