import os
import subprocess
import sys
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import settings
from rasterio.features import rasterize

from rsx_ray import extract_roads
from rsx_ray.demo.town import make_town
from rsx_ray.engine.process import keep_freed_memory
from rsx_ray.traces.simulate import Fleet
from tests.helpers import free_port, is_listening, write_raster

# Ray and the S3 clients otherwise look for addresses outside this machine.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}",
)
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  # or tests running beside Ray starve it
for name in ("RAY_ADDRESS", "AWS_PROFILE", "AWS_ENDPOINT_URL_S3"):
    os.environ.pop(name, None)
keep_freed_memory()
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """A generated town of 768 m with simulated traces, on disk."""
    folder = tmp_path_factory.mktemp("town")
    made = make_town(seed=5, size_m=768)
    made.save(folder / "town.tif", folder / "town.geojson")
    made.traces(Fleet(passes=25, unevenness=0.3), seed=1).to_csv(folder / "town.csv", index=False)
    files = {"image": "town.tif", "roads": "town.geojson", "fixes": "town.csv"}
    paths = {key: folder / name for key, name in files.items()}
    return SimpleNamespace(**paths, **vars(made), traces=made.traces)


@pytest.fixture(scope="session")
def town_map(town, tmp_path_factory):
    """The folder of the starter model's map of the town."""
    out = tmp_path_factory.mktemp("map")
    extract_roads(town.image, out=out)
    return out


@pytest.fixture(scope="session")
def village(tmp_path_factory):
    """A generated town of 256 m, and a surface model of its houses on a hillside at 2,000 m."""
    folder, made = tmp_path_factory.mktemp("village"), make_town(seed=7, size_m=256)
    made.save(folder / "image.tif", folder / "roads.geojson")
    made.save_houses(folder / "houses.geojson")
    heights = np.random.default_rng(0).uniform(4, 12, len(made.houses))
    roofs = zip(shapely.polygons(made.houses * 2), heights, strict=True)
    y, x = np.mgrid[:512, :512] / 2
    terrain = (2000 + 0.05 * x + 2 * np.sin(y / 60)).astype(np.float32)
    surface = terrain + rasterize(roofs, terrain.shape, dtype="float32")
    fine = made.transform @ Affine.scale(0.5)
    return SimpleNamespace(
        image=folder / "image.tif",
        houses=folder / "houses.geojson",
        dsm=write_raster(folder / "dsm.tif", surface, fine),
        dtm=write_raster(folder / "dtm.tif", terrain, fine),
        heights=heights,
        surface=surface,
        terrain=terrain,
        fine=fine,
    )


@pytest.fixture(scope="session")
def s3_server():
    port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        deadline = time.monotonic() + 60
        while not is_listening(port) and time.monotonic() < deadline:
            time.sleep(0.1)
        yield
        server.terminate()


@pytest.fixture
def bucket(s3_server):
    """An empty bucket's URL, and a client for it."""
    import s3fs

    client, name = s3fs.S3FileSystem(use_listings_cache=False), uuid.uuid4().hex
    client.mkdir(name)
    return SimpleNamespace(url=f"s3://{name}", fs=client)
