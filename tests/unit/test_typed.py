import pytest

from waitroom_mw.display import typed


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(" 1,000 ", 1000), ("5m", 300), ("1.5 h", 5400), ("OFF", None), ("-3", -3), ("nan", "nan")],
        *[(pair, [1, 10]) for pair in ("1,10", "(1, 10)", "1-10", "1s - 10s")],
    ],
)
def test_settings_are_read_as_people_type_them(text, value):
    assert typed.parse(text) == value
