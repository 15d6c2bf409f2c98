import pytest

from coordinator.config.toml_files import assigned, read_toml
from firmware_bridge.core.errors import SettingError


def read(tmp_path, text):
    (tmp_path / "a.toml").write_text(text)
    return read_toml(tmp_path / "a.toml")


@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "x = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", ' "a.b" ', "'#'"])
def test_a_key_of_very_many_parts_is_refused(tmp_path, line, part):
    with pytest.raises(SettingError, match="over 16 dotted parts"):
        read(tmp_path, line.format(".".join([part] * 20_000)))


def test_dots_in_text_and_comments_are_no_key(tmp_path):
    dots = "a." * 40 + "a"
    assert read(tmp_path, f'# {dots}\nb = "{dots}"\nc = """\n{dots}"""') == {"b": dots, "c": dots}
    with pytest.raises(SettingError, match="up to 16 parts"):
        assigned(f"{dots}=1")


def test_only_a_later_format_asks_for_an_upgrade(tmp_path):
    assert read(tmp_path, 'format = "1"') == {}
    for typed, cause in (("2", "upgrade"), ("true", "write format = 1"), ('"toml"', "write format = 1")):
        with pytest.raises(SettingError, match=cause):
            read(tmp_path, f"format = {typed}")
