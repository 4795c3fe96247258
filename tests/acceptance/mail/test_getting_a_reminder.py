import json
import logging
import re
import ssl
import threading

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from tests.conftest import on_embedded, on_redis
from tests.support.mail import SLOW_LINE, Mailbox, Strangers
from tests.support.processes import eventually
from tests.support.sale import PAGE, joins
from tests.support.shop import HTML, TOKEN
from waitroom_mw import ConfigError, Room
from waitroom_mw.admin import Admin
from waitroom_mw.journal import Journal
from waitroom_mw.mail import Mail
from waitroom_mw.sale import Invitations, OnePerAccount, Stock

ANN = "ann@example.com"
SETUP = {"sender": "Shop <line@shop.example>", "base_url": "https://shop.example/"}


@pytest.fixture
def mailbox():
    with Mailbox() as mailbox:
        yield mailbox


@pytest.fixture
def open_sale(open_shop, mailbox):
    """A worker, with 80 strangers in line if it is the first."""

    def open_sale(mail=None, first=True, features=(), **options):
        features = [Mail(**{"smtp": mailbox.url, **SETUP, **(mail or {})}), Admin(token=TOKEN), *features]
        shop = open_shop(features=features, **(options or SLOW_LINE))
        shop.strangers = Strangers(shop.room["7"] if shop.room.config.key else shop.room.line)
        shop.run(shop.strangers.join, 84 if first else 0)
        return shop

    return open_sale


def notify(visitor, email=ANN, headers=None, **fields):
    url = f"/_waitroom/{visitor.room}/notify"
    return visitor.post(url, headers, json={"email": email, "consent": True, **fields})


def registered(shop, **fields):
    visitor = shop.joined()
    assert notify(visitor, **fields).json()["result"] == "registered"
    shop.tick()
    return visitor


def wait_for(condition, shop, *workers, staying=()):
    """Returns the seconds that the line moved on for."""
    step = 3 if staying else 10
    for seconds in range(step, 3000, step):
        shop.pass_time(step, staying, step)
        shop.run(shop.strangers.poll)
        for worker in (shop, *workers):
            worker.tick()
        if condition():
            return seconds
    pytest.fail("it never happened")


def follow(visitor, mail, method="GET"):
    assert mail.link.startswith("https://shop.example/_waitroom/")
    return visitor.request(method, mail.link.removeprefix("https://shop.example"), HTML)


def addresses_kept(shop):
    return shop.admin("GET").json()["features"][0]["facts"]["Registered"]


def test_it_is_offered_only_on_a_long_wait_with_a_long_retention(open_sale):
    shop = open_sale()
    visitor = shop.joined()
    assert (visitor.first["eta"], visitor.first["notify"]) == (810, True)
    assert 'type="email"' in visitor.get(headers=HTML).text
    for change in ({"retention": 399}, {"admit_per_minute": 9}):
        shop.run(shop.room.set, **change)
        assert "notify" not in visitor.poll()
        assert 'type="email"' not in visitor.get(headers=HTML).text
        refusal = notify(visitor)
        assert (refusal.status_code, refusal.json()["result"]) == (403, "not_offered")
        shop.run(shop.room.revert)
    assert notify(shop.visitor()).json()["result"] == "not_waiting"
    assert notify(visitor, headers={"origin": "https://other.example"}).status_code == 403
    assert notify(visitor).status_code == 200


def test_the_reminder_comes_five_minutes_ahead_and_leads_back_to_the_place(open_sale, mailbox):
    shop = open_sale()
    ann = registered(shop, next="/checkout?item=7#top", headers={"host": "evil.example"})
    assert [mail.recipients for mail in mailbox.mails] == [[ANN]]
    shop.run(shop.strangers.join, 20)

    assert wait_for(lambda: len(mailbox.mails) == 2, shop) == pytest.approx(510, abs=10)
    assert (shop.status().away, len(shop.strangers)) == (0, 49)  # the line itself has forgotten her
    scanner = follow(shop.visitor(), mailbox.mails[1])
    assert (scanner.status_code, "set-cookie" in scanner.headers) == (403, False)
    assert "browser that you waited in" in follow(shop.joined(), mailbox.mails[1]).text

    assert "wait?next=%2Fcheckout%3Fitem%3D7%23top" in follow(ann, mailbox.mails[1]).headers["location"]
    assert ann.poll()["position"] == 30
    assert wait_for(ann.enters, shop, staying=[ann]) == pytest.approx(300, abs=10)
    assert follow(ann, mailbox.mails[1]).headers["location"] == "/checkout?item=7#top"
    shop.tick()
    assert (addresses_kept(shop), len(mailbox.mails)) == (0, 2)


