import pytest

from rsx_ray.demo.dumps import with_dumps
from rsx_ray.demo.town import make_town


@pytest.fixture(scope="session")
def dumped(tmp_path_factory):
    """Two generated towns with dumps: each one's scene, and its dumps and look-alikes."""
    folder, towns = tmp_path_factory.mktemp("dumped"), []
    for seed, size_m in ((3, 1280), (4, 896)):
        town, truth = with_dumps(make_town(seed, size_m), seed, per_km2=10)
        town.save(folder / f"{seed}.tif", folder / f"{seed}.gpkg")
        towns.append((folder / f"{seed}.tif", truth))
    return towns
