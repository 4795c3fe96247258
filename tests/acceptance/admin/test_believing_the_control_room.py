import html
import re

import pytest

from tests.conftest import on_embedded, on_redis
from tests.support.command import fails, succeeds
from tests.support.shop import HTML, READ_TOKEN, TOKEN
from waitroom_mw.admin import Admin
from waitroom_mw.sale import Invitations, Stock

EVENTS = {"paths": ["/events/{id}"], "key": lambda parameters: parameters["id"], "capacity": {7: 40, 8: 2}}


def shop_with(open_shop, *features, **options):
    return open_shop(features=[Admin(token=TOKEN, read_token=READ_TOKEN), *features], **options)


def outcome(shop, call, line="default", **fields):
    method, path = call.split()
    answer = shop.admin(method, f"/api/rooms/{line}/{path}", json=fields).json()
    assert answer["changed"] != answer["outcome"].startswith("Nothing changed.")
    return answer["outcome"]


def dashboard(shop, query="", token=TOKEN):
    """The page's text, with the value of each field."""
    page = re.sub(
        r'<input[^>]*(?:value|placeholder)="([^"]*)">', r"\1", shop.admin("GET", f"/{query}", token).text
    )
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def test_a_change_of_mode_says_what_holds(open_shop):
    shop = shop_with(open_shop)
    assert outcome(shop, "POST resume") == "Nothing changed. Room default is open."
    assert outcome(shop, "POST pause").startswith("Room default is paused.")
    assert outcome(shop, "POST announce", message="Soon") == "Those who wait see the message."
    assert outcome(shop, "POST announce", message={"en": "Soon", "de": "Bald"}).startswith("Those who wait")
    assert outcome(shop, "POST close", message="Gone") == "Room default is closed."
    assert outcome(shop, "POST pause").startswith("Nothing changed. Room default is closed.")
    assert (shop.joined().first["status"], shop.status().message) == ("closed", "Gone")
    assert "nobody sees it now" in outcome(shop, "POST announce", message="Later")
    outcome(shop, "PATCH settings", closes_at="2020-01-01T00:00:00Z")
    assert "is closed. It closed at 2020-01-01T00:00:00Z" in outcome(shop, "POST resume")
    assert "is only observing" in outcome(shop, "PATCH settings", observe=True)
    assert "It will be paused once observe is off." in outcome(shop, "POST pause")
    assert "is back to off" in outcome(shop, "DELETE settings")


@on_embedded
def test_a_setting_says_what_it_is_and_what_it_reverts_to(open_shop):
    shop = shop_with(open_shop, capacity=10)
    shop.run(shop.room.adjust, capacity=2)
    assert outcome(shop, "PATCH settings") == "Nothing changed. No setting was given."
    assert outcome(shop, "PATCH settings", capacity=2).startswith("capacity is now 2, until you revert it.")
    assert outcome(shop, "PATCH settings", capacity=2) == "Nothing changed. capacity is 2 already."
    outcome(shop, "PATCH settings", capacity=5)
    assert "revert to 2 (adjusted automatically)" in dashboard(shop)
    assert outcome(shop, "DELETE settings/capacity") == "capacity is back to 2 (adjusted automatically)."
    assert outcome(shop, "DELETE settings/capacity").startswith("Nothing changed.")


@on_redis
def test_the_desk_and_the_stock_say_what_they_did(open_shop):
    shop = shop_with(open_shop, Stock(5))
    holder, _, last = (it.first["reference"] for it in shop.joined(3))
    assert outcome(shop, f"POST visits/{last}/front").endswith("is now at position 1.")
    assert outcome(shop, f"POST visits/{last}/front").startswith(f"Nothing changed. Visit {last} was moved")
    assert "no purchase" in outcome(shop, f"DELETE visits/{last}")
    assert outcome(shop, f"DELETE visits/{last}") == f"Nothing changed. Visit {last} was over already."
    assert outcome(shop, "DELETE visits/0000-0000") == "Nothing changed. No such visit is known."
    assert outcome(shop, f"POST visits/{holder}/release", units=5) == f"Visit {holder} is completed."
    assert "is sold out. Add to the stock" in outcome(shop, "POST resume")
    assert "is sold out. It is also closed. Resume and add to the stock" in outcome(shop, "POST close")
    restocked = outcome(shop, "POST stock", units=2)
    assert restocked.endswith("is now 7, with 2 left. Room default is closed. Resume to sell it.")
    assert "Passes ended: 0. Places ended: 1." in outcome(shop, "POST reset")


