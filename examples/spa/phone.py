"""Stands for a phone app: it keeps no cookies, and sends its ticket in a header.

While `examples/run spa` runs: .venv/bin/python examples/spa/phone.py http://127.0.0.1:8000
"""

import secrets
import sys
import time
from collections.abc import Callable
from typing import Any

import httpx2


class Api:
    def __init__(self, client: httpx2.Client, sleep: Callable[[float], None] = time.sleep) -> None:
        self._client = client
        self._sleep = sleep

    def wait(self) -> None:
        """Begins a visit. A call might not, as GETs pass without one for a while after an order."""
        while self._follow(self._ask("join")) != "pass":
            pass

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Waits in line if need be, and then sends a refused request again, as it never reached the app."""
        while "Waitroom-Status" in (response := self._send(method, path, body)).headers:
            answer = response.json()
            if answer["status"] == "none" and answer.get("reason") == "completed":
                raise RuntimeError("The visit is complete, so this may repeat its order")
            self._follow(answer)
        return response.raise_for_status().json()

    def _follow(self, answer: dict[str, Any]) -> str:
        """Polls while the visitor is in line, and returns the status that ends that."""
        while answer["status"] == "wait":
            print(f"Number {answer['position'] or '?'} in line")
            self._sleep(answer["ttl"])
            answer = self._ask("poll")
        if answer["status"] not in ("pass", "none"):  # the line is full, closed or not yet open
            self._sleep(answer["ttl"])
        return answer["status"]

    def _ask(self, action: str) -> dict[str, Any]:
        return self._send("POST", f"/_waitroom/default/{action}").raise_for_status().json()

    def _send(self, method: str, path: str, body: object = None) -> httpx2.Response:
        response = self._client.request(method, path, json=body)
        self._client.cookies.clear()
        if "Waitroom-Status" in response.headers or path.startswith("/_waitroom/"):
            ticket = response.json().get("ticket")
        else:
            ticket = response.headers.get("Waitroom-Ticket")
        if ticket:
            self._client.headers["Waitroom-Ticket"] = ticket
        return response


def buy(api: Api) -> None:
    key = secrets.token_hex(16)  # an app stores it with the basket, so that a retry has the same one
    api.wait()
    offer = api.call("GET", "/api/offer")
    print(f"A lantern costs {offer['price']}")
    # An app that lets its user think here posts to /_waitroom/default/alive meanwhile.
    receipt = api.call("POST", "/api/orders", {"quantity": 2, "key": key})
    print(f"Paid {receipt['total']}")


if __name__ == "__main__":
    url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
    with httpx2.Client(base_url=url, trust_env=False) as client:
        buy(Api(client))
