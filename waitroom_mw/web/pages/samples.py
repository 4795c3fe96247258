"""Made-up answers and notices, one for each thing that a room's pages can say."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from waitroom_mw.web.pages.destination import Destination
from waitroom_mw.web.pages.page import duration_text
from waitroom_mw.web.pages.values import Notice

NOWHERE = "#"
REFERENCE = "K7M2-9QXA"
_HERE = Destination(NOWHERE, in_place=True)
_WAITING = {"status": "wait", "position": 1247, "waiting": 5300, "eta": 780, "reference": REFERENCE}


class WaitPage(NamedTuple):
    answer: Mapping[str, Any]
    destination: Destination = _HERE
    shown: Mapping[str, Any] = {}
    """What only the page's script would show: `asleep` or `offline`."""


def wait_pages(text: Mapping[str, str], announcement: str, closing_message: str) -> dict[str, WaitPage]:
    def waiting(**fields: object) -> WaitPage:
        return WaitPage(_WAITING | fields)

    def refused(status: str, detail: str, **fields: object) -> WaitPage:
        return WaitPage({"status": status, "detail": detail, "message": text[detail], **fields})

    time = duration_text(754, text)
    early = {"status": "early", "opens_in": 754, "reference": REFERENCE}
    left = {"status": "none", "reason": "left"}
    return {
        "waiting": waiting(),
        "next-in-line": waiting(position=1, eta=8),
        "long-wait": waiting(position=128_400, waiting=250_000, eta=9000),
        "no-estimate": waiting(eta=None),
        "announcement": waiting(message=announcement),
        "paused": waiting(eta=None, paused=True),
        "sleeping": WaitPage(_WAITING, shown={"asleep": text["eta_estimated"].replace("{time}", time)}),
        "sleeping-unplaced": WaitPage(
            _WAITING | {"position": None, "eta": None},
            shown={"asleep": text["eta_unplaced"].replace("{time}", time)},
        ),
        "offline": WaitPage(_WAITING, shown={"offline": True}),
        "mail-offer": waiting(notify=True),
        **{f"stock-{it}": waiting(left=1200, chance=it) for it in ("likely", "uncertain", "unlikely")},
        "your-turn": WaitPage({"status": "pass", "expires_in": 300, "reference": REFERENCE}),
        "early": WaitPage(early),
        "full": WaitPage({"status": "full"}),
        "closed": WaitPage({"status": "closed"}),
        "closed-with-message": WaitPage({"status": "closed", "message": closing_message}),
        "sold-out": WaitPage({"status": "closed", "detail": "sold_out", "left": 0}),
        "challenge": WaitPage({"status": "challenge"}),
        "login-required": refused("closed", "login_required", login_url=NOWHERE),
        "invitation-required": refused("closed", "invitation_required"),
        "too-many-tickets": refused("full", "too_many_tickets"),
        "no-cookies": WaitPage({"status": "none"}),
        "reason-left": WaitPage(left),
        "reason-removed": WaitPage(left | {"removed": True}),
        **{
            f"reason-{it.replace('_', '-')}": WaitPage(_WAITING, _HERE._replace(reason=it))
            for it in ("expired", "timed_out", "reset", "completed", "lost")
        },
        "form-unsent": WaitPage(_WAITING, _HERE._replace(form="unsent")),
        "form-repeated": WaitPage({"status": "none", "reason": "completed"}, _HERE._replace(form="repeated")),
        "form-from-elsewhere": WaitPage(
            {"status": "none"}, _HERE._replace(form="from_elsewhere", ticketless=True)
        ),
    }


def notices(text: Mapping[str, str]) -> dict[str, Notice]:
    void, ordinary = text["invitation_void_heading"], text["invitation_ordinary"]
    return {
        "continue": Notice(text["challenge_heading"], button=text["continue"]),
        "too-many-requests": Notice(text["too_many_requests_heading"], text["too_many_requests"]),
        "invitation": Notice(text["invitation_heading"], text["invitation"], text["invitation_accept"]),
        **{
            f"invitation-{it}": Notice(void, text[f"invitation_{it}"], ordinary)
            for it in ("invalid", "expired", "spent")
        },
        "invitation-later": Notice(text["refused_heading"], text["invitation_later"]),
        "not-found": Notice(text["not_found_heading"], text["not_found"], text["home"], NOWHERE, link=True),
    }
