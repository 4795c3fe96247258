import pytest

from waitroom_mw import ConfigError
from waitroom_mw.alerts import load_conditions


@pytest.fixture
def load(tmp_path):
    def load(lines):
        file = tmp_path / "conditions.toml"
        file.write_text(f'[[condition]]\nname = "10m"\nsignal = "errors"\n{lines}')
        return load_conditions(file)[0]

    return load


@pytest.mark.parametrize("written", ["300", '"300"', '"300s"', '"5m"', '" 5 min "'])
def test_a_duration_is_written_as_in_the_rooms_file(load, written):
    it = load(f"window = {written}\ndelay = {written}\nloss_of_signal = {written}")
    assert (it.name, it.window, it.delay, it.loss_of_signal) == ("10m", 300, 300, 300)


@pytest.mark.parametrize("text", ["soon", "", "off", "yes", "60,90"])
def test_other_text_is_refused_by_the_options_name(load, text):
    with pytest.raises(ConfigError, match=r"condition 1: window=.*(seconds|one number)"):
        load(f'window = "{text}"')


def test_deep_nesting_is_refused(load):
    with pytest.raises(ConfigError, match=r"conditions.toml: .*nested too deep"):
        load("facets = " + "[" * 5000 + "]" * 5000)
