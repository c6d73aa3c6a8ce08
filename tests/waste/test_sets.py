import csv
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

from rsx_ray import RsxError
from rsx_ray.tasks.waste.enhance import equalised
from rsx_ray.tasks.waste.sets import MANIFEST, Chip, read_chip, read_set, write_manifest
from rsx_ray.tasks.waste.tables import read_table, write_table
from tests.helpers import write_raster

RGB = np.random.default_rng(0).integers(1, 256, (24, 32, 3), np.uint8)


def pictures(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / name), RGB[..., ::-1])


def listed(chips, folder):
    return [(c.path.removeprefix(f"{folder}/"), c.label, c.split) for c in chips]


@pytest.mark.parametrize("pattern", ["", "/**/*.png"])
def test_image_folders_give_labels_and_splits_and_never_the_test_split(tmp_path, pattern):
    names = ["train/Waste/a.png", "train/soil/generated_1.png", "valid/soil/b.png"]
    pictures(tmp_path, *names, "test/soil/c.png", "train/.checkpoints/d.png")
    chips = read_set(f"{tmp_path}{pattern}")
    assert listed(chips, tmp_path) == list(
        zip(names, ["waste", "soil", "soil"], ["train", "train", "val"], strict=True)
    )
    assert [chip.generated for chip in chips] == [False, True, False]


def test_a_flat_folder_is_its_own_label_unless_one_is_given(tmp_path):
    pictures(tmp_path, "dumps/b.jpg", "dumps/a.JPG")
    chips = read_set([tmp_path / "dumps", tmp_path / "dumps/*.jpg"])
    assert listed(chips, tmp_path) == [("dumps/a.JPG", "dumps", ""), ("dumps/b.jpg", "dumps", "")]
    assert {chip.label for chip in read_set(tmp_path / "dumps", label="waste")} == {"waste"}


def test_linked_folders_are_read(tmp_path):
    pictures(tmp_path, "store/a.png", "set/soil/b.png")
    (tmp_path / "set/forest").symlink_to(tmp_path / "store")
    assert [chip.label for chip in read_set(tmp_path / "set")] == ["forest", "soil"]


def test_a_geotiff_brings_its_place(tmp_path):
    write_raster(tmp_path / "a.tif", RGB, Affine(0.5, 0, 500_000, 0, -0.5, 4e6), "EPSG:32650")
    (chip,) = read_set(tmp_path)
    assert (chip.crs, chip.bounds) == ("EPSG:32650", (500_000, 4e6 - 12, 500_016, 4e6))
    assert chip.side_m == pytest.approx(12, abs=0.02)


@pytest.mark.parametrize(
    "text",
    [
        "file,model_label\na.png,waste\nb.png,soil\n",
        "\ufeffMy survey\r\n\r\nClass;File Name\r\n WASTE ;images\\a.png\r\n;\r\nsoil;b.png\r\n",
        "image\tlabel\tsplit\na.png\twaste\nb.png\tsoil\nc.png\t\ngone.png\tsoil\ttest\n",
    ],
)
def test_a_users_own_table(tmp_path, text):
    pictures(tmp_path, "images/a.png", "images/b.png", "images/c.png")
    (tmp_path / "list.csv").write_bytes(text.encode())
    found = listed(read_set(tmp_path / "list.csv"), tmp_path)
    assert found == [("images/a.png", "waste", ""), ("images/b.png", "soil", "")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,waste\n", "no column of file names"),
        ("file,note\na.png,x\n", "name one of its columns `label`"),
        ("file,label\ngone.png,waste\n", r"line 2: .*gone.png is not found"),
        ("file,label\na.png,waste\na.png,soil\n", "line 3: gives a.png a second label"),
        ("file,label\na.png,waste,soil\n", "more values"),
        ('file,label\na.png,"waste\n', "not valid CSV"),
        ("file,label,split\na.png,waste,half\n", "split must be one of"),
        ("format_version,file,label\n2,a.png,waste\n", "newer rsx-ray"),
        ("file,label,crs,west,south,east,north\na.png,x,EPSG:4326,5e5,4e6,6e5,5e6\n", "not a box"),
        ("file,label,site,decision\na.png,waste,s1,maybe\n", "decision must be one of"),
        ("file,label,site,decision\na.png,waste,s1,keep\na.png,waste,s1,reject\n", "other rows"),
        ("file,label,site,decision\na.png,waste,s1,\n", "1 are undecided. Run `rsx waste review"),
        ("file,label\n", "holds no chips"),
    ],
)
def test_a_bad_table_gets_its_cause_named(tmp_path, text, message):
    pictures(tmp_path, "a.png")
    (tmp_path / MANIFEST).write_text(text)
    with pytest.raises(RsxError, match=message):
        read_set(tmp_path)


