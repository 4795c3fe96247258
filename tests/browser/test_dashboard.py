from playwright.sync_api import expect

from tests.conftest import on_embedded
from tests.support.shop import READ_TOKEN, TOKEN, build_app
from waitroom_mw import Room, WaitingRoomMiddleware
from waitroom_mw.admin import Admin
from waitroom_mw.journal import Journal
from waitroom_mw.sale import Stock
from waitroom_mw.testing import RoomTester, _run


def signed_in(page, url, token):
    page.goto(f"{url}/_waitroom/admin")
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    return page


def tile(page, label):
    return page.locator(".tile", has=page.get_by_text(label, exact=True)).locator("b")


def test_an_operator_watches_and_steers_and_a_visitor_sees_it(site, new_page):
    url, room = site(features=[Admin(token=TOKEN)])
    page, visitor = signed_in(new_page(), url, TOKEN), new_page()
    expect(tile(page, "Inside")).to_have_text("0")
    room.fill(waiting=4)
    visitor.goto(f"{url}/checkout")
    expect(tile(page, "In line")).to_have_text("5")
    expect(page.locator(".chart")).to_have_count(4)

    page.get_by_text("Steer default").click()
    page.get_by_label("retention").fill("1")
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_text("retention=1: keep it above")).to_be_visible()
    page.get_by_label("retention").fill("10m")
    page.get_by_label("retention").press("Enter")
    expect(page.get_by_label("retention")).to_have_value("600")
    page.get_by_label("max_stay").fill("100")
    page.get_by_label("max_stay").press("Enter")
    page.get_by_role("button", name="revert to 1800", exact=True).click()
    expect(page.get_by_text("600 → 1800")).to_be_visible()
    assert room.status().overrides == {"max_stay": 300}

    page.route("**/pause", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), times=1)
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_text("The app gave no proper answer (status 502).")).to_be_visible()

    page.get_by_label("Message").fill("<i>Ten</i> left")
    page.get_by_text("in other languages").click()
    page.get_by_label("In de").fill("Noch zehn")
    page.get_by_role("button", name="Post it").click()
    expect(page.get_by_text("de: Noch zehn")).to_be_visible()  # among the changes
    expect(visitor.get_by_text("<i>Ten</i> left")).to_be_visible()
    expect(page.get_by_label("In de")).to_have_value("")
    page.get_by_label("In de").fill("Noch neun")
    page.get_by_text("in other languages").click()
    page.get_by_role("button", name="Post it").click()
    expect(page.get_by_text("Type the message first")).to_be_visible()
    page.get_by_role("button", name="Take the message down").click()
    expect(page.get_by_text("The message is taken down.")).to_be_visible()
    assert room.status().message is None
    page.get_by_label("In de").fill("")
    page.get_by_role("button", name="Pause").click()
    expect(visitor.get_by_text("Paused for now")).to_be_visible()

    page.get_by_role("button", name="Reset the line").click()  # the dialog is dismissed
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Close with it").click()
    expect(visitor.get_by_role("heading", name="We are closed")).to_be_visible()
    assert room.status().waiting == 5
    page.get_by_role("button", name="Reset the line").click()
    expect(tile(page, "Inside")).to_have_text("0")
    page.get_by_role("button", name="Resume").click()
    expect(visitor.get_by_role("heading", name="Checkout")).to_be_visible()

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


