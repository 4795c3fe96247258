"""Write the fixtures from a checkout of a release: python tests/compatibility/record.py CHECKOUT

They stand for what users already have. When a test of them fails, fix the code, and do not record again.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def record(checkout):
    # The package and tests/support come from the checkout, and only this folder from here.
    sys.path[:0] = [str(checkout), str(HERE.parents[1])]
    from tests.compatibility import keys, surface
    from tests.compatibility.play import play, play_on
    from tests.compatibility.worker import START, Worker
    from tests.support.mail import Mailbox
    from tests.support.processes import RedisServer

    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(folder) as redis,
        Mailbox() as mailbox,
        Worker(redis.url, mailbox.url, START) as worker,
    ):
        sale = play(worker, mailbox)
        stored = keys.dump(redis.url)
        sale |= play_on(worker, mailbox, sale)
    docs = "".join(page.read_text("utf-8") for page in [checkout / "README.md", *checkout.glob("docs/*.md")])
    return {"redis": stored, "sale": sale, "exports": surface.exports(docs), "commands": surface.commands()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    checkout = parser.parse_args().checkout.resolve()
    if not (checkout / "waitroom_mw").is_dir():
        parser.error(f"{checkout} has no waitroom_mw: name the root of a checkout")
    for name, fixture in record(checkout).items():
        text = json.dumps(fixture, indent=1, ensure_ascii=False)
        (HERE / "fixtures" / f"{name}.json").write_text(f"{text}\n", "utf-8")
