import json

from waitroom_mw.queue.document import Document
from waitroom_mw.queue.settings import Settings

PLAIN, TEXTS = Document(Settings(capacity=1)), {"en": "Late", "de": "Später"}
ANNOUNCED = PLAIN.edited(0, **PLAIN.saying("message", TEXTS))


def rewritten_by_an_older_worker(**parts):
    stored = json.loads(ANNOUNCED.dump())
    assert stored["message"] == "Late"
    del stored["translations"], stored["code"]["observe"], stored["code"]["stock"]
    text = json.dumps(stored | parts)
    return Document.load(text).restoring(ANNOUNCED, text)


def test_translations_outlive_an_older_workers_write_but_not_its_new_message():
    assert rewritten_by_an_older_worker(mode="paused").shown("paused") == TEXTS
    assert rewritten_by_an_older_worker(message="On time").shown("open") == {"en": "On time"}


def test_a_line_has_the_rooms_translations_only_with_the_rooms_message():
    assert PLAIN.under(ANNOUNCED).shown("open") == TEXTS
    assert PLAIN.edited(0, message="Late").under(ANNOUNCED).shown("open") == {"en": "Late"}