@on_embedded
def test_a_wallboard_on_a_phone_fits_has_no_controls_and_says_when_it_is_stale(site, new_page):
    url, _ = site(features=[Admin(token=TOKEN, read_token=READ_TOKEN)])
    page = signed_in(new_page(viewport={"width": 360, "height": 740}), url, READ_TOKEN)
    expect(tile(page, "Inside")).to_be_visible()
    expect(page.get_by_text("Steer")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.context.set_offline(True)
    expect(page.get_by_text("The app does not answer. These figures are old")).to_be_visible()
    expect(page.get_by_text("answers in")).to_be_hidden()
    page.get_by_label("Reference").fill("0000 0000")
    page.get_by_role("button", name="Look up").click()
    expect(page.get_by_text("The app cannot be reached. Try again.")).to_be_visible()


def test_support_finds_a_caller_moves_them_and_ends_their_visit(site, new_page):
    url, room = site(features=[Admin(token=TOKEN), Journal()])
    ended = "The shop has ended your visit"
    room.fill(waiting=3)
    desk, caller = signed_in(new_page(), url, TOKEN), new_page()
    desk.on("dialog", lambda dialog: dialog.accept())
    caller.goto(f"{url}/checkout")

    def at_the_desk(button, typed, shows):
        desk.get_by_label("Reference").fill(typed)
        desk.get_by_role("button", name=button).click()
        expect(desk.locator(".desk output")).to_contain_text(shows)

    reference = caller.locator("#reference").inner_text()
    for typed in ("0000 0000", " ", "..", "0/0"):
        at_the_desk("Look up", typed, f'No visit is known as "{typed.strip()}"')
    at_the_desk("Look up", reference.lower().replace("-", " "), "at position 4")
    expect(desk.locator(".desk output")).to_contain_text("UTC you joined the line at position 4.")
    desk.get_by_role("link", name="Report").click()
    expect(desk.get_by_text("none is unexplained")).to_be_visible()
    desk.go_back()
    at_the_desk("Move to the front", reference, "at position 1")
    expect(caller.locator("#position")).to_have_text("1")
    room.set(capacity=2)
    caller.get_by_label("Card").fill("4242")
    desk.get_by_role("button", name=reference).click()
    expect(desk.locator(".desk output")).to_contain_text(f"{reference} is inside")

    at_the_desk("End the visit", reference, "ended by an operator")
    notice = caller.locator(".waitroom-notice")
    expect(notice).to_contain_text(ended)
    caller.get_by_role("button", name="Pay").click()
    for words in ("Your form was not sent", ended, reference):
        expect(notice).to_contain_text(words)
    caller.get_by_role("button", name="Cancel").click()
    assert "removed" in caller.evaluate("waitroom.fetch('/checkout').catch((error) => error.message)")

    caller.reload()
    expect(caller.get_by_text(ended)).to_be_visible()
    assert room.status().totals.joined == 5
    caller.get_by_role("button", name="Join the line").click()
    expect(caller.locator("#position")).to_have_text("4")

    # A reset has the script join by itself, and a closed room must not have it do so after an ending.
    second = caller.locator("#reference").inner_text()
    desk.get_by_text("Steer default").click()
    desk.get_by_role("button", name="Pause").click()
    expect(caller.get_by_text("Paused for now")).to_be_visible()
    room.reset()
    expect(caller.locator("#reference")).not_to_have_text(second)
    desk.get_by_role("button", name="Close with it").click()
    expect(caller.get_by_role("heading", name="We are closed")).to_be_visible()
    at_the_desk("End the visit", caller.locator("#reference").inner_text(), "ended by an operator")
    expect(caller.get_by_text(ended)).to_be_visible()


@on_embedded
def test_a_double_click_or_a_second_try_adds_to_the_stock_once(site, new_page):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    url, room = site(features=[Stock(5), Admin(token=TOKEN)])
    page = signed_in(new_page(), url, TOKEN)
    page.get_by_text("Steer default").click()
    page.get_by_label("Units").fill("10")
    add = page.get_by_role("button", name="Add to the stock")
    add.dblclick()
    expect(page.get_by_text("is now 15,")).to_be_visible()
    add.dispatch_event("click", {"detail": 2})  # a slow one, whose first half has been answered
    page.get_by_label("Units").fill("10")
    page.route("**/stock", lose_the_answer, times=1)
    add.click()
    expect(page.get_by_text("The app cannot be reached.")).to_be_visible()
    add.click()
    expect(page.get_by_text("added to the stock of default already")).to_be_visible()
    assert room.status().left == 25


@on_embedded
def test_only_what_was_changed_is_sent_once_and_no_button_moves(site, new_page):
    url, room = site(features=[Admin(token=TOKEN)])
    page = signed_in(new_page(), url, TOKEN)
    page.get_by_text("Steer default").click()
    capacity, apply = page.get_by_label("Capacity"), page.get_by_role("button", name="Apply")
    for key in ("End", "5", "Backspace"):
        capacity.press(key)
    room.set(capacity=7)
    expect(capacity).to_have_value("7")
    page.get_by_label("Closes at").fill("2h")
    apply.click()
    expect(page.get_by_text("closes_at='2h': use a time with its zone")).to_be_visible()
    page.get_by_label("Closes at").fill("2100-01-01 18:00 UTC")
    page.get_by_label("max_stay").fill("1 min 15 s")
    room.set(capacity=8)
    apply.click()
    expect(page.get_by_text("max_stay is now 75")).to_be_visible()
    assert room.status().settings.capacity == 8

    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_text("Room default is paused")).to_be_visible()
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.get_by_label("Message").fill("A long message, which makes the heading taller. " * 10)
    post = page.get_by_role("button", name="Post it")
    post.hover()
    before = post.bounding_box()["y"]
    post.evaluate("(button) => (button.click(), button.click())")
    expect(page.get_by_text("Those who wait see the message.")).to_be_visible()
    assert (len(posts), abs(post.bounding_box()["y"] - before) < 2) == (1, True)