@pytest.mark.parametrize(("late", "status"), [(399, 303), (401, 410)])
def test_the_place_lasts_for_retention_after_the_reminder(open_sale, mailbox, late, status):
    shop = open_sale()
    ann = registered(shop)
    wait_for(lambda: len(mailbox.mails) == 2, shop)
    shop.clock.advance(late)
    response = follow(ann, mailbox.mails[1])
    assert response.status_code == status
    if status == 303:
        assert response.headers["location"] == "/checkout"  # her turn has come
    else:
        assert "has expired" in response.text
        assert 'action="/_waitroom/default/join?next=%2Fcheckout"' in response.text
    shop.tick()
    assert addresses_kept(shop) == 0


def test_those_who_are_away_block_nobody_but_count_in_estimates(open_sale, mailbox):
    shop = open_sale()
    for number in range(40):
        assert notify(shop.joined(), f"v{number}@example.com").status_code == 200
    last = shop.joined()
    wait_for(lambda: last.poll()["position"] < 80, shop)
    answer = last.poll()
    assert answer["eta"] == pytest.approx(10 * (answer["position"] + 40), rel=0.02)

    # Each is called by a turn of their own, and not all by that of the first.
    wait_for(lambda: len(mailbox.mails) >= 50, shop)
    assert len(mailbox.mails) < 55
    assert [mail.recipients for mail in mailbox.mails[40:43]] == [[f"v{n}@example.com"] for n in range(3)]


def test_nobody_is_called_while_admissions_are_paused(open_sale, mailbox):
    shop = open_sale()
    registered(shop)
    shop.run(shop.room.pause)
    shop.clock.advance(5000)  # all the strangers are gone
    shop.tick()
    assert len(mailbox.mails) == 1
    shop.run(shop.room.resume)
    wait_for(lambda: len(mailbox.mails) == 2, shop)


def test_both_mails_say_what_they_must_in_the_visitors_language(open_sale, mailbox):
    shop = open_sale()
    registered(shop)
    registered(shop, email="ken@example.jp", headers={"accept-language": "ja-JP"})
    shop.run(shop.room.admit_everyone)
    wait_for(lambda: len(mailbox.mails) == 4, shop)
    confirmation, reminder = (mail for mail in mailbox.mails if mail["To"] == ANN)
    for body in (confirmation.text, confirmation.html, reminder.text, reminder.html):
        for words in ("an estimate", "expires 6 minutes", "same browser", "private", "not reply", "30 days"):
            assert words in body
    assert "spam folder" in confirmation.text
    assert confirmation.link in confirmation.html
    assert reminder["From"] == SETUP["sender"]
    japanese = [mail["Subject"] for mail in mailbox.mails if mail["To"] != ANN]
    assert japanese == ["順番をお預かりしています", "まもなく順番です"]


@on_embedded
def test_texts_and_templates_can_be_replaced(open_sale, mailbox, tmp_path):
    (tmp_path / "confirmation.txt").write_text("\ufeffHallo & {{ cancel_url }}", "utf-8")
    shop = open_sale({"templates": tmp_path, "messages": {"de": {"confirmation_subject": "Platz\ngemerkt"}}})
    registered(shop, headers={"accept-language": "de"})
    assert mailbox.mails[0]["Subject"] == "Platz gemerkt"
    assert mailbox.mails[0].text.startswith("Hallo & https://")


