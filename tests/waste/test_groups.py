from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from rasterio.warp import transform_bounds
from scipy.sparse.csgraph import connected_components

from rsx_ray.tasks.waste.groups import overlap_groups, with_splits
from rsx_ray.tasks.waste.sets import Chip

UTM = "EPSG:32650"


def placed(x, y=0, label="waste", **options):
    bounds = (500_000 + x, 4e6 + y, 500_010 + x, 4e6 + y + 10)
    return Chip(f"/set/{x}_{y}.tif", label, crs=UTM, bounds=bounds, **options)


def ground(seed):
    noise = np.random.default_rng(seed).integers(0, 256, (80, 80, 3), np.uint8)
    return cv2.resize(noise, (400, 400), interpolation=cv2.INTER_CUBIC)


def saved(path, pixels, **options):
    cv2.imwrite(str(path), pixels)
    return Chip(str(path), "waste", **options)


def together(groups):
    return groups[:, None] == groups


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=1, max_size=12))
def test_placed_chips_are_grouped_by_shared_ground_and_not_by_touching(corners):
    apart = np.abs(np.array(corners)[:, None] - np.array(corners)).max(axis=2)
    wanted = connected_components(apart < 10)[1]
    assert (together(overlap_groups([placed(*xy) for xy in corners])) == together(wanted)).all()


def test_places_are_compared_across_systems_and_the_antimeridian():
    chips = [placed(0), placed(5), placed(50)]
    mercator = transform_bounds(UTM, "EPSG:3857", *chips[1].bounds)
    chips[1] = replace(chips[1], crs="EPSG:3857", bounds=mercator)
    across = transform_bounds("EPSG:4326", "EPSG:32660", 179.99, 10, 180.01, 10.01)
    chips.append(Chip("/a.tif", "waste", crs="EPSG:32660", bounds=across))
    chips.append(Chip("/b.tif", "waste", crs="EPSG:4326", bounds=(-179.995, 10, -179.98, 10.01)))
    assert overlap_groups(chips).tolist() == [0, 0, 1, 2, 2]


def test_pictures_are_grouped_by_what_they_show(tmp_path):
    one, other = ground(0), ground(1)
    turned = cv2.warpAffine(one, cv2.getRotationMatrix2D((200, 200), 50, 1.2), (400, 400))
    flat = np.full((64, 64, 3), 90, np.uint8)
    chips = [
        saved(tmp_path / "0.jpg", one[:160, :160]),
        saved(tmp_path / "1.jpg", one[60:220, 70:230], crs=UTM, bounds=(0, 0, 9, 9)),
        saved(tmp_path / "2.jpg", turned[120:280, 120:280] // 2),
        saved(tmp_path / "3.jpg", other[:160, :160]),
        saved(tmp_path / "4.jpg", cv2.resize(other[:160, :160], (100, 100))[::-1]),
        saved(tmp_path / "5.jpg", other[200:360, 200:360]),
        saved(tmp_path / "6.jpg", other[200:360, 200:360], generated=True),
        saved(tmp_path / "7.png", flat),
        saved(tmp_path / "8.png", flat),
        saved(tmp_path / "9.png", flat + 50),
    ]
    assert overlap_groups(chips).tolist() == [0, 0, 0, 1, 1, 2, 3, 4, 4, 5]
    assert overlap_groups(chips[-1:]).tolist() == [0]
    assert overlap_groups([]).tolist() == []


@given(
    st.lists(
        st.tuples(
            st.integers(0, 8),
            st.sampled_from(["waste", "other"]),
            st.sampled_from(["", "", "", "train", "val"]),
            st.booleans(),
        ),
        max_size=25,
    ),
    st.floats(0, 1),
)
def test_no_group_straddles_a_split_and_pins_hold(rows, share):
    chips = [placed(20 * x, 0, label, split=pin, generated=g) for x, label, pin, g in rows]
    split = with_splits(chips, share)
    assert all(chip.split == "train" for chip in split if chip.generated)
    for place in {chip.bounds for chip in chips}:
        own = [i for i, chip in enumerate(chips) if chip.bounds == place and not chip.generated]
        sides, pins = {split[i].split for i in own}, {chips[i].split for i in own}
        assert len(sides) <= 1
        if pin := next((pin for pin in ("train", "val") if pin in pins), None):
            assert sides == {pin}


def test_each_label_gets_its_share_wherever_the_set_lies():
    chips = [placed(20 * i, y, "other") for i in range(50) for y in (0, 5)]
    chips += [placed(20 * i, 100, "waste") for i in range(10)]
    chips += [placed(0, 200, "pair"), placed(20, 200, "pair"), placed(0, 300, "alone")]
    split = with_splits(chips, 0.2)
    held = Counter(chip.label for chip in split if chip.split == "val")
    assert held == {"other": 20, "waste": 2, "pair": 1}
    sides = [chip.split for chip in split]
    moved = [replace(chip, path="/elsewhere" + chip.path) for chip in chips]
    assert [chip.split for chip in with_splits(moved[::-1], 0.2)][::-1] == sides
    assert [chip.split for chip in with_splits(chips, 0.2, seed=1)] != sides
    kept = {chip.label for chip in with_splits(chips, 1) if chip.split == "train"}
    assert kept == {"other", "waste", "pair", "alone"}
