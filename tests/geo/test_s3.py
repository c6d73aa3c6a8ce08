"""S3 through a relay of our own in front of moto's server, which counts and fails on demand."""

import errno
import http.client
import logging
import os
import pickle
import threading
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pyarrow.fs
import pytest
import rasterio

from rsx_ray import RsxError, extract_roads, ingest_traces
from rsx_ray.errors import redact
from rsx_ray.geo import s3, storage
from rsx_ray.geo.scene import inspect_scenes, open_raster
from rsx_ray.tasks.config import load_config
from tests.helpers import PLACE, free_port, write_raster

SECRET = "hunter2/hunter2+hunter2"
WRITES = ("PUT", "DELETE")
PIXELS = np.random.default_rng(0).integers(1, 255, (1024, 1024), np.uint8)


class Relay(BaseHTTPRequestHandler):
    """`server.fault(request)` gives None, a status, "cut" (half the body) or "silence"."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, size=0)
        self.server.requests.append(request)
        fault = self.server.fault(request)
        if fault == "silence":
            self.rfile.read(1)
            return
        if isinstance(fault, int):
            status, body = fault, b"<Error><Code>Fault</Code><Message>Not now</Message></Error>"
            headers = {"Content-Length": len(body)}
        else:
            behind = http.client.HTTPConnection(self.server.behind)
            behind.request(self.command, self.path, sent, dict(self.headers))
            response = behind.getresponse()
            status, body, headers = response.status, response.read(), response.headers
        self.send_response_only(status)
        for name, value in {**headers, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            request.size = len(body)
            with suppress(OSError):
                self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


@pytest.fixture
def relay(bucket, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.behind = urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.fault = [], lambda request: None
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("RSX_S3_PATIENCE_S", "0")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def upload(bucket, file, name=None):
    bucket.fs.put_file(str(file), url := f"{bucket.url}/{name or file.name}")
    return url


def write_vrt(path, *sources, size=1024):
    """The sources side by side."""
    rect = f'yOff="0" xSize="{size}" ySize="{size}"'
    items = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="{int(source[0] != "/")}">{source}'
        f'</SourceFilename><SrcRect xOff="0" {rect}/><DstRect xOff="{at * size}" {rect}/>'
        "</SimpleSource>"
        for at, source in enumerate(sources)
    )
    path.write_text(
        f'<VRTDataset rasterXSize="{size * len(sources)}" rasterYSize="{size}">'
        f'<VRTRasterBand dataType="Byte" band="1">{items}</VRTRasterBand></VRTDataset>'
    )
    return path


def pixels(path, **where):
    with open_raster(str(path)) as dataset:
        return dataset.read(1, **where)


def failing_from(is_first, fault=503):
    """An outage that begins with a certain request."""
    began = threading.Event()

    def decide(request):
        if is_first(request):
            began.set()
        return fault if began.is_set() else None

    return decide


def test_a_window_costs_its_own_bytes_and_few_requests(bucket, relay, tmp_path):
    large = np.tile(PIXELS, (4, 4))
    url = upload(bucket, write_raster(tmp_path / "a #1.tif", large, tiled=True))
    assert (pixels(url, window=((2048, 2560), (512, 1024))) == large[2048:2560, 512:1024]).all()
    assert sum(request.size for request in relay.requests) < large.size / 12
    assert len(relay.requests) <= 6
    assert all(request.path.startswith(f"/{bucket.url[5:]}") for request in relay.requests)


def test_sidecars_count_and_an_outage_is_not_taken_for_their_absence(bucket, relay, tmp_path):
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(write_raster(tmp_path / "a.tif", PIXELS), "r+") as file,
    ):
        file.write_mask(PIXELS > 99)
    url = upload(bucket, tmp_path / "a.tif")
    alone = inspect_scenes([url])
    upload(bucket, tmp_path / "a.tif.msk")
    assert inspect_scenes([url]) != alone
    with open_raster(url) as dataset:
        assert ((dataset.read_masks(1) > 0) == (PIXELS > 99)).all()
    relay.fault = lambda request: 503 if request.path.endswith(".msk") else None
    with pytest.raises(RsxError, match=r"a\.tif\.msk: S3 is unavailable"), open_raster(url) as file:
        file.read_masks(1)


@pytest.mark.parametrize("sidecar", ["a.1.pgw", "a.1.png.aux.xml"])
def test_a_picture_is_placed_by_its_sidecar(bucket, tmp_path, sidecar):
    url = upload(bucket, write_raster(tmp_path / "a.1.png", PIXELS[:64, :64]))
    (tmp_path / "a.1.pgw").write_text("1\n0\n0\n-1\n500000.5\n4999999.5")
    upload(bucket, tmp_path / sidecar)
    assert inspect_scenes([url])[0].transform == PLACE


@pytest.mark.parametrize("kind", ["relative", "vsis3", "local"])
def test_mosaics_of_remote_sources(bucket, relay, tmp_path, kind):
    scene = write_raster(tmp_path / "a.tif", PIXELS, tiled=True)
    urls = [upload(bucket, scene, f"scenes/{name}.tif") for name in "ab"]
    start = ".." if kind == "relative" else f"/vsis3/{bucket.url[5:]}"
    vrt = write_vrt(tmp_path / "m.vrt", f"{start}/scenes/a.tif", f"{start}/scenes/b.tif")
    path = str(vrt) if kind == "local" else upload(bucket, vrt, "mosaics/m.vrt")
    before = inspect_scenes([path])
    relay.fault = lambda request: 403 if "b.tif" in request.path else None
    with pytest.raises(RsxError):
        pixels(path)
    relay.fault = lambda request: None
    assert (pixels(path) == np.tile(PIXELS, 2)).all()
    upload(bucket, write_raster(scene, PIXELS // 2), urls[0].split("/", 3)[3])
    assert inspect_scenes([path]) != before
    assert (pixels(path)[:, :1024] == PIXELS // 2).all()


@pytest.mark.parametrize("is_remote", [False, True])
def test_failed_vrt_source_is_not_remembered_as_blank(bucket, relay, tmp_path, is_remote):
    scene = write_raster(tmp_path / "a.tif", PIXELS, tiled=True)
    upload(bucket, scene, "scenes/b.tif")
    path = write_vrt(tmp_path / "remote.vrt", f"/vsis3/{bucket.url[5:]}/scenes/b.tif")
    path = upload(bucket, path, "remote.vrt") if is_remote else path
    with open_raster(str(write_vrt(tmp_path / "local.vrt", str(scene)))) as other:
        other.read(1)  # keeps GDAL's pool of sources alive, as another thread's tile does
        for _ in range(3):
            relay.fault = lambda request: 403 if "b.tif" in request.path else None
            with pytest.raises(RsxError):
                pixels(path)
            relay.fault = lambda request: None
            assert (pixels(path) == PIXELS).all()


@pytest.mark.parametrize("source", ["variables", "profile"])
def test_one_identity_and_endpoint_serve_every_reader(bucket, relay, tmp_path, monkeypatch, source):
    url = upload(bucket, write_raster(tmp_path / "a.tif", PIXELS))
    keys = {"access_key_id": "mapper", "secret_access_key": SECRET, "session_token": "today"}
    if source == "variables":
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", relay.url)
        for name, value in keys.items():
            monkeypatch.setenv(f"AWS_{name.upper()}", value)
    else:
        lines = [f"aws_{name} = {value}" for name, value in keys.items()]
        config = "\n".join(["[profile maps]", f"endpoint_url = {relay.url}", *lines])
        (tmp_path / "config").write_text(config)
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ENDPOINT_URL"):
            monkeypatch.delenv(f"AWS_{name}")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_PROFILE", "maps")

    assert (pixels(url) == PIXELS).all()
    assert (pixels(write_vrt(tmp_path / "m.vrt", f"/vsis3/{url[5:]}")) == PIXELS).all()
    # As Ray Train sends it to the workers that write checkpoints.
    sent = pickle.dumps(pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(storage.filesystem(url))))
    assert SECRET.encode() not in sent
    s3.S3.clear_instance_cache()
    with pickle.loads(sent).open_output_stream(f"{bucket.url[5:]}/state.pt") as file:
        file.write(b"state")
    assert storage.read_bytes(f"{bucket.url}/state.pt") == b"state"
    for request in relay.requests:
        assert "Credential=mapper/" in request.headers["Authorization"]
        assert request.headers["X-Amz-Security-Token"] == "today"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("AWS_PROFILE", "nobody", r"profile \(nobody\) could not be found"),
        ("AWS_ENDPOINT_URL", "http://me:hunter2@127.0.0.1:9", "Check the"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:9", "Invalid endpoint"),
        ("AWS_SESSION_TOKEN", f"{SECRET}\n", "Check the"),
    ],
)
def test_wrong_settings_are_named_without_their_secrets(relay, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(RsxError, match=f"^s3://maps/a.tif: .*{message}") as raised:
        storage.read_bytes("s3://maps/a.tif")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "url",
    [
        f"s3://me:{SECRET}@maps/a.tif",
        "s3://me:p@hunter2@maps/a.tif",
        "s3://maps/a.tif?X-Amz-Credential=me&X-Amz-Signature=hunter2",
        "https://hunter2@127.0.0.1/a.tif",
        "/vsicurl/https://127.0.0.1/a.tif?sig=hunter2",
        Path(f"s3://me:{SECRET}@maps/a.tif"),
    ],
)
def test_urls_with_secrets_are_refused_and_not_repeated(url):
    with pytest.raises(RsxError, match=r"a\.tif\S*: ") as raised:
        storage.absolute(url)
    assert "hunter2" not in str(raised.value)
    with pytest.raises(RsxError, match="holds a password"):
        load_config({"task": "roads", "credit": f"From {url}"})


def test_ordinary_paths_are_left_alone():
    for path in ("s3://maps/a@2x.png", "s3://maps/day=1/part-?.csv", "http://127.0.0.1:9/a@2x.png"):
        assert redact(path) == path
    assert load_config({"task": "roads", "credit": "https://example.org/data?id=3"}).credit
    assert storage.absolute("s3://maps/day=1/part-?.csv") == "s3://maps/day=1/part-?.csv"


def test_a_mosaics_signed_sources_stay_out_of_errors_and_logs(relay, tmp_path, caplog):
    relay.fault = lambda request: 403
    vrt = write_vrt(tmp_path / "m.vrt", f"/vsicurl/{relay.url}/b/a.tif?X-Amz-Signature=hunter2")
    with caplog.at_level(logging.INFO), pytest.raises(RsxError, match="its sources") as raised:
        pixels(vrt)
    assert "hunter2" not in caplog.text + "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("fault", [503, "cut", "silence"])
def test_an_outage_in_a_read_is_not_blamed_on_the_file(
    bucket, relay, tmp_path, monkeypatch, capfd, fault
):
    url = upload(bucket, write_raster(tmp_path / "a.tif", PIXELS))
    monkeypatch.setattr(s3.S3, "read_timeout", 0.2 if fault == "silence" else 15)
    relay.fault = failing_from(lambda r: r.headers.get("Range", "bytes=0")[6] != "0", fault)
    with pytest.raises(RsxError, match=r"^s3://\S+: S3 is unavailable"):
        pixels(url)
    assert not capfd.readouterr().err


def test_a_file_replaced_in_a_read(bucket, tmp_path):
    url = upload(bucket, write_raster(tmp_path / "a.tif", PIXELS))

    def read():
        with open_raster(url) as dataset:
            upload(bucket, write_raster(tmp_path / "a.tif", PIXELS // 2))
            dataset.read()

    with pytest.raises(RsxError, match="was replaced"):
        read()


def test_a_failed_listing_is_not_an_empty_folder(bucket, relay):
    bucket.fs.pipe({f"{bucket.url}/{day}/a.tif": b"a" for day in ("mon", "tue")})
    relay.fault = lambda request: 503
    with pytest.raises(RsxError, match="unavailable"):
        storage.names_in(bucket.url)
    relay.fault = lambda request: 503 if "prefix=tue" in request.path else None
    with pytest.raises(RsxError, match="/tue: S3 is unavailable"):
        storage.expand(f"{bucket.url}/*/a.tif", {".tif"}, "imagery")


def test_a_blip_is_ridden_out(bucket, relay, monkeypatch):
    monkeypatch.delenv("RSX_S3_PATIENCE_S")
    relay.fault = lambda request: 500 if len(relay.requests) <= 2 else None
    storage.write_bytes(f"{bucket.url}/a", b"a")
    assert bucket.fs.cat(f"{bucket.url}/a") == b"a"


def test_publishing_over_earlier_results_fails_safely_at_every_write(bucket, relay):
    def publish(text):
        with storage.publishing(f"{bucket.url}/map", seal="seal") as draft:
            for name in ("seal", "view"):
                (draft / name).write_text(text)

    def stored():
        return {key.split("/", 2)[2]: bucket.fs.cat(key) for key in bucket.fs.find(bucket.url)}

    old, new = (dict.fromkeys(("seal", "view"), text) for text in (b"old", b"new"))
    for failing in range(1, 99):
        bucket.fs.pipe({f"{bucket.url}/map/{name}": text for name, text in old.items()})
        relay.requests.clear()
        relay.fault = failing_from(
            lambda _, count=failing: sum(r.method in WRITES for r in relay.requests) >= count
        )
        with suppress(RsxError):
            publish("new")
            break
        shown = {name: text for name, text in stored().items() if name in old}
        assert shown in (old, new) or "seal" not in shown
        if not any(request.method == "DELETE" for request in relay.requests):
            assert shown == old
    assert stored() == new


def test_a_full_scratch_disk_is_not_blamed_on_s3(bucket):
    with (
        pytest.raises(RsxError, match=r"No space left.*TMPDIR"),
        storage.publishing(bucket.url, seal="seal"),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_an_extraction_resumes_after_an_outage(town, bucket, relay, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    url = upload(bucket, write_raster(tmp_path / "a.tif", town.rgb[:240, :400]))
    out = f"{bucket.url}/map"
    options = {"out": out, "tile_size_px": 384, "formats": ["geojson"]}
    for is_first in (
        lambda r: sum(q.method == "PUT" and "/parts/" in q.path for q in relay.requests) > 1,
        lambda r: r.method == "PUT" and r.path.endswith("/roads.geojson"),
    ):
        relay.fault = failing_from(is_first)
        with pytest.raises(RsxError, match="S3 is unavailable"):
            extract_roads(url, **options)
        assert bucket.fs.ls(f"{out}/parts")
        assert not bucket.fs.exists(f"{out}/run.json")
    relay.fault = lambda request: None
    run = extract_roads(url, **options)
    assert run["tiles"]["reused"] == run["tiles"]["total"] > 1
    assert run["summary"]["length_km"] > 0.3
    assert not any(b"hunter2" in bucket.fs.cat(key) for key in bucket.fs.find(out))


def test_an_append_counts_only_after_an_outage_is_over(bucket, relay, tmp_path):
    rows = (f"a,2024-01-01T00:00:{at:02},15.0{at:03},45" for at in range(20))
    (tmp_path / "a.csv").write_text("\n".join(["vehicle,time,lon,lat", *rows]))
    url, store = upload(bucket, tmp_path / "a.csv"), f"{bucket.url}/store"
    bucket.fs.call_s3("put_object", Bucket=bucket.url[5:], Key="store/")
    relay.fault = failing_from(lambda r: r.method == "PUT" and "/batch-" in r.path)
    with pytest.raises(RsxError, match="S3 is unavailable"):
        ingest_traces(url, out=store)
    assert not bucket.fs.glob(f"{store}/batch-*/_batch.json")
    relay.fault = lambda request: None
    assert ingest_traces(url, out=store)["fixes_in_store"] == 20