def test_a_keyed_room_shows_its_lines_as_they_are(open_shop, store):
    shop, other = (shop_with(open_shop, Stock({7: 30}), Invitations(), **EVENTS) for _ in range(2))
    other = other if store else shop
    assert shop.status().capacity == 42
    page = dashboard(shop)
    for words in (
        "7 open 0 of 40 0 30",
        "8 open 0 of 2 0 no limit",
        "capacity each line's own",
        "Expires in",
    ):
        assert words in page

    outcome(other, "POST close", "default.8")
    assert "default open, with lines that are closed" in dashboard(shop)
    assert '"badge open">open, with' not in shop.admin("GET", "/").text
    assert "Line default.8 is closed." in outcome(shop, "POST pause")
    assert "The whole room is paused" in outcome(other, "POST resume", "default.7")

    answer = shop.admin("PATCH", "settings", json={"capacity": 5}).json()
    assert (answer["capacity"], answer["reverts_to"]) == (10, {"capacity": "each line's own"})
    assert "Capacity each line's own → 5" in dashboard(shop)
    assert "revert to" not in dashboard(other, "?room=default.7")
    outcome(other, "PATCH settings", "default.7", capacity=9)
    assert "revert to 5 (set for the whole room)" in dashboard(shop, "?room=default.7")
    assert "Line default.7 keeps its own capacity." in outcome(shop, "DELETE settings/capacity")
    assert shop.status().capacity == 11

    assert "/default.8/invite?" in shop.admin("POST", "invitations", data={"line": "8"}).json()["link"]
    assert shop.admin("POST", "stock", data={"line": "7", "units": "5"}).json()["left"] == 35
    assert "no such line" in shop.admin("POST", "stock", data={"line": "no/pe", "units": "5"}).json()["error"]


@on_embedded
def test_a_closed_line_is_listed_among_many(open_shop):
    shop = shop_with(open_shop, **EVENTS | {"capacity": dict.fromkeys(range(30), 5)})
    shop.run(shop.room[29].close)
    shop.clock.advance(1)
    for key in range(15):
        shop.run(shop.room[key].announce, "Hello")
    assert "29 closed 0 of 5" in dashboard(shop)


@on_embedded
def test_the_read_only_view_shows_all_and_offers_only_a_lookup(open_shop):
    shop = shop_with(open_shop, Invitations())
    shop.run(shop.room.set, max_stay=100)
    page = dashboard(shop, token=READ_TOKEN)
    for words in ("Read-only", "overrides 300 100", "Longest stay, in seconds 300 → 100"):
        assert words in page
    assert re.findall('data-call="([^"]*)', shop.admin("GET", "/", READ_TOKEN).text) == ["GET visits/{id}"]


@on_redis
def test_the_command_ends_with_the_outcome(open_shop, where):
    shop = open_shop(clock=None)
    shop.run(shop.room.close)
    printed = succeeds("pause", "--store", where["store"], "--namespace", where["namespace"])
    assert printed.splitlines()[-1].startswith("Nothing changed. Room default is closed.")


@on_redis
def test_the_command_complains_in_the_words_that_were_typed(open_shop, where):
    open_shop(clock=None).joined()
    target = "--store", where["store"], "--namespace", where["namespace"]
    assert "capacity cannot be empty or off: use a whole number" in fails("set", "capacity=off", *target)


def test_a_posted_message_is_shown_unless_a_closing_message_replaces_it(open_shop):
    shop = shop_with(open_shop, Stock(0))

    def seen():
        message = shop.joined().first.get("message")
        assert shop.visitor().get("/_waitroom/default/board").json()["message"] == message
        assert not message or message in shop.visitor().get(headers=HTML).text
        assert re.findall("<q>(.*)</q>", shop.admin("GET", "/").text) == [message] * bool(message)
        return message

    posted = outcome(shop, "POST announce", message="More at 15:00")
    assert posted.startswith("Those who are turned away see the message. Room default is sold out.")
    assert seen() == "More at 15:00"
    outcome(shop, "POST close", message={"en": "Lunch", "de": "Mittag"})
    assert seen() == "Lunch"
    assert outcome(shop, "POST announce").endswith('The closing message is still shown: "Lunch".')
    assert outcome(shop, "DELETE messages").startswith("The closing message is taken down.")
    assert (seen(), shop.room.line.own.mode) == (None, "closed")
    outcome(shop, "POST close", message="Lunch")
    assert "the closing message replaces it" in outcome(shop, "POST announce", message="Later")
    assert outcome(shop, "DELETE messages").startswith("Both messages are taken down.")
    assert outcome(shop, "DELETE messages") == "Nothing changed. There was no message to take down."
    assert seen() is None


@on_embedded
def test_taking_a_message_down_says_which_others_stay(open_shop):
    shop = shop_with(open_shop, **EVENTS)
    outcome(shop, "POST close", "default.7")
    outcome(shop, "POST close", "default.8", message="Cancelled")
    posted = outcome(shop, "POST announce", message="Soon")
    assert posted == "Those who wait see the message. Line default.8 does not show it."
    assert 'of the whole room is still shown: "Soon".' in outcome(shop, "DELETE messages", "default.7")
    assert outcome(shop, "DELETE messages").endswith("Line default.8 still shows its own.")


