"""A ticket shop with a line for each event, a draw at the opening, members, invitations and bot limits."""

import os
import re
import time
from pathlib import Path

from database import Database
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.templating import Jinja2Templates

from waitroom_mw import Room, WaitingRoomMiddleware, get_visit
from waitroom_mw.admin import Admin
from waitroom_mw.sale import (
    AddressLimit,
    Invitations,
    Members,
    OnePerAccount,
    Opening,
    PassLimit,
    ProofOfWork,
)
from waitroom_mw.sessions import SessionMiddleware

NAMESPACE = os.environ.get("EXAMPLE_NAMESPACE", "tickets")
EVENTS = {7: "Night of Lanterns", 8: "Winter Quartet"}
database = Database(
    "CREATE TABLE IF NOT EXISTS tickets (number INTEGER PRIMARY KEY, event, account, UNIQUE (event, account))"
)
templates = Jinja2Templates(Path(__file__).parent / "templates")


def event_of(parameters: dict[str, str]) -> int | None:
    number = int(parameters["id"]) if parameters["id"].isdecimal() else None
    return number if number in EVENTS else None


def account_of(connection: HTTPConnection) -> str | None:
    return connection.session.user


def is_member(connection: HTTPConnection) -> bool:
    return connection.session.get("member", False)


def way_back(request: Request) -> str:
    """Anyone can write a link with `next`, so only a path on this site is followed."""
    wanted = request.query_params.get("next", "")
    return wanted if re.fullmatch(r"/(?![/\\])[!-~]*", wanted) else "/"


async def home(request: Request) -> Response:
    if request.method == "POST":
        form = await request.form()
        if not (name := str(form.get("name", "")).strip()[:40]):
            raise HTTPException(400, "Give a name to log in")
        request.session.regenerate(user=name)  # a real app checks a password first
        request.session["member"] = "member" in form
        return RedirectResponse(way_back(request), 303)
    return templates.TemplateResponse(request, "tickets.html", {"events": EVENTS})


async def event(request: Request) -> Response:
    """An account buys one ticket for an event, however often its form arrives."""
    if (number := event_of(request.path_params)) is None:
        raise HTTPException(404)
    if request.method != "POST":
        return templates.TemplateResponse(request, "tickets.html", {"event": EVENTS[number]})
    if not (account := account_of(request)):
        raise HTTPException(403, "Log in to buy a ticket")
    await database.query("INSERT OR IGNORE INTO tickets (event, account) VALUES (?, ?)", number, account)
    ticket = await database.value(
        "SELECT number FROM tickets WHERE event = ? AND account = ?", number, account
    )
    get_visit(request).complete()
    return RedirectResponse(f"/tickets/{ticket}", 303)


async def receipt(request: Request) -> Response:
    """It has an address of its own outside the room, so a reload neither buys again nor waits."""
    ticket = request.path_params["number"]
    number = await database.value(
        "SELECT event FROM tickets WHERE number = ? AND account = ?", ticket, account_of(request)
    )
    if number is None:
        raise HTTPException(404)
    return templates.TemplateResponse(request, "tickets.html", {"event": EVENTS[number], "ticket": ticket})


room = Room("events", paths=["/events/{id}"], key=event_of, capacity={7: 1, 8: 5}, title=EVENTS)
features = [
    Opening(at=float(os.environ.get("EXAMPLE_STARTED", time.time())) + 45),
    OnePerAccount(account_of, login_url="/"),
    Members(is_member),
    Invitations(),
    ProofOfWork(difficulty=10),
    AddressLimit(tickets=100),
    PassLimit(requests=120),
    Admin(),
]
app = Starlette(
    routes=[
        Route("/", home, methods=["GET", "POST"]),
        Route("/events/{id}", event, methods=["GET", "POST"]),
        Route("/tickets/{number}", receipt),
    ],
    middleware=[  # the sessions come first, so that the room's features can read them
        Middleware(SessionMiddleware, secret_key=os.environ["WAITROOM_SECRET"], namespace=NAMESPACE),
        Middleware(WaitingRoomMiddleware, rooms=[room], features=features, namespace=NAMESPACE),
    ],
)
