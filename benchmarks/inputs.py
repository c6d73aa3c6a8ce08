"""The table's inputs, each made once. No setting of the product was chosen on them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import rasterio
import shapely

import rsx_ray
from benchmarks.measure import repeated_scene
from benchmarks.simulated import fleet_day
from rsx_ray.demo.dumps import with_dumps
from rsx_ray.demo.streets import grid
from rsx_ray.demo.town import CRS, make_town

SUBURB = "roads/massachusetts/unlabelled/22528885.tif"
VILLAGE = "buildings/oam/test/images/kampala_2.tif"
ORIGIN, SEED = np.array([500_000, 5_000_000]), 77


class Inputs:
    def __init__(self, data: Path, folder: Path) -> None:
        self.data, self.folder = data, folder
        folder.mkdir(parents=True, exist_ok=True)

    def _once(self, name: str, make: Callable[[Path], Any]) -> Path:
        if not (path := self.folder / name).exists():
            make(path)
        return path

    def suburb(self, side_px: int) -> Path:
        return self._once(
            f"suburb{side_px}.tif", lambda p: repeated_scene(self.data, p, side_px, SUBURB, 1)
        )

    def village(self, side_px: int) -> Path:
        name = f"village{side_px}.tif"
        return self._once(name, lambda p: repeated_scene(self.data, p, side_px, VILLAGE, 0.3))

    def road_map(self, side_px: int) -> Path:
        return self._once(
            f"map{side_px}", lambda p: rsx_ray.extract_roads(self.suburb(side_px), out=p)
        )

    def town(self, side_m: int) -> tuple[Path, Path]:
        roads = self.folder / f"town{side_m}.gpkg"
        return self._once(
            f"town{side_m}.tif", lambda p: make_town(SEED, side_m).save(p, roads)
        ), roads

    def street_maps(self, side_m: int) -> tuple[Path, Path]:
        """Generated streets, and the same with some gaps and every vertex moved a little."""
        rng = np.random.default_rng(SEED)
        streets = grid(rng, side_m)
        moved = streets.moved(streets.xy + rng.normal(0, 1.5, streets.xy.shape))
        damaged = moved.segments[rng.random(len(moved.edges)) > 0.01]
        return (
            self._saved(f"streets{side_m}.gpkg", shapely.linestrings(streets.segments + ORIGIN)),
            self._saved(f"damaged{side_m}.gpkg", shapely.linestrings(damaged + ORIGIN)),
        )

    def footprints(self, count: int) -> tuple[Path, Path]:
        """Real footprints laid out in rows, and the outlines of their pixels."""
        from benchmarks.outlines import traced, true_footprints

        true = true_footprints(self.data / "buildings/oam/val")
        true = true[shapely.area(true) < 400]
        middles = shapely.get_coordinates(shapely.centroid(true))
        number, paths = np.arange(count) % len(true), []
        moves = 50 * np.column_stack(np.divmod(np.arange(count), 150)) + ORIGIN - middles[number]
        for name, polygons in (("true", true), ("ragged", np.array(list(map(traced, true))))):
            xy, index = shapely.get_coordinates(polygons[number], return_index=True)
            laid = shapely.set_coordinates(polygons[number].copy(), xy + moves[index])
            paths.append(self._saved(f"{name}{count}.gpkg", laid))
        return paths[0], paths[1]

    def fixes(self, count: int) -> Path:
        streets = grid(np.random.default_rng(SEED), 6000)
        placed = streets.moved(streets.xy + ORIGIN)
        return self._once(
            f"{count}.csv", lambda p: fleet_day(placed, CRS, count, 0).to_csv(p, index=False)
        )

    def store(self, count: int) -> Path:
        return self._once(
            f"store{count}", lambda p: rsx_ray.ingest_traces(self.fixes(count), out=p)
        )

    def sites(self, side_px: int, count: int) -> Path:
        with rasterio.open(self.suburb(side_px)) as scene:
            xy = np.random.default_rng(SEED).uniform(scene.bounds[:2], scene.bounds[2:], (count, 2))
            return self._saved(f"sites{count}.gpkg", shapely.points(xy), scene.crs)

    def chips(self) -> Path:
        def cut(path: Path) -> None:
            town, truth = with_dumps(make_town(SEED, 1536), SEED)
            town.save(scene := self.folder / "dumps.tif", self.folder / "dumps-roads.gpkg")
            sites = self._saved("dumps.gpkg", truth.geometry[truth.kind == "waste"].to_numpy())
            rsx_ray.cut_chips(scene, sites=sites, size_px=64, background=150, out=path)

        return self._once("chips", cut)

    def classifier(self) -> Path:
        return self._trained("waste", "train.steps=60", "train.batch_size=16")

    def gan(self) -> Path:
        return self._trained("gan", "train.steps=2", "train.val_tiles=0")

    def merged(self, count: int) -> Path:
        def generate(path: Path) -> None:
            rsx_ray.generate_chips(self.chips(), model=self.gan(), count=count, out=path)

        return self._once(f"merged{count}", generate)

    def _trained(self, preset: str, *brief: str) -> Path:
        changes = [f"data.train={self.chips()}", "data.size_px=64", *brief]
        return self._once(preset, lambda p: rsx_ray.train(preset, changes, out=p)) / "model"

    def _saved(self, name: str, geometries: np.ndarray, crs: Any = CRS) -> Path:
        return self._once(name, geopandas.GeoSeries(geometries, crs=crs).to_file)