def test_the_same_address_sends_nothing_and_another_needs_confirming(open_sale, mailbox):
    shop = open_sale()
    ann = registered(shop)
    for spelling in (" Ann@Example.COM\n", "ａｎｎ＠example.com"):
        assert notify(ann, spelling).json()["result"] == "already_registered"
    question = notify(ann, "bob@example.com")
    assert (question.status_code, question.json()["result"]) == (409, "confirm_replacement")
    shop.tick()
    assert len(mailbox.mails) == 1

    assert notify(ann, "bob@example.com", replace=True).json()["result"] == "registered"
    for method in ("GET", "POST"):  # the old address cannot cancel the new one
        assert "has already ended" in follow(shop.visitor(), mailbox.mails[0], method).text
    shop.run(shop.room.admit_everyone)
    wait_for(lambda: len(mailbox.mails) == 3, shop)
    assert [mail["To"] for mail in mailbox.mails] == [ANN, "bob@example.com", "bob@example.com"]


def test_an_older_mail_cancels_a_reminder_for_its_address(open_sale, mailbox):
    shop = open_sale()
    ann = registered(shop)
    for address in ("bob@example.com", ANN):
        notify(ann, address, replace=True)
    assert "has been deleted" in follow(shop.visitor(), mailbox.mails[0], "POST").text
    assert addresses_kept(shop) == 0


