"""Stands for the shop's load balancer. `AddressLimit` needs a public address, and loopback has none."""

from starlette.types import Receive, Scope, Send
from tickets.app import app as shop

FORWARDED = (b"x-forwarded-for", b"203.0.113.7")  # every visitor's address, from a range kept for examples


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if "headers" in scope:
        scope = {**scope, "headers": [*scope["headers"], FORWARDED]}
    await shop(scope, receive, send)