@on_embedded
def test_no_translation_is_sent_unseen(site, new_page):
    url, _ = site(features=[Admin(token=TOKEN)])
    page, asked = signed_in(new_page(), url, TOKEN), []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    page.get_by_text("Steer default").click()
    fold, german = page.get_by_text("in other languages"), page.get_by_label("In de")
    page.get_by_label("Message").fill("Sold out")
    fold.click()
    german.fill("Ausverkauft")
    fold.click()
    expect(german).to_be_visible()
    fold.press("Enter")
    expect(german).to_be_visible()
    page.get_by_role("button", name="Close with it").click()
    assert asked[0].endswith("Message: Sold out\nIn de: Ausverkauft")

    page.get_by_role("link", name="Preview the wait page").click()
    page.go_back()
    expect(german).to_have_value("")
    page.get_by_text("Steer default").click()
    fold.click()
    fold.click()
    expect(german).to_be_hidden()


@on_embedded
def test_a_colleagues_change_under_an_edit_or_a_question_is_not_undone_unasked(site, new_page):
    url, room = site(features=[Stock(500), Admin(token=TOKEN)])
    page, asked = signed_in(new_page(), url, TOKEN), []

    def answer(dialog):
        asked.append(dialog.message.partition("\n\n")[2])
        if len(asked) == 2:
            room.set(stock=900)
        dialog.accept() if asked[1:] else dialog.dismiss()

    page.on("dialog", answer)
    page.get_by_text("Steer default").click()
    stock, apply = page.get_by_label("Stock"), page.get_by_role("button", name="Apply")
    stock.fill("520")
    room.set(stock=800)
    with page.expect_event("dialog"):
        apply.click()
    expect(stock).to_have_value("520")
    assert room.status().left == 800
    apply.click()
    expect(page.get_by_text("stock is now 520")).to_be_visible()
    assert asked == [f"Meanwhile, stock has changed from 500 to {it}." for it in (800, 800, 900)]