@on_embedded
@pytest.mark.parametrize(("away", "words"), [(0, "in about 5 minutes"), (5000, "Your turn has come")])
def test_the_reminder_tells_the_time_left_and_is_cancelled_in_one_click(open_sale, mailbox, away, words):
    shop = open_sale()
    ann = registered(shop)
    assert "A reminder is set" in ann.get("/_waitroom/default/notify", HTML).text
    assert shop.joined().get("/_waitroom/default/notify?inline").json()["message"] is None
    shop.clock.advance(away)
    wait_for(lambda: len(mailbox.mails) == 2, shop)
    reminder = mailbox.mails[1]
    url = re.search(r"^List-Unsubscribe: <(https://\S+)>\r$", reminder.raw, re.MULTILINE)[1]
    for body in (reminder.text, reminder.html):
        assert (words in body, url in body) == (True, True)
    assert reminder["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    assert shop.visitor().post(url, files={"List-Unsubscribe": (None, "One-Click")}).status_code == 200
    assert addresses_kept(shop) == 0


class TestWithOnePlaceForEachAccount:
    @pytest.fixture
    def shop(self, open_sale):
        self.invitations = Invitations()
        return open_sale(features=[OnePerAccount(lambda it: it.cookies.get("name")), self.invitations])

    @pytest.fixture
    def laptop(self, shop):
        laptop = joins(shop, name="ann")
        notify(laptop)
        shop.tick()
        return laptop

    @pytest.mark.parametrize("away", [0, 450])
    def test_the_reminder_moves_with_the_place(self, shop, laptop, mailbox, away):
        shop.run(shop.strangers.join, 20)
        back_at = shop.clock.time() + away
        wait_for(lambda: shop.clock.time() >= back_at, shop)
        phone = joins(shop, name="ann")
        assert phone.first["position"] == phone.first["waiting"] - 20
        assert laptop.poll()["reason"] == "left"
        wait_for(lambda: len(mailbox.mails) == 2, shop)
        assert follow(phone, mailbox.mails[1]).status_code == 303

        tablet = joins(shop, name="ann")
        assert follow(tablet, mailbox.mails[1]).status_code == 303
        assert "another browser" in follow(phone, mailbox.mails[1]).text
        shop.tick()
        assert (addresses_kept(shop), len(mailbox.mails)) == (1, 2)
        assert "has been deleted" in follow(shop.visitor(), mailbox.mails[0], "POST").text
        assert addresses_kept(shop) == 0

    @pytest.mark.parametrize("by", ["invitation", "entering"])
    def test_a_device_that_joined_without_a_name_gains_no_second_place(self, shop, laptop, mailbox, by):
        shop.run(shop.room.pause)
        shop.clock.advance(1000)  # only the reminder still keeps the laptop's place
        phone = shop.joined()
        phone.cookies["name"] = "ann"
        if by == "invitation":
            phone.post(self.invitations.link(PAGE))
        else:
            shop.run(shop.room.resume)
            assert phone.enters()
        assert laptop.poll()["reason"] == "left"
        shop.tick()
        assert addresses_kept(shop) == (by == "invitation")


@on_embedded
def test_bad_input_is_refused_with_its_cause(open_sale, mailbox):
    shop = open_sale()
    ann = shop.joined()
    for email in (
        *("", "ann", "ann@", "a@b.example, c@d.example", "a@b.example c@d.example", "Ann <a@b.example>"),
        *("a@b.example\r\nBcc: c@d.example", "=?utf-8?q?a=0D=0ABcc?=@b.example", "\ud800@b.example"),
        *("a" * 600 + "@b.example", None, [ANN]),
    ):
        body = json.dumps({"email": email, "consent": True})
        refusal = ann.post("/_waitroom/default/notify", content=body)
        assert (refusal.status_code, refusal.json()["result"]) == (422, "bad_email"), email
        assert refusal.json()["error"]
    for consent in (False, "false", "", None):
        assert notify(ann, consent=consent).json()["result"] == "no_consent"
    assert "neither JSON" in ann.post("/_waitroom/default/notify", content="{").json()["error"]
    page = ann.post("/_waitroom/default/notify", HTML, data={"email": '"><b>', "consent": "on"})
    assert (page.status_code, "<b>" in page.text) == (422, False)
    assert ann.get("/_waitroom/default/resume?token=x").status_code == 400
    shop.tick()
    assert not mailbox.mails
    assert ann.post("/_waitroom/default/notify", data={"email": ANN, "consent": "on"}).status_code == 200


def test_a_stranger_cannot_be_flooded(open_sale, mailbox):
    shop = open_sale()
    spellings = [ANN, "ann+1@example.com", "a.nn@example.com", "ann+2@example.com", ANN]
    assert [notify(shop.joined(), it).status_code for it in spellings] == [200, 200, 200, 429, 429]
    bot = shop.joined()
    assert [notify(bot, f"v{n}@example.com", replace=True).status_code for n in range(4)] == [200] * 3 + [429]


@pytest.mark.parametrize("ending", ["cancel", "leave", "release", "reset", "30 days"])
def test_the_address_is_deleted(open_sale, mailbox, redis_server, store, where, caplog, ending):
    caplog.set_level(logging.DEBUG, "waitroom_mw")
    shop = open_sale()
    ann = registered(shop)
    assert "Cancel the reminder?" in follow(shop.visitor(), mailbox.mails[0]).text
    assert addresses_kept(shop) == 1
    for path in ("", "/", "/metrics"):
        assert ANN not in shop.admin("GET", path).text
    shop.run(shop.room.pause)
    shop.clock.advance(30 * 86_400 if ending == "30 days" else 1000)
    if ending == "cancel":
        assert "has been deleted" in follow(shop.visitor(), mailbox.mails[0], "POST").text
    elif ending == "leave":
        assert ann.leave()["reason"] == "left"
    elif ending == "release":
        ann.poll()
        shop.run(shop.room.release, ann.first["ticket"].split(".")[1])
    elif ending == "reset":
        shop.run(shop.room.reset)
    shop.tick()
    assert (addresses_kept(shop), ann.poll()["status"]) == (0, "none")
    assert not [record for record in caplog.records if "waitroom" in record.name and ANN in record.message]
    if store:
        keys = redis_server.do("KEYS", f"{where['namespace']}*texts")
        assert ANN not in str([redis_server.do("HGETALL", key) for key in keys])


@pytest.mark.parametrize(
    ("refusals", "tries", "mails"),
    [
        ([451, 452], [1, 2, 2, 3], 1),
        ([530, "554 5.7.1"], [1, 2, 2, 3], 1),
        ([550], [1] * 4, 0),
        (["550 5.1.1"], [1] * 4, 0),
    ],
)
def test_only_a_temporary_failure_is_tried_again(open_sale, mailbox, caplog, refusals, tries, mails):
    mailbox.refusals = list(refusals)
    shop = open_sale()
    registered(shop)
    shop.run(shop.room.pause)
    seen = []
    for seconds in (4, 1, 9, 1):
        shop.clock.advance(seconds)
        shop.tick()
        seen.append(mailbox.tries)
    assert (seen, len(mailbox.mails)) == (tries, mails)
    warnings = [it.message for it in caplog.records if it.name == "waitroom_mw"]
    assert str(refusals[0])[:3] in warnings[0]
    assert ANN not in str(warnings) + shop.admin("GET").text


@on_redis
def test_several_workers_send_each_mail_once(open_sale, mailbox):
    shop, others = open_sale(), [open_sale(first=False) for _ in range(2)]
    for number in range(10):
        notify(shop.joined(), f"v{number}@example.com")
    shop.run(shop.room.admit_everyone)
    for _ in range(3):
        threads = [threading.Thread(target=worker.tick) for worker in (shop, *others)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
    wait_for(lambda: len(mailbox.mails) >= 20, shop, *others)
    assert len({(mail["To"], mail["Subject"]) for mail in mailbox.mails}) == len(mailbox.mails) == 20


@on_redis
def test_the_mail_of_a_worker_that_died_is_sent_by_another(open_sale, mailbox, monkeypatch):
    async def die(*_):
        raise MemoryError

    shop = open_sale()
    with monkeypatch.context() as patch:
        patch.setattr("waitroom_mw.mail.smtp.Smtp.send", die)
        notify(shop.joined())
        with pytest.raises(MemoryError):
            shop.tick()
    other = open_sale(first=False)
    other.run(other.room.pause)
    other.clock.advance(91)
    other.tick()
    assert len(mailbox.mails) == 1


@pytest.mark.jobs_run_by_themselves
def test_a_delivery_that_hangs_holds_up_no_other(open_sale, mailbox):
    mailbox.stalls_on = ANN
    shop = open_sale()
    notify(shop.joined())
    eventually(lambda: mailbox.stalled)
    for number in range(20):
        notify(shop.joined(), f"v{number}@example.com")
    eventually(lambda: len(mailbox.mails) == 20)
    mailbox.released.set()
    eventually(lambda: len(mailbox.mails) == 21)
    assert mailbox.tries == 21


@on_embedded
@pytest.mark.jobs_run_by_themselves
def test_a_mail_is_sent_though_the_server_never_says_goodbye(open_sale, mailbox, monkeypatch):
    monkeypatch.setattr("waitroom_mw.mail.smtp.QUIT_TIME", 0.1)
    mailbox.stalls_on = "QUIT"
    shop = open_sale()
    notify(shop.joined())
    eventually(lambda: shop.admin("GET").json()["features"][0]["facts"]["Sent"] == 1)


def test_it_serves_the_line_of_a_key(open_sale, mailbox):
    room = Room(
        "events", paths=["/events/{id}"], key=lambda found: found["id"], title={7: "Quartet"}, **SLOW_LINE
    )
    shop = open_sale(rooms=[room])
    ann = shop.visitor("events.7")
    assert ann.join()["notify"]
    notify(ann)
    wait_for(lambda: len(mailbox.mails) == 2, shop)
    assert mailbox.mails[1]["Subject"] == "Quartet: Your turn is near"
    assert "events.7/wait?next=%2Fevents%2F7" in follow(ann, mailbox.mails[1]).headers["location"]


@pytest.mark.filterwarnings("ignore:.*(login_data|Requiring AUTH)")
class TestEncryptionAndLogin:
    @pytest.fixture
    def tls(self):
        """The contexts of a server with a private certificate, and of a client that trusts it."""
        authority = trustme.CA()
        server, client = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ssl.create_default_context()
        authority.issue_cert("127.0.0.1").configure_cert(server)
        authority.configure_trust(client)
        return server, client

    @on_embedded
    @pytest.mark.parametrize("security", ["none", "starttls", "smtps", "untrusted"])
    def test_a_password_goes_out_only_encrypted(self, open_sale, stack, tls, security, caplog):
        (server, client), logins = tls, []
        offer = {"none": {}, "smtps": {"ssl_context": server}}.get(security, {"tls_context": server})

        def log_in(*arguments):
            logins.append(arguments[-1].password)
            return AuthResult(success=True)

        mailbox = stack.enter_context(Mailbox(authenticator=log_in, auth_require_tls=False, **offer))
        url = f"{'smtps' if security == 'smtps' else 'smtp'}://shop:p%40ss@127.0.0.1:{mailbox.port}"
        registered(open_sale({"smtp": url, "tls": None if security == "untrusted" else client}))
        safe = security in ("starttls", "smtps")
        assert (logins, len(mailbox.mails)) == (([b"p@ss"], 1) if safe else ([], 0))
        assert ("Check smtp" in caplog.text) != safe

    @on_embedded
    @pytest.mark.parametrize(("context", "mails"), [(None, 1), (ssl.create_default_context(), 0)])
    def test_without_a_login_only_tls_has_the_certificate_checked(
        self, open_sale, stack, tls, context, mails
    ):
        relay = stack.enter_context(Mailbox(tls_context=tls[0], require_starttls=True))
        registered(open_sale({"smtp": relay.url, "tls": context}))
        assert len(relay.mails) == mails

    def test_a_refused_login_costs_no_mail(self, open_sale, stack, tls, caplog):
        passwords = []

        def log_in(*arguments):
            return AuthResult(success=arguments[-1].password in passwords, handled=False)

        strict = {"require_starttls": True, "auth_required": True}
        mailbox = stack.enter_context(Mailbox(tls_context=tls[0], authenticator=log_in, **strict))
        shop = open_sale({"smtp": mailbox.url.replace("//", "//shop:hunter2@"), "tls": tls[1]})
        registered(shop)
        shop.run(shop.room.pause)
        for _ in range(25):
            shop.clock.advance(300)
            shop.tick()
        (warning,) = shop.admin("GET").json()["features"][0]["warnings"]
        assert "SMTPAuthenticationError 535. Check smtp" in warning
        assert not [it for it in caplog.records if it.name == "waitroom_mw" and "hunter2" in it.message]

        passwords.append(b"hunter2")
        mailbox.refusals = [451]  # it still has attempts left
        eventually(lambda: shop.clock.advance(300) or shop.tick() or mailbox.mails)
        assert [mail["To"] for mail in mailbox.mails] == [ANN]


@on_embedded
@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("smtp", "mail.example:25"),
        ("smtp", "smtp://shop:hunter2/x@mail.example"),
        ("sender", "nobody"),
        ("sender", "A\nB <a@b.example>"),
        ("base_url", "shop.example"),
        ("templates", "no/such/folder"),
    ],
)
def test_a_bad_option_is_named(open_sale, option, value):
    with pytest.raises(ConfigError, match=f"^{option}") as error:
        open_sale({option: value})
    assert "hunter2" not in str(error.value)


