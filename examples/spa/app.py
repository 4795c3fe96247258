"""A FastAPI API with two clients that send no cookie: a single-page app on another origin, and phone.py.

To a browser 127.0.0.1 and localhost are two sites, so one server can be both the page's host and the API's.
"""

import os
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.templating import Jinja2Templates
from pydantic import BaseModel, Field

from waitroom_mw import WaitingRoomMiddleware, get_visit

PAGE_ORIGIN = os.environ.get("EXAMPLE_URL", "http://127.0.0.1:8000")
API_ORIGIN = PAGE_ORIGIN.replace("127.0.0.1", "localhost")
PRICE = 24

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
    capacity=1,
    allow_origins=[PAGE_ORIGIN],  # for the waiting room's own answers
)


class Order(BaseModel):
    quantity: int = Field(ge=1, le=4)


@app.get("/", include_in_schema=False)
async def page(request: Request) -> Response:
    return templates.TemplateResponse(request, "index.html", {"api": API_ORIGIN})


@app.get("/api/offer")
async def offer() -> dict[str, int]:
    return {"price": PRICE}


@app.post("/api/orders")
async def place_order(order: Order, request: Request) -> dict[str, int]:
    get_visit(request).complete()
    return {"total": order.quantity * PRICE}