def test_decisions_become_labels(tmp_path):
    pictures(tmp_path, *(f"{name}.png" for name in "abcdef"))
    rows = [("a", "s1", "Keep", 0), ("b", "s1", "", 80), ("c", "s2", "reject", 500)]
    rows += [("d", "s3", "", 700), ("e", "s4", "reject", -30)]  # e also shows the dump of a
    lines = [f"{f}.png,waste,{s},{d},EPSG:32650,{x},0,{x + 100},100" for f, s, d, x in rows]
    header = "file,label,site,decision,crs,west,south,east,north"
    (tmp_path / MANIFEST).write_text("\n".join([header, *lines, "f.png,other"]))
    found = {name[0]: label for name, label, _ in listed(read_set(tmp_path), tmp_path)}
    assert found == {"a": "waste", "b": "waste", "c": "other", "f": "other"}


def test_a_manifest_survives_a_move_and_a_spreadsheet(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    pictures(old, "train/=a, b.png", "垃圾.png")
    place = {"crs": "EPSG:32650", "bounds": (1.5, 2.5, 65.5, 66.5), "side_m": 64.0}
    chips = [
        Chip(f"{old}/train/=a, b.png", "=waste", True, "train"),
        Chip(f"{old}/垃圾.png", "other", False, "val", True, **place),
    ]
    write_manifest(old, chips)
    assert read_set(old) == chips
    shutil.move(old, new)
    rows = list(csv.reader((new / MANIFEST).read_text("utf-8-sig").splitlines()))
    assert not any(cell.startswith("=") for row in rows for cell in row)
    with (new / MANIFEST).open("w", encoding="utf-8-sig", newline="") as file:
        commas = ([c.replace(".", ",") if c[:1].isdigit() else c for c in row] for row in rows)
        csv.writer(file, delimiter=";").writerows(commas)
    assert read_set(new) == [replace(c, path=c.path.replace("/old/", "/new/")) for c in chips]


@given(st.lists(st.text("a1.,;\"'=-@ \né").map(str.strip), min_size=1, max_size=4))
def test_any_text_comes_back_from_a_table(tmp_path_factory, notes):
    path = f"{tmp_path_factory.getbasetemp()}/notes.csv"
    write_table(path, [{"file": "a.png", "note": note} for note in notes])
    assert [row.text("note") for row in read_table(path)] == notes


def test_chips_of_every_kind_read_as_rgb(tmp_path):
    alpha = np.full(RGB.shape[:2], 255, np.uint8)
    alpha[:4] = 0
    deep = RGB.astype(np.uint16) << 8
    grey, holed = np.dstack([RGB[..., 0]] * 3), RGB * (alpha[..., None] > 0)
    for suffix in ("png", "tif"):
        kinds = [(RGB, RGB), (RGB[..., 0], grey), (np.dstack([RGB, alpha]), holed), (deep, RGB)]
        for number, (stored, wanted) in enumerate(kinds):
            path = tmp_path / f"{number}.{suffix}"
            write_raster(path, stored)
            assert np.abs(read_chip(str(path)).astype(int) - wanted).max() <= 1, path
    palette = write_raster(tmp_path / "palette.tif", np.ones((8, 8), np.uint8))
    with rasterio.open(palette, "r+") as file:
        file.write_colormap(1, {1: (10, 20, 30, 255)})
    assert (read_chip(str(palette)) == (10, 20, 30)).all()


def test_a_chip_is_cropped_to_its_centre_and_averaged(tmp_path):
    pictures(tmp_path, "a.png")
    means = RGB[:, 4:28].reshape(8, 3, 8, 3, 3).mean(axis=(1, 3))
    assert np.abs(read_chip(str(tmp_path / "a.png"), 8) - means).max() <= 0.5


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_damaged_chip_is_named(tmp_path, name, share):
    pictures(tmp_path, name)
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(share * len(data))])
    with pytest.raises(RsxError, match=name):
        read_chip(str(tmp_path / name))


@given(st.sampled_from([16, 24, 64]), st.integers(1, 3), st.integers(1, 3), st.integers(0, 9))
def test_equalised_tiles_meet_without_a_seam(cell, row, col, extra):
    noise = np.random.default_rng(row).integers(0, 256, (20, 20, 3), np.uint8)
    scene = cv2.resize(noise, (7 * cell + extra, 7 * cell + 5))
    halo = scene[(row - 1) * cell : (row + 3) * cell + extra, (col - 1) * cell : (col + 3) * cell]
    core = equalised(halo, cell)[cell : 3 * cell, cell : 3 * cell]
    whole = equalised(scene, cell)[row * cell : (row + 2) * cell, col * cell : (col + 2) * cell]
    assert np.abs(core.astype(int) - whole).max() <= 1


def test_equalising_adds_contrast_and_keeps_colour_and_blank_ground():
    texture = np.random.default_rng(0).integers(90, 110, (128, 128, 1))
    rgb = (texture + np.array([20, 0, -30])).astype(np.uint8)
    rgb[:10] = 0
    out = equalised(rgb, 32).astype(int)
    assert not out[:10].any()
    assert out[10:, :, 1].std() > 2 * texture.std()
    assert (out[10:] - out[10:, :, 1:2] == (20, 0, -30)).all()