def standing(visitor):
    answer = visitor.get("/_waitroom/default/notify?inline").json()
    return answer["message"] or answer["ended"]


def test_a_second_reminder_comes_when_the_wait_has_grown_again(open_sale, mailbox):
    shop = open_sale()
    ann = registered(shop)
    wait_for(lambda: len(mailbox.mails) == 2, shop)
    assert standing(ann) == ""
    shop.run(shop.room.set, admit_per_minute=1)
    assert ann.poll()["notify"]
    assert notify(ann).json()["result"] == "registered"
    assert wait_for(lambda: len(mailbox.mails) == 4, shop) > SLOW_LINE["retention"]
    assert follow(ann, mailbox.mails[3]).status_code == 303


def test_the_page_learns_that_a_reminder_is_cancelled_or_refused(open_sale, mailbox):
    shop = open_sale()
    ann = registered(shop)
    assert "You can close this page" in standing(ann)
    follow(ann, mailbox.mails[0], "POST")
    mailbox.refusals = [550]
    for visitor in (ann, registered(shop, email="typo@example.com")):
        assert "No reminder will be sent" in standing(visitor)
    assert addresses_kept(shop) == 0


def test_a_sell_out_is_told_once_and_added_stock_still_brings_the_reminder(open_sale, mailbox):
    shop = open_sale(features=[Stock(500)])
    ann = registered(shop)
    shop.run(shop.room.set, stock=0)
    for _ in range(4):
        shop.tick()
    assert [mail["Subject"] for mail in mailbox.mails] == ["We are keeping your place", "Sold out"]
    assert "estimate" not in mailbox.mails[1].html
    shop.run(shop.room.set, stock=500)
    wait_for(lambda: len(mailbox.mails) == 3, shop)
    assert follow(ann, mailbox.mails[2]).status_code == 303


