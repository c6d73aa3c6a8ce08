import geopandas
import numpy as np
import pytest
import rasterio
import shapely

from rsx_ray import RsxError, extract_roads
from rsx_ray.demo.town import CRS
from rsx_ray.geo.area import Area, covered, read_area
from rsx_ray.geo.grid import WGS84, Grid, Window, reproject
from tests.helpers import rsx

TRIANGLE = shapely.Polygon([(500_050, 4_999_950), (500_400, 4_999_950), (500_050, 4_999_600)])


def test_an_area_gives_that_part_of_the_whole_map(town, town_map, tmp_path):
    geopandas.GeoSeries([TRIANGLE], crs=CRS).to_crs(3857).to_file(tmp_path / "area.gpkg")
    run = extract_roads(town.image, area=tmp_path / "area.gpkg", tile_size_px=256, out=tmp_path)
    whole, part = (geopandas.read_file(f / "roads.gpkg").to_crs(CRS) for f in (town_map, tmp_path))
    assert part.within(TRIANGLE.buffer(0.1)).all()
    assert part.length.sum() == pytest.approx(whole.clip(TRIANGLE).length.sum(), rel=0.03)
    assert run["summary"]["area_km2"] == pytest.approx(TRIANGLE.area / 1e6, rel=0.01)
    assert run["tiles"]["total"] <= 6
    with rasterio.open(tmp_path / "mask.tif") as file:
        rows, cols = file.read(1).nonzero()
        assert shapely.contains_xy(TRIANGLE.buffer(1), *file.xy(rows, cols)).all()


@pytest.mark.parametrize(
    ("area", "message"),
    [
        ("45.1,15,45.2,15.1", "does not overlap.*swapped"),
        ("500000,4999000,501000,5000000", "in degrees"),
        ("15,45,15.1", "WEST,SOUTH"),
        ([15.1, 45, 15, 46], "WEST,SOUTH"),
        ("nowhere.gpkg", "No such file"),
    ],
)
def test_a_wrong_area_is_named(town, tmp_path, area, message):
    with pytest.raises(RsxError, match=message):
        extract_roads(town.image, area=area, out=tmp_path)


def test_a_dry_run_counts_what_a_run_does_and_writes_nothing(town, tmp_path):
    options = "--imagery", town.image, "--area", "-180,-80,180,80", "--tile-size", 512
    done = rsx("extract", "roads", *options, "--out", tmp_path / "map", "--dry-run")
    printed = dict(map(str.split, done.stdout.splitlines()))
    assert not list(tmp_path.iterdir())
    run = extract_roads(town.image, tile_size_px=512, out=tmp_path / "map")
    assert int(printed["tiles"]) == run["tiles"]["total"]
    assert float(printed["area_km2"]) == pytest.approx(0.768**2, rel=0.01)
    again = extract_roads(town.image, tile_size_px=512, out=tmp_path / "map", dry_run=True)
    assert (int(printed["tiles_finished"]), again["tiles_finished"]) == (0, again["tiles"])


@pytest.mark.parametrize("as_box", [False, True])
def test_an_area_across_the_antimeridian(tmp_path, as_box):
    grid = Grid("EPSG:32760", 1)
    x, y = reproject(np.array([180.0, -17]), WGS84, grid.crs)
    square = shapely.box(x - 300, y - 300, x + 300, y + 300)
    geopandas.GeoSeries([square], crs=grid.crs).to_file(tmp_path / "a.gpkg")
    given = "179.99718,-17.00271,-179.99718,-16.99729" if as_box else tmp_path / "a.gpkg"
    core = Window(grid, int(-y) - 512, int(x) - 512, 1024, 1024)
    inside = covered(Area.over(*read_area(given, None), [core], "scene").share_of(core), core) > 0
    assert inside.sum() == pytest.approx(600**2, rel=0.01)
    assert inside[512, 230:795].all()