@on_embedded
def test_the_desk_finds_a_caller_in_any_room_and_says_whom_it_is_about(serve, where, new_page):
    rooms = [
        Room("shop", paths=["/shop"], capacity=1),
        Room("api", paths=["/api"], capacity=1, per="request"),
        Room("tickets", paths=["/checkout"], capacity=1),
    ]
    middleware = WaitingRoomMiddleware(build_app(), rooms=rooms, features=[Admin(token=TOKEN)], **where)
    url = serve(middleware)
    RoomTester(middleware, "tickets").fill()
    desk, caller, asked = signed_in(new_page(), url, TOKEN), new_page(), []
    desk.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    expect(tile(desk, "Running")).to_have_text("0")
    caller.goto(f"{url}/checkout")
    reference, section = caller.locator("#reference").inner_text(), desk.locator("#room-shop")
    section.get_by_label("Reference").fill(reference)
    section.get_by_role("button", name="Look up").click()
    expect(section.locator(".desk output")).to_contain_text("in tickets")
    section.get_by_role("button", name="End the visit").click()
    expect(section.locator(".desk output")).to_contain_text("ended by an operator")
    assert asked[0].startswith(f"End the visit of {reference} in tickets?")
    desk.get_by_text("Steer api").click()
    desk.get_by_role("button", name="Reset the line").click()
    expect(desk.get_by_text("Waiting requests refused: 0")).to_be_visible()
    assert asked[1].startswith("Refuse every waiting request in api?")


@on_embedded
def test_a_doubt_is_cleared_and_the_page_says_so(site, new_page):
    url, room = site(features=[Stock(5), Admin(token=TOKEN)])
    page = signed_in(new_page(), url, TOKEN)
    page.on("dialog", lambda dialog: dialog.accept())
    _run(room.room.line.doubt.suspect_a_sale)
    page.get_by_role("button", name="I have checked the count").click()
    expect(page.locator(".doubt")).to_have_text("The count is not in doubt.")
    assert not room.status().count_in_doubt


@on_embedded
def test_a_held_form_shows_the_message_of_a_sold_out_room_until_it_is_taken_down(site, new_page):
    url, room = site(features=[Stock(5), Admin(token=TOKEN)])
    page, buyer = signed_in(new_page(), url, TOKEN), new_page()
    buyer.goto(f"{url}/checkout")
    room.set(stock=0)
    room.reset()
    room.announce("More at 15:00")
    notice = buyer.locator(".waitroom-notice")
    buyer.wait_for_function("() => waitroom.state?.status !== 'pass'")
    buyer.get_by_role("button", name="Pay").click()
    expect(notice).to_contain_text("More at 15:00")
    room.close("Lunch")
    expect(notice).to_contain_text("Lunch")
    page.get_by_text("Steer default").click()
    page.get_by_role("button", name="Take the message down").click()
    expect(page.get_by_text("Both messages are taken down.")).to_be_visible()
    expect(notice).not_to_contain_text("Lunch")


@on_embedded
def test_on_a_phone_a_time_fits_and_a_sold_out_room_opens_only_when_confirmed(site, new_page):
    url, room = site(features=[Stock(0), Admin(token=TOKEN)])
    room.set(opens_at="2020-10-20T20:00Z")
    page, visitor = signed_in(new_page(viewport={"width": 360, "height": 740}), url, TOKEN), new_page()
    visitor.goto(f"{url}/checkout")
    page.get_by_text("Steer default").click()
    assert page.get_by_label("Opens at").evaluate("(it) => it.scrollWidth <= it.clientWidth")
    page.get_by_label("Message").fill("More at 15:00")
    page.get_by_role("button", name="Post it").click()
    expect(visitor.get_by_text("More at 15:00")).to_be_visible()

    asked = []
    page.on("dialog", lambda it: (asked.append(it.message), it.accept() if asked[1:] else it.dismiss()))
    page.get_by_label("Stock").fill("")
    with page.expect_event("dialog"):
        page.get_by_role("button", name="Apply").click()
    assert asked[0].startswith(
        "Set stock to off in default?\n\nIt is sold out now, and will be open at once."
    )
    assert room.status().left == 0
    page.get_by_role("button", name="Apply").click()
    expect(visitor.get_by_role("heading", name="Checkout")).to_be_visible()