@pytest.mark.parametrize("sold_out", [False, True])
def test_a_reset_is_told_once_by_two_workers_and_ends_the_reminder(open_sale, mailbox, sold_out):
    shop, other = open_sale(features=[Stock(500)]), open_sale(features=[Stock(500)], first=False)
    registered(shop)
    shop.run(shop.room.set, stock=0 if sold_out else 500)
    for _ in range(2):
        shop.tick()
    mailbox.refusals = [451]
    shop.run(shop.room.reset)
    for _ in range(5):
        shop.pass_time(3)
        shop.tick()
        other.tick()
    subjects = [mail["Subject"] for mail in mailbox.mails]
    assert subjects == ["We are keeping your place", *["Sold out"] * sold_out, "The line was restarted"]
    assert "no reminder will follow" in mailbox.mails[-1].text
    assert addresses_kept(shop) == 0


def test_a_reset_is_told_in_place_of_a_confirmation_that_is_still_owed(open_sale, mailbox):
    shop = open_sale()
    mailbox.refusals = [451]
    registered(shop)
    shop.run(shop.room.reset)
    shop.pass_time(12)
    shop.tick()
    assert [mail["Subject"] for mail in mailbox.mails] == ["The line was restarted"]


def test_a_reset_is_not_told_to_one_who_has_been_reminded_or_has_registered_since(open_sale, mailbox):
    shop = open_sale()
    registered(shop)
    wait_for(lambda: len(mailbox.mails) == 2, shop)
    shop.run(shop.room.reset)
    shop.run(shop.strangers.join, 84)
    registered(shop, email="bob@example.com")
    shop.clock.advance(61)
    for _ in range(3):
        shop.tick()
    assert [mail for mail in mailbox.mails if "restarted" in mail["Subject"]] == []
    assert addresses_kept(shop) == 1