@on_embedded
@pytest.mark.parametrize(
    ("start", "typed", "effect"),
    [
        ({"stock": 0}, {"stock": ""}, "sold out now, and will be open at once. Sales will have no limit."),
        ({}, {"stock": "off", "capacity": "3"}, "Sales will have no limit."),
        ({}, {"stock": "0"}, "open now, and will be sold out at once."),
        ({}, {"closes_at": "2020-01-01 18:00 UTC"}, "open now, and will be closed at once."),
        ({}, {"opens_at": "2100-01-01 18:00 UTC"}, "will be waiting for its opening at once."),
        ({"opens_at": "2100-01-01T18:00Z"}, {"opens_at": ""}, "will be open at once."),
        ({"admit_per_minute": 5}, {"admit_per_minute": ""}, "Admissions a minute will have no limit."),
        ({}, {"observe": "on"}, "will be only observing at once."),
        ({}, {"retention": "0"}, "Those who are away will lose their places."),
        ({}, {"max_waiting": "0"}, "newcomers who find no free slot are turned away."),
    ],
)
def test_a_drastic_setting_is_held_back_with_a_question(open_shop, start, typed, effect):
    shop = shop_with(open_shop, Stock(5))
    shop.run(shop.room.set, **start)
    before = shop.status().settings
    question = shop.admin("PATCH", "settings?ask=1", data=typed).json()["question"]
    assert " in default?" in question
    assert question.endswith(effect)
    assert shop.status().settings == before
    assert shop.admin("PATCH", "settings", data=typed).json()["changed"]


def test_a_line_that_is_made_too_short_for_those_in_it_needs_a_question(open_shop):
    shop = shop_with(open_shop, capacity=1)
    shop.joined(4)
    assert shop.admin("PATCH", "settings?ask=1", data={"max_waiting": "4"}).json()["changed"]
    assert "full at once" in shop.admin("PATCH", "settings?ask=1", data={"max_waiting": "3"}).text


def test_holding_no_request_needs_a_question(open_shop):
    shop = shop_with(open_shop, per="request")
    for name in ("max_wait", "max_waiting"):
        assert "no free slot" in shop.admin("PATCH", "settings?ask=1", data={name: "0"}).json()["question"]


def test_a_setting_that_changed_since_it_was_shown_needs_a_question(open_shop):
    shop = shop_with(open_shop, Stock(500))

    def applying(seen, stock):
        return shop.admin("PATCH", f"settings?ask=1&seen.stock={seen}", data={"stock": stock}).json()

    shop.run(shop.room.add_stock, 300)
    assert applying(500, "520") == {
        "question": "Set stock to 520 in default?\n\nMeanwhile, stock has changed from 500 to 800."
    }
    assert "from 500 to 800" in shop.admin("DELETE", "settings/stock?ask=1&seen.stock=500").json()["question"]
    assert "restock" in applying(800, "+100")["error"]
    assert "800 already" in applying(500, "800")["outcome"]
    assert applying(800, "820")["changed"]


@pytest.mark.parametrize("line", ["default", "default.7"])
def test_no_setting_is_said_to_have_changed_while_it_is_as_the_dashboard_shows_it(open_shop, line):
    shop = shop_with(open_shop, Stock({7: 30}), **EVENTS)
    outcome(shop, "PATCH settings", closes_at="2100-01-01T18:00:00.5Z", retention=600)
    page = shop.admin("GET", f"/?room={line}").text
    shown = re.findall(r'<input id="[^"]+" name="(\w+)" \w+="([^"]*)">', page)
    seen = {f"seen.{name}": html.unescape(text) for name, text in shown}
    assert len(seen) > 10
    typed = {"capacity": "77", "stock": "78", "closes_at": "2101-01-01 18:00 UTC", "poll_interval": "2-9"}
    answer = shop.admin("PATCH", f"/api/rooms/{line}/settings", params={"ask": 1, **seen}, data=typed)
    assert (answer.status_code, "Meanwhile" in answer.text) == (200, False)


def test_a_mild_setting_needs_no_question_but_a_revert_or_all_lines_may(open_shop):
    shop = shop_with(open_shop, Stock({7: 30}), **EVENTS)

    def asking(method, path, **typed):
        return shop.admin(method, f"/api/rooms/{path}?ask=1", data=typed).json()

    assert asking("PATCH", "default.7/settings", stock="40", closes_at="2100-01-01 18:00 UTC")["changed"]
    assert asking("DELETE", "default.7/settings/stock")["changed"]
    assert "lifts the stock of every line" in asking("PATCH", "default/settings", stock="off")["question"]
    outcome(shop, "PATCH settings", "default.7", stock=0)
    assert asking("DELETE", "default.7/settings/stock") == {
        "question": "Revert stock in default.7?\n\nIt is sold out now, and will be open at once."
    }


@on_embedded
def test_the_dashboard_speaks_english_and_no_python(open_shop):
    shop = shop_with(open_shop, Stock(5), Invitations(), capacity=1)

    def error(method, path, **typed):
        return shop.admin(method, path, data=typed).json()["error"]

    assert error("PATCH", "settings?ask=1", capacity="").startswith("capacity cannot be empty or off: use a")
    assert error("PATCH", "settings", max_stay="on").startswith("max_stay cannot be on: use a")
    assert error("PATCH", "settings", observe="2") == "observe=2: use on or off"
    assert "None" not in error("POST", "stock", units="") + error("POST", "invitations", uses="off")
    assert "of 1 slot, set by" in dashboard(shop)
    shop.run(shop.room.set, observe=True)
    shop.joined()
    assert "of 1 visitor, at" in dashboard(shop)
