import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import proattention as pa
from proattention._config import config_from_layers, settings_by_layer
from proattention._settings import Settings

# Written by the first release. Every later one must read it.
FORMAT_1 = """{
  "format": 1, "penalty": {"name": "mcp", "gamma": [2.0, 4.0]}, "steps": 2, "step_size": 1.0,
  "gradient": "exact", "backend": "auto", "layers": [0, "*.decoder"],
  "overrides": [{"layer": 0, "penalty": [{"name": "l1"}, "huber"], "step_size": [0, 1]}]
}"""
CONFIG = pa.Config(
    pa.MCP(gamma=[2, 4]),
    steps=2,
    layers=[0, "*.decoder"],
    overrides={0: {"penalty": ["l1", "huber"], "step_size": [0, 1]}},
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reads_format_1(tmp_path, encoding):
    (tmp_path / "settings.json").write_text(FORMAT_1, encoding, newline="\r\n")
    assert pa.Config.load(tmp_path / "settings.json") == CONFIG


@pytest.mark.parametrize("config", [CONFIG, pa.Config(), pa.Config(pa.HuberMCP(), layers="a")])
def test_round_trip(tmp_path, config):
    config.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["proattention.json"]
    assert pa.Config.load(tmp_path) == config
    assert json.loads((tmp_path / "proattention.json").read_text()) == config.to_dict()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", 'no "format"'),
        ('{"model_type": "bert"}', 'no "format"'),
        ('{"format": 2}', "upgrade proattention"),
        ('{"format": 1, "humidity": 2}', "unknown setting 'humidity'"),
        ('{"format": 1, "steps": "3"}', "steps must be"),
        ('{"format": 1, "penalty": {"gamma": 2}}', "unknown penalty"),
        ('{"format": 1, "penalty": {"name": "l1", "gamma": 2}}', "has no gamma"),
        ('{"format": 1, "penalty": {"name": "mcp", "gamma": NaN}}', "finite"),
        ('{"format": 1, "layers": {"0": 1}}', "number or a glob"),
        ('{"format": 1, "overrides": {"0": {}}}', "list of entries"),
        ('{"format": 1, "overrides": [{"layer": 0, "stpes": 1}]}', "unknown setting 'stpes'"),
        ('{"format": 1, "overrides": [{"layer": 0}, {"layer": 0}]}', "two entries"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "bad.json").write_text(content)
    with pytest.raises(ValueError, match=rf"bad\.json.*{message}"):
        pa.Config.load(tmp_path / "bad.json")


def test_missing_huge_and_unwritable_files(tmp_path):
    with pytest.raises(ValueError, match="No such file"):
        pa.Config.load(tmp_path / "absent.json")
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(2**25)
    with pytest.raises(ValueError, match="over 16 MiB"):
        pa.Config.load(tmp_path / "weights")
    with pytest.raises(ValueError, match="cannot write"):
        CONFIG.save(tmp_path / "weights" / "settings.json")


def test_the_later_override_wins():
    config = pa.Config("l1", overrides={"*": {"steps": 1, "step_size": 0.5}, "b": {"steps": 2}})
    assert settings_by_layer(config, ["a", "b"]) == [Settings("l1", 1, 0.5), Settings("l1", 2, 0.5)]


def test_layer_1_is_not_layer_10():
    names = ["layer.1.attention", "layer.10.attention"]
    assert settings_by_layer(pa.Config("l1", layers="layer.1"), names) == [Settings("l1"), None]


SETTINGS = st.sampled_from(
    [None, Settings("l1"), Settings(pa.MCP([1, 2]), 1), Settings("huber", step_size=[1, 0, 1])]
)
NAMES = ["", "a", "a.a", "b.a", "a#0", "odd[0]", "odd0"]


@given(st.lists(SETTINGS, min_size=len(NAMES), max_size=len(NAMES)).filter(any))
def test_any_choice_of_layers_survives_a_file(settings):
    saved = json.dumps(config_from_layers(dict(zip(NAMES, settings, strict=True))).to_dict())
    assert settings_by_layer(pa.Config.from_dict(json.loads(saved)), NAMES) == settings


@pytest.mark.parametrize("name", ["a\0b", "a\ud800b"])
def test_a_name_that_no_file_can_have_gets_a_message(name):
    with pytest.raises(ValueError, match="cannot read the config"):
        pa.Config.load(name)