def kept_only_by_a_reminder(shop):
    ann = registered(shop)
    shop.run(shop.room.set, admit_per_minute=1)
    for _ in range(45):
        shop.pass_time(10, step=10)
        shop.run(shop.strangers.poll)
    assert shop.status().away == 0
    return ann, f"visits/{ann.first['reference']}"


def test_the_desk_the_story_and_the_report_know_a_place_that_a_reminder_keeps(open_sale, mailbox):
    shop = open_sale(features=[Journal()])
    ann, visit = kept_only_by_a_reminder(shop)
    assert shop.admin("GET", visit).json()["state"] == "away"
    funnel = shop.admin("GET", "report.json").json()["funnel"]
    assert (funnel["away"], funnel["expired"]) == (1, 0)
    assert "We are keeping your place" in shop.admin("GET", f"{visit}/story").text
    ann.poll()
    assert "expired" not in shop.admin("GET", f"{visit}/story").text


def test_a_kept_place_can_be_moved_to_the_front_which_brings_the_reminder(open_sale, mailbox):
    shop = open_sale()
    ann, visit = kept_only_by_a_reminder(shop)
    assert shop.admin("POST", f"{visit}/front").json()["state"] == "away"
    shop.tick()
    shop.tick()
    assert mailbox.mails[-1]["Subject"] == "Your turn is near"
    assert ann.poll().get("position", 1) == 1


@on_redis
def test_a_kept_place_that_a_process_without_mail_has_ended_stays_ended(open_sale, open_shop):
    shop = open_sale()
    ann, _ = kept_only_by_a_reminder(shop)
    tool = open_shop(**SLOW_LINE)
    assert tool.run(tool.room.end_visit, ann.first["reference"]).state == "removed"
    shop.tick()
    assert addresses_kept(shop) == 0


def test_a_kept_place_can_be_ended(open_sale):
    shop = open_sale()
    ann, _ = kept_only_by_a_reminder(shop)
    assert shop.run(shop.room.end_visit, ann.first["reference"]).state == "removed"
    assert ann.poll()["status"] == "none"
    shop.tick()
    assert addresses_kept(shop) == 0
