"""The rows of the table: for each command, an input of any size and its peer's time on it."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import rsx_ray
from benchmarks.inputs import Inputs as Inputs

_OPTIONS = {"size_px": "size", "resolution_m": "resolution", "geoid_height_m": "geoid-height"}


@dataclass(frozen=True)
class Call:
    size: str
    function: Callable[..., Any]
    arguments: Sequence[Any] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    out: str | None = None
    """The name of its output, if it has one."""
    peer: Callable[[], float] | None = None

    def python(self, folder: Path) -> None:
        self.function(*self.arguments, **self._options(folder))

    def words(self, folder: Path) -> list[str]:
        lists = (each if isinstance(each, list) else [each] for each in self.arguments)
        options = self._options(folder).items()
        named = [f"--{_OPTIONS.get(key, key)}={value}" for key, value in options]
        return [*(str(word) for each in lists for word in each), *named]

    def without_peer(self) -> Call:
        return replace(self, peer=None)

    def _options(self, folder: Path) -> dict[str, Any]:
        return {**self.options, **({"out": folder / self.out} if self.out else {})}


def _peer(name: str, *arguments: Any) -> Callable[[], float]:
    """A function of `benchmarks.peers` that gives seconds. Its libraries load only when it runs."""
    return lambda: getattr(import_module("benchmarks.peers"), name)(*arguments)


def _side(smallest: int, times: int) -> int:
    return round(smallest * math.sqrt(times))


def _roads(made: Inputs, times: int) -> Call:
    side = _side(3162, times)
    options, peer = {"imagery": made.suburb(side)}, _peer("sliding_unet", side)
    return Call(f"{10 * times} km²", rsx_ray.extract_roads, (), options, "map", peer)


def _buildings(made: Inputs, times: int) -> Call:
    side = _side(2108, times)
    options, peer = {"imagery": made.village(side)}, _peer("sliding_unet", side)
    return Call(f"{0.4 * times:g} km²", rsx_ray.extract_buildings, (), options, "map", peer)


def _waste(made: Inputs, times: int) -> Call:
    side = _side(2000, times)
    options = {"imagery": made.suburb(side), "model": made.classifier()}
    peer = _peer("sliding_chips", side, 64)
    return Call(f"{4 * times} km²", rsx_ray.extract_waste, (), options, "map", peer)


def _evaluate_roads(made: Inputs, times: int) -> Call:
    truth, predicted = made.street_maps(_side(2000, times))
    options = {"truth": truth, "predicted": predicted}
    return Call(f"{4 * times} km²", rsx_ray.evaluate_roads, (), options)


def _evaluate_buildings(made: Inputs, times: int) -> Call:
    truth, ragged = made.footprints(2000 * times)
    options = {"truth": truth, "predicted": ragged}
    return Call(f"{2000 * times:,} buildings", rsx_ray.evaluate_buildings, (), options)


def _regularize(made: Inputs, times: int) -> Call:
    _, ragged = made.footprints(2000 * times)
    peer, size = _peer("regulariser", ragged, made.folder), f"{2000 * times:,} buildings"
    return Call(size, rsx_ray.regularize_buildings, [ragged], {}, "a.gpkg", peer)


def _ingest(made: Inputs, times: int) -> Call:
    file = made.fixes(500_000 * times)
    peer = _peer("pandas_ingest", file, made.folder)
    return Call(f"{times / 2:g} M fixes", rsx_ray.ingest_traces, [file], {}, "store", peer)


def _render(made: Inputs, times: int) -> Call:
    store, options = made.store(500_000 * times), {"resolution_m": 2}
    peer = _peer("datashader_render", store, 2, made.folder)
    return Call(f"{times / 2:g} M fixes", rsx_ray.render_traces, [store], options, "a.tif", peer)


def _inspect(made: Inputs, times: int) -> Call:
    return Call(f"{times / 2:g} M fixes", rsx_ray.inspect, [made.fixes(500_000 * times)])


def _view(made: Inputs, times: int) -> Call:
    folder = made.road_map(_side(2000, times))
    return Call(f"{4 * times} km²", rsx_ray.write_report, [folder], {}, "a.html")


def _timed(function: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


@cache
def _scenes() -> Any:
    return import_module("benchmarks.classify")


def _classify(made: Inputs, times: int) -> Call:
    side, training = _side(2500, times), made.data / _scenes().TRAINING
    scene = _scenes().classify_input(made.data, made.folder, side)
    peer = partial(_timed, _scenes().classify_peer, scene, training, made.folder / "peer.tif")
    options = {"training": training, "field": _scenes().FIELD}
    return Call(f"{side}² px", rsx_ray.classify_scene, [scene], options, "a.tif", peer)


def _ortho(made: Inputs, times: int) -> Call:
    side, dem = _side(1200, times), made.data / _scenes().DEM
    scene, like = _scenes().ortho_input(made.data, made.folder, side), made.folder / f"{side}.tif"
    options = {"dem": dem, "geoid_height_m": 0}
    rsx_ray.orthorectify_scene(scene, out=like, **options)
    peer = partial(_timed, _scenes().ortho_peer, scene, dem, like, made.folder / "peer.tif")
    return Call(f"{side}² px", rsx_ray.orthorectify_scene, [scene], options, "a.tif", peer)


def _pansharpen(made: Inputs, times: int) -> Call:
    side = 2 * _side(1000, times)
    pan, colour = _scenes().pansharpen_input(made.data, made.folder, side)
    peer = partial(_timed, _scenes().pansharpen_peer, pan, colour, made.folder / "peer.tif")
    options = {"pan": pan, "multispectral": colour}
    return Call(f"{side}² px", rsx_ray.pansharpen_scene, (), options, "a.tif", peer)


def _chips(made: Inputs, times: int) -> Call:
    side = _side(2000, times)
    options = {"imagery": made.suburb(side), "sites": made.sites(side, 20 * times), "size_px": 128}
    options |= {"background": 40 * times}
    return Call(f"{20 * times} sites", rsx_ray.cut_chips, (), options, "chips")


def _generate(made: Inputs, times: int) -> Call:
    options = {"model": made.gan(), "count": 100 * times}
    return Call(f"{100 * times} chips", rsx_ray.generate_chips, [made.chips()], options, "set")


def _score(made: Inputs, times: int) -> Call:
    return Call(f"{100 * times} chips", rsx_ray.score_chips, [made.merged(100 * times)], {}, "out")


def _prepare(made: Inputs, times: int) -> Call:
    image, roads = made.town(_side(1000, times))
    changes = [f"data.train.imagery={image}", f"data.train.labels={roads}"]
    return Call(f"{times} km²", rsx_ray.prepare, ["roads", changes], {}, "shards")


def _train(made: Inputs, times: int) -> Call:
    changes = [f"data.train={made.chips()}", "data.size_px=64", f"train.steps={10 * times}"]
    return Call(f"{10 * times} steps", rsx_ray.train, ["waste", changes], {}, "run")


_GIS, _TORCH = "geopandas, rasterio", "rasterio, torch"
PEER_IMPORTS = {
    "extract roads": f"{_TORCH}, segmentation_models_pytorch",
    "extract buildings": f"{_TORCH}, segmentation_models_pytorch",
    "extract waste": f"{_TORCH}, timm",
    "traces ingest": "pandas, pyarrow.csv, pyarrow.parquet",
    "traces render": "datashader, cv2, pyproj, rasterio",
    "buildings regularize": "buildingregulariser",
    "scenes classify": f"{_GIS}, sklearn.discriminant_analysis",
    "scenes ortho": "rasterio.warp",
    "scenes pansharpen": "rasterio.shutil",
}
CASES: dict[str, Callable[[Inputs, int], Call]] = {
    "extract roads": _roads,
    "extract buildings": _buildings,
    "extract waste": _waste,
    "traces ingest": _ingest,
    "traces render": _render,
    "buildings regularize": _regularize,
    "scenes classify": _classify,
    "scenes ortho": _ortho,
    "scenes pansharpen": _pansharpen,
    "evaluate roads": _evaluate_roads,
    "evaluate buildings": _evaluate_buildings,
    "waste chips": _chips,
    "waste generate": _generate,
    "waste score": _score,
    "prepare": _prepare,
    "train": _train,
    "inspect": _inspect,
    "view": _view,
}
