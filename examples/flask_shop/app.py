"""A Flask shop behind a2wsgi. Flask stays as it is, and its handlers run in threads."""

import os

from a2wsgi import WSGIMiddleware
from flask import Flask, redirect, request

from waitroom_mw import WaitingRoomMiddleware, get_visit

HEAD = """<!doctype html><html lang="en"><title>Kite Shop</title>
<meta name="viewport" content="width=device-width, initial-scale=1">"""

shop = Flask(__name__)


def page(heading, body):
    return f"{HEAD}<h1>{heading}</h1>{body}"


@shop.get("/")
def home():
    return page("Kite Shop", '<a href="/checkout">Buy a kite</a>. It serves one browser at a time.')


@shop.get("/checkout")
def checkout():
    return page("Checkout", '<form method="post"><button>Pay</button></form>')


@shop.post("/checkout")
def pay():
    get_visit(request).complete()
    return redirect("/thanks", 303)


@shop.get("/thanks")
def thanks():
    return page("Thank you", "Your slot has gone to the next in line.")


app = WaitingRoomMiddleware(
    WSGIMiddleware(shop),
    paths=["/checkout"],
    capacity=1,
    title="Kite Shop",
    namespace=os.environ.get("EXAMPLE_NAMESPACE", "flask_shop"),
)
