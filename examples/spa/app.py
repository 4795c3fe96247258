"""A FastAPI API with two clients that send no cookie: a single-page app on another origin, and phone.py.

To a browser 127.0.0.1 and localhost are two sites, so one server can be both the page's host and the API's.
"""

import os
from pathlib import Path

from database import Database
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.templating import Jinja2Templates
from pydantic import BaseModel, Field

from waitroom_mw import WaitingRoomMiddleware, get_visit

PAGE_ORIGIN = os.environ.get("EXAMPLE_URL", "http://127.0.0.1:8000")
API_ORIGIN = PAGE_ORIGIN.replace("127.0.0.1", "localhost")
PRICE = 24

database = Database("CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, key TEXT UNIQUE, total)")
templates = Jinja2Templates(Path(__file__).parent / "templates")
app = FastAPI()
app.add_middleware(  # for the API's answers
    CORSMiddleware,
    allow_origins=[PAGE_ORIGIN],
    allow_methods=["GET", "POST"],
    allow_headers=["Waitroom-Ticket"],
    expose_headers=["Waitroom-Ticket"],
)
app.add_middleware(
    WaitingRoomMiddleware,
    paths=["/api"],
    complete_on=["/api/receipts"],  # so that one can be fetched again without waiting
    capacity=1,
    allow_origins=[PAGE_ORIGIN],  # for the waiting room's own answers
    namespace=os.environ.get("EXAMPLE_NAMESPACE", "spa"),
)


class Order(BaseModel):
    quantity: int = Field(ge=1, le=4)
    key: str = Field(min_length=1, max_length=64)


@app.get("/", include_in_schema=False)
async def page(request: Request) -> Response:
    return templates.TemplateResponse(request, "index.html", {"api": API_ORIGIN})


@app.get("/api/offer")
async def offer() -> dict[str, int]:
    return {"price": PRICE}


@app.post("/api/orders")
async def place_order(order: Order, request: Request) -> dict[str, int]:
    """A client makes one idempotency key for each basket. However often it arrives, it makes one order."""
    total = order.quantity * PRICE
    await database.query("INSERT OR IGNORE INTO orders (key, total) VALUES (?, ?)", order.key, total)
    get_visit(request).complete()
    return await show_receipt(order.key)


@app.get("/api/receipts/{key}")
async def show_receipt(key: str) -> dict[str, int]:
    if not (found := await database.query("SELECT number, total FROM orders WHERE key = ?", key)):
        raise HTTPException(404)
    [(number, total)] = found
    return {"number": number, "total": total}
