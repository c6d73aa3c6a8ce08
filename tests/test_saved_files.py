"""Configs and labels as people really save them."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rsx_ray import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.features import read_features
from rsx_ray.geo.vectors import read_vectors
from rsx_ray.tasks.inspection.findings import outcome
from rsx_ray.tasks.yaml_text import parse

LINE = {"type": "LineString", "coordinates": [[15, 45], [15.1, 45.1]]}
FEATURE = {"type": "Feature", "properties": {}, "geometry": LINE}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[1e-3, 1E4, 0100, 4_000, -08, .5, no, ~]", [0.001, 1e4, 100, 4000, -8, 0.5, False, None]),
        (
            "[2024-03-14, 1:30, 0x10, '12', ~/scenes]",
            ["2024-03-14", "1:30", "0x10", "12", "~/scenes"],
        ),
        ("a: &x {b: 1}\nc: {<<: *x, b: 2}", {"a": {"b": 1}, "c": {"b": 2}}),
        (r"a: C:\data\north", {"a": "C:\\data\\north"}),
        ("a: é\r\n".encode("utf-8-sig"), {"a": "é"}),
        ("a: é\r\n".encode("utf-16"), {"a": "é"}),
    ],
)
def test_yaml_means_what_it_looks_like(text, value):
    assert parse(text, "a.yaml") == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  steps: 1\ntrain:\n  seed: 2", "line 3: train is also on line 1"),
        ("train:\n\tsteps: 1", "line 2.*not tabs"),
        ("train:\n\xa0\xa0steps: 1", "line 2.*no-break space"),
        ('imagery: "C:\\data"', "single quotes"),
        ("imagery: *.tif", "glob"),
        ("credit: é".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_slip_in_yaml_is_named(text, message):
    with pytest.raises(RsxError, match=message):
        parse(text, "a.yaml")


@given(st.dictionaries(st.text("ab_", min_size=1), st.integers() | st.floats(allow_nan=False)))
def test_written_yaml_reads_back(values):
    assert parse(yaml.safe_dump(values), "a.yaml") == values


@given(st.text("a01e_.:-[]{}&*!<\"' \t\n\\"))
def test_any_text_gives_a_value_or_a_message(text):
    value = outcome(parse, text, "a.yaml")
    assert isinstance(value, RsxError | dict | list | str | int | float | None)


def test_a_windows_path_is_recognised():
    for path in ("C:\\data\\a.tif", "C:/data/a.tif", "scenes\north.tif"):
        with pytest.raises(RsxError, match="written for Windows"):
            storage.expand(path, {".tif"}, "imagery")


def collection(tmp_path, *features):
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return str(path)


@pytest.mark.parametrize("read", [read_vectors, read_features])
@pytest.mark.parametrize(
    "odd", [FEATURE | {"type": "feature"}, {"geometry": LINE}, LINE, [FEATURE]]
)
def test_no_geojson_feature_is_lost_silently(tmp_path, read, odd):
    path = collection(tmp_path, FEATURE, odd, FEATURE | {"geometry": None})
    with pytest.raises(RsxError, match=r"feature 2 has .*1 of 3 would be lost"):
        read(path, osm=("", ""))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_coordinates_that_are_no_numbers(tmp_path):
    for points, message in [
        ([["15", "45"]] * 2, "without quotes"),
        ([[float("nan"), 1]] * 2, "NaN"),
    ]:
        path = collection(tmp_path, FEATURE | {"geometry": LINE | {"coordinates": points}})
        with pytest.raises(RsxError, match=message):
            read_vectors(path, osm=("", ""))


def test_valid_geojson_is_not_mistaken_for_a_loss(tmp_path):
    both = {"type": "GeometryCollection", "geometries": [LINE, LINE]}
    features = FEATURE | {"properties": {"coordinates": "x"}}, FEATURE | {"geometry": both}
    assert len(read_vectors(collection(tmp_path, *features), osm=("", "")).geometries) == 3
    (tmp_path / "a.geojson").write_text("\n".join(map(json.dumps, features)))
    assert len(read_vectors(str(tmp_path / "a.geojson"), osm=("", "")).geometries) == 3
