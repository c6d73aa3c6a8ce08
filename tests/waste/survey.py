"""A scene of 400 m with a class map of known regions, for the tests of chips and their review."""

import csv
from types import SimpleNamespace

import cv2
import numpy as np
import rasterio
from affine import Affine

from tests.helpers import write_raster

UTM = "EPSG:32650"
# The search's tiles meet at 512,000 m east, which is column 200.
PLACE = Affine(1, 0, 511_800, 0, -1, 4_000_400)
# As (row, column, height, width), the likeliest first.
LARGE, SPLIT, SMALL, THIN = REGIONS = [
    (250, 20, 60, 150),
    (40, 180, 40, 40),
    (150, 300, 16, 16),
    (370, 300, 6, 60),
]


def make_survey(folder, names=("soil", "waste")):
    rng = np.random.default_rng(0)
    rgb = cv2.GaussianBlur(rng.integers(30, 220, (400, 400, 3), np.uint8), (3, 3), 0)
    rgb[:100, :100] = 0
    classes = np.ones((400, 400), np.uint8)
    for row, col, height, width in REGIONS:
        classes[row : row + height, col : col + width] = 2
    classes = np.where(rng.random(classes.shape) < 0.03, 3 - classes, classes)
    image = write_raster(folder / "image.tif", rgb, PLACE, UTM)
    path = write_raster(folder / "classes.tif", classes, PLACE, UTM, nodata=0)
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {1: (200, 170, 120, 255), 2: (220, 30, 40, 255)})
        file.update_tags(CLASS_1=names[0], CLASS_2=names[1])
    return SimpleNamespace(rgb=rgb, values=classes, image=image, classes=path)


def rows_of(folder):
    with (folder / "manifest.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def decisions_of(folder):
    return {row["site"]: row["decision"] for row in rows_of(folder) if row["site"]}
