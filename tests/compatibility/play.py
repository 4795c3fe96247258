"""The sale that the fixtures are a record of. It stops 67 seconds in, with something of every kind stored."""

from tests.compatibility.worker import SITE, TOKEN, path_of
from tests.support.processes import eventually
from tests.support.sale import solve


def play(worker, mailbox):
    """Returns what the world outside Redis is left with: cookies, headers, links, and the last answers."""
    people, ids, rooms = {}, {}, worker.rooms

    def arrive(name, room, cookies=(), login=None):
        people[name] = visitor = worker.visitor(room, cookies)
        if login:
            visitor.get(f"/login?as={login}&theme=dark")
        return visitor

    def enter(name):
        ids[name] = arrive(name, "shop").get("/checkout/id").json()["id"]
        people[name].alive()
        return people[name]

    def queue(room, *names, **options):
        for name in names:
            arrive(name, room, **options).join()
        return [people[name] for name in names]

    def register(name):
        (visitor,) = queue("slow", name)
        fields = {"email": f"{name}@example.com", "consent": True, "next": f"/slow?for={name}"}
        assert visitor.post("/_waitroom/slow/notify", json=fields).json()["result"] == "registered"

    worker.run(rooms["shop"].set, capacity=3, max_stay=200)
    worker.run(rooms["shop"].announce, "Doors open — 어서 오세요")
    enter("completed").complete()
    enter("left").leave()
    enter("at the bank").get("/checkout/hold?seconds=900")
    enter("lapsed")
    staying = [enter("holder")]
    worker.run(rooms["shop"].pause)
    staying += queue("shop", "first")
    queue("shop", "away")
    staying += queue("shop", "second")

    staying += queue("events.7", "inside 7", "waiting for 7") + queue("events.8", "inside 8")
    worker.run(rooms["events"].announce, "Two a person")
    worker.run(rooms["events"][8].close, "Sold out")

    staying += queue("draw", *(f"lot {number}" for number in range(6)))

    staying += queue("club", "in the club", "ordinary") + queue("club", "laptop", login="ann")
    staying += queue("club", "member", cookies={"member": "yes"})
    links = {
        name: worker.invitations.link(f"{SITE}/club", room="club", uses=uses)
        for name, uses in [("spent", 1), ("used once of twice", 2), ("unused", 1)]
    }
    for name, link in [("guest", "spent"), ("second guest", "used once of twice")]:
        worker.clock.advance(0.5)
        arrive(name, "club").post(path_of(links[link]))
        staying.append(people[name])

    staying += queue("slow", *(f"ahead {number}" for number in range(16)))

    solutions = {
        name: solve(worker.visitor("guarded").join()) for name in ("spent", "unused", "one too many")
    }
    arrive("solver", "guarded").post("/_waitroom/guarded/join", {"waitroom-solution": solutions["spent"]})
    arrive("operator", "shop").post("/_waitroom/admin/sign-in", data={"token": TOKEN})
    arrive("signed in", "shop", login="bob")

    for _ in range(3):
        worker.alerts.record("declined", bank="north")
    worker.pass_time(60, staying)
    for _ in range(2):
        worker.alerts.record("declined", bank="south")
    register("ann")
    register("bob")
    worker.pass_time(6, staying)
    assert len(mailbox.mails) == 2, "two confirmations, and no reminder yet"

    ticket = worker.visitor("shop").join()["ticket"]
    links |= {f"cancel {mail.recipients[0]}": mail.link for mail in mailbox.mails}
    assert worker.run(worker.sessions.lock("export", owner="bob", reason="the order export").acquire)
    answers = {name: visitor.poll() for name, visitor in people.items() if visitor in staying}
    worker.tick()
    return {
        "now": worker.clock.time(),
        "visitors": {name: {"room": it.room, "cookies": it.cookies} for name, it in people.items()},
        "headers": {"Waitroom-Ticket": ticket},
        "ids": ids,
        "links": links,
        "solutions": solutions,
        "answers": answers,
        "rooms": {name: worker.api(f"rooms/{name}") for name in [*rooms, "events.7", "events.8"]},
    }


def play_on(worker, mailbox, sale):
    """What only a later moment shows: how the draw comes out, and the link of a reminder."""
    people = {name: worker.visitor(**visitor) for name, visitor in sale["visitors"].items()}
    lots = {name: visitor for name, visitor in people.items() if name.startswith("lot")}
    confirmations = len(mailbox.mails)
    worker.run(worker.rooms["draw"].pause)
    worker.pass_time(30, lots.values())
    draw = {name: visitor.poll()["position"] for name, visitor in lots.items()}
    worker.run(worker.rooms["slow"].admit_everyone)
    worker.pass_time(3)
    eventually(lambda: worker.tick() or len(mailbox.mails) >= confirmations + 2)
    return {"draw": draw, "reminders": {it.recipients[0]: it.link for it in mailbox.mails[confirmations:]}}
