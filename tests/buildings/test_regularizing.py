import json

import geopandas
import pandas as pd
import pyogrio
import pytest
import shapely
from shapely import box

from rsx_ray import RsxError, regularize_buildings
from rsx_ray.cli.main import run
from tests.shapes.figures import PRIORS, corner_count, overlap, posed, ragged

UTM = "EPSG:32618"
EAST, NORTH = 585_000, 4_511_000
TRUTH = [posed(p, 20 + 9 * i, EAST + 50 * i, NORTH) for i, p in enumerate(PRIORS.values())]


def read(path):
    return (geopandas.read_parquet if path.suffix == ".parquet" else geopandas.read_file)(path)


@pytest.fixture
def table():
    columns = {"name": ["Café", "b", None, "d"], "floors": pd.array([1, None, 3, 4], "Int64")}
    return geopandas.GeoDataFrame(columns, geometry=list(map(ragged, TRUTH)), crs=UTM)


@pytest.mark.parametrize(
    ("crs", "suffix"),
    [("EPSG:4326", "geojson"), ("EPSG:2263", "shp"), ("EPSG:3857", "gpkg"), (UTM, "parquet")],
)
def test_any_crs_is_fitted_in_true_metres_and_kept_with_the_attributes(
    table, tmp_path, crs, suffix
):
    source, out = tmp_path / f"in.{suffix}", tmp_path / f"new/out.{suffix}"
    table = table.to_crs(crs)
    (table.to_parquet if suffix == "parquet" else table.to_file)(source)
    report = regularize_buildings(source, out=out)
    found = read(out)
    assert report["tolerance_m"] == pytest.approx(0.3, rel=0.2)
    assert found.crs == crs
    assert list(found["shape"]) == list(PRIORS)
    pd.testing.assert_frame_equal(found[["name", "floors"]], read(source)[["name", "floors"]])
    if suffix != "parquet":
        assert "int" in pyogrio.read_info(out)["dtypes"][1]
    assert min(map(overlap, found.to_crs(UTM).geometry, TRUTH, strict=False)) > 0.97


def test_awkward_features_stay_and_are_reported_by_id(tmp_path, capsys):
    features = {
        "bow tie": shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)]),
        "pair": box(20, 0, 25, 5) | box(30, 0, 35, 5),
        "null": None,
        "empty": shapely.Polygon(),
        "flat": shapely.Polygon([(0, 20), (5, 20), (9, 20)]),
        "point": shapely.Point(0, 30),
        "house": box(40, 0, 50, 10),
        "its copy": box(40, 0, 50, 10),
        "neighbour": box(49.8, 1, 70, 9),
    }
    frame = geopandas.GeoDataFrame(
        {"ID": list(features), "shape": 7}, geometry=[*features.values()]
    )
    frame.set_geometry(frame.translate(EAST, NORTH), crs=UTM).to_file(tmp_path / "in.gpkg")
    out = tmp_path / "out.geojson"
    with pytest.raises(SystemExit, match="0"):
        run(f"buildings regularize {tmp_path}/in.gpkg --out {out} --json".split())
    assert json.loads(capsys.readouterr().out)["noted"] == {
        "repaired": ["bow tie"],
        "multipart": ["bow tie", "pair"],
        "no_area": ["null", "empty", "flat", "point"],
        "trimmed": [],
        "covered": ["its copy"],
    }
    found = read(out).set_index("ID")
    assert list(found.index) == list(features)
    assert set(found["shape"]) == {7}
    assert found.geometry.dropna().is_valid.all()
    assert list(found.area[["bow tie", "pair", "house"]]) == pytest.approx([50, 50, 100], abs=0.5)
    assert not found.geometry["house"].intersects(found.geometry["neighbour"])
    assert corner_count(found.geometry["neighbour"]) == 4


def test_feature_numbers_survive(table, tmp_path):
    (tmp_path / "in.geojson").write_text(table.set_axis([70, 9, 8, 3]).to_crs(4326).to_json())
    table.assign(fid=[3, 8, 9, 70]).to_file(tmp_path / "in.gpkg")
    regularize_buildings(tmp_path / "in.geojson", out=tmp_path / "a.geojson")
    regularize_buildings(tmp_path / "in.gpkg", out=tmp_path / "b.gpkg")
    assert list(read(tmp_path / "a.geojson")["id"]) == ["70", "9", "8", "3"]
    assert list(pyogrio.read_dataframe(tmp_path / "b.gpkg", fid_as_index=True).index) == [
        3,
        8,
        9,
        70,
    ]


def test_an_empty_file_gives_an_empty_file(table, tmp_path):
    table[:0].to_file(tmp_path / "in.geojson")
    assert not regularize_buildings(tmp_path / "in.geojson", out=tmp_path / "out.gpkg")["features"]
    assert read(tmp_path / "out.gpkg").empty


def test_it_reads_and_writes_s3(table, tmp_path, bucket):
    table.to_file(tmp_path / "in.gpkg")
    bucket.fs.put_file(tmp_path / "in.gpkg", f"{bucket.url}/in.gpkg")
    regularize_buildings(f"{bucket.url}/in.gpkg", out=f"{bucket.url}/a/out.geojson")
    assert len(json.loads(bucket.fs.cat(f"{bucket.url}/a/out.geojson"))["features"]) == 4


def test_bad_input_is_named_and_leaves_the_last_result(table, tmp_path):
    source, bare, out = tmp_path / "in.gpkg", tmp_path / "bare.shp", tmp_path / "out.gpkg"
    table.to_file(source, layer="old")
    table.to_file(source, layer="new")
    table.to_file(bare)
    bare.with_suffix(".prj").unlink()
    (tmp_path / "cut.geojson").write_text(table.to_json()[:500])
    regularize_buildings(bare, out=out, crs=UTM)
    regularize_buildings(source, out=out, layer="new")
    before = out.read_bytes()
    for path, options, message in [
        (source, {}, "in.gpkg: choose one of its layers with --layer: old, new"),
        (bare, {}, "bare.shp: states no CRS"),
        (tmp_path / "cut.geojson", {}, "cut.geojson: cannot be read"),
        (source, {"tolerance_m": 0}, "--tolerance must be"),
        (source, {"out": tmp_path / "out.csv"}, "out.csv: --out must name a file ending in"),
    ]:
        with pytest.raises(RsxError, match=message):
            regularize_buildings(path, **{"out": out} | options)
    assert out.read_bytes() == before
