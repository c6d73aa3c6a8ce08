import errno

import pytest

from rsx_ray import RsxError
from rsx_ray.geo import storage


def test_files_folders_and_globs(tmp_path):
    for name in ("a.TIF", "b[1].tif", "._a.tif", "notes.txt", "deep/c.tif"):
        storage.write_bytes(f"{tmp_path}/{name}", b"")

    def names(*paths):
        found = storage.expand([tmp_path / path for path in paths], {".tif"}, "imagery")
        return [path.removeprefix(f"{tmp_path}/") for path in found]

    assert names(".") == ["a.TIF", "b[1].tif"]
    assert names("b[1].tif", "notes.txt", "b[1].tif") == ["b[1].tif", "notes.txt"]
    assert names("**/*") == ["a.TIF", "b[1].tif", "deep/c.tif"]
    with pytest.raises(RsxError, match=r"gone\.tif: not found"):
        names("gone.tif")


def test_a_full_disk_leaves_earlier_files_alone(tmp_path):
    (tmp_path / "map").write_text("old")

    def publish():
        with storage.publishing(str(tmp_path), seal="map") as draft:
            (draft / "map").write_text("new")
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(RsxError, match=f"{tmp_path}: No space left"):
        publish()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("map", "old")]


def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(RsxError, match="s3://no-such-bucket/out"):
        storage.require_writable("s3://no-such-bucket/out")
