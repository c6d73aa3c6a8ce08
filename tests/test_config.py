import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsx_ray import RsxError
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.roads.config import RoadsConfig
from tests.helpers import ROOT

PRESET = ROOT / "configs/roads.yaml"


def test_overrides_reach_nested_keys_and_list_items():
    changes = ["optimiser.learning_rate=3e-4", "data.train.1.imagery=[a, b]", "train.gpu=no"]
    config = load_config(ROOT / "configs/roads-starter.yaml", changes)
    assert config.optimiser.learning_rate == 0.0003
    assert config.data.train[1].imagery == ["a", "b"]
    assert config.train.gpu is False


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stpes=5", r"train\.stpes: unknown key"),
        ("augment.zom=1", r"augment\.zom: unknown key"),
        ("crops.size_px=100", "multiple of 16"),
        ("decoder.threshold=2", "less than 1"),
        ("data.train.imagery=a", "labels: Field required"),
        ("data.train.labels=a", "needs imagery, traces or both"),
        ("traces.augment.sampling=[0, 1]", "sampling needs"),
        ("traces.traces_alone=0.9", "add up to over 1"),
        ("model.drawing.layers=[colour]", "'presence', 'density'"),
        ("task=rivers", "one of buildings, gan, roads, waste"),
        ("train.steps", "KEY=VALUE"),
        ("task.x.y=1", "no such place"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(RsxError, match=message):
        load_config(PRESET, [override])


@given(st.sampled_from(["", "data.", "data.train.", "train.", "task"]), st.text("ab01.=[{:, ²"))
def test_any_override_gives_a_config_or_a_message(start, rest):
    try:
        outcome = load_config(PRESET, [start + rest])
    except RsxError as error:
        outcome = error
    assert isinstance(outcome, RoadsConfig | RsxError)


def test_a_file_saved_on_windows(tmp_path):
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "a.yaml").write_text(PRESET.read_text(), encoding, newline="\r\n")
        assert load_config(tmp_path / "a.yaml") == load_config(PRESET)
