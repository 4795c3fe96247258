from playwright.sync_api import expect

from tests.browser.test_dashboard import signed_in
from tests.support.shop import TOKEN
from waitroom_mw.admin import Admin

ENDED = "The shop has ended your visit"


def test_support_finds_a_caller_moves_them_and_ends_their_visit(site, new_page):
    url, room = site(features=[Admin(token=TOKEN)])
    room.fill(waiting=3)
    desk, caller = signed_in(new_page(), url, TOKEN), new_page()
    desk.on("dialog", lambda dialog: dialog.accept())
    caller.goto(f"{url}/checkout")

    def at_the_desk(button, typed, shows):
        desk.get_by_label("Reference").fill(typed)
        desk.get_by_role("button", name=button).click()
        expect(desk.locator(".desk output")).to_contain_text(shows)

    reference = caller.locator("#reference").inner_text()
    at_the_desk("Look up", "0000 0000", "No visit is known")
    at_the_desk("Look up", reference.lower().replace("-", " "), "at position 4")
    at_the_desk("Move to the front", reference, "at position 1")
    expect(caller.locator("#position")).to_have_text("1")
    room.set(capacity=2)
    caller.get_by_label("Card").fill("4242")
    desk.get_by_role("button", name=reference).click()
    expect(desk.locator(".desk output")).to_contain_text(f"{reference} is inside")

    at_the_desk("End the visit", reference, "ended by an operator")
    notice = caller.locator(".waitroom-notice")
    expect(notice).to_contain_text(ENDED)
    caller.get_by_role("button", name="Pay").click()
    for words in ("Your form was not sent", ENDED, reference):
        expect(notice).to_contain_text(words)
    caller.get_by_role("button", name="Cancel").click()
    assert "removed" in caller.evaluate("waitroom.fetch('/checkout').catch((error) => error.message)")

    caller.reload()
    expect(caller.get_by_text(ENDED)).to_be_visible()
    assert room.status().totals.joined == 5
    caller.get_by_role("button", name="Join the line").click()
    expect(caller.locator("#position")).to_have_text("4")

    # A reset has the script join by itself, and a closed room must not have it do so after an ending.
    second = caller.locator("#reference").inner_text()
    room.set(capacity=0)
    room.reset()
    expect(caller.locator("#reference")).not_to_have_text(second)
    desk.get_by_text("Steer default").click()
    desk.get_by_role("button", name="Close with it").click()
    expect(caller.get_by_role("heading", name="We are closed")).to_be_visible()
    at_the_desk("End the visit", caller.locator("#reference").inner_text(), "ended by an operator")
    expect(caller.get_by_text(ENDED)).to_be_visible()
