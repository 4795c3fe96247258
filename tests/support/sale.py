"""What the tests of the sale's features share."""

import hashlib
import itertools

PAGE = "http://testserver/checkout?show=1"


def positions(visitors):
    """In a paused or full room. The first round makes everyone present."""
    return [[visitor.poll()["position"] for visitor in visitors] for _ in range(2)][1]


def joins(shop, **cookies):
    visitor = shop.visitor()
    visitor.cookies |= cookies
    visitor.first = visitor.join()
    return visitor


def is_member(connection):
    return "member" in connection.cookies


def panel(shop):
    shop.tick()
    return shop.admin("GET").json()["features"][0]["facts"]


def solve(answer, wrongly=False):
    def is_solution(text):
        return f"{int.from_bytes(hashlib.sha256(text.encode()).digest()):0256b}".startswith(
            "0" * answer["difficulty"]
        )

    texts = (f"{answer['challenge']}:{number}" for number in itertools.count())
    return next(text for text in texts if is_solution(text) != wrongly)


def solved(visitor, solution=None):
    return visitor.post("/_waitroom/default/join", {"waitroom-solution": solution or solve(visitor.join())})
