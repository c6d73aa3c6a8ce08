"""Roads, buildings and waste sites from overhead imagery and GPS traces, on Ray.

The `map_` functions, `open_map` and `read_traces` give GeoDataFrames and graphs. The others
are those behind the commands. Each imports what it needs when it is called.
"""

from rsx_ray.api.buildings import (
    evaluate_buildings,
    extract_buildings,
    regular_outlines,
    regularize_buildings,
)
from rsx_ray.api.chips import cut_chips, review_chips
from rsx_ray.api.inspection import inspect, manual, preset, presets
from rsx_ray.api.maps import map_buildings, map_roads, map_waste, open_map
from rsx_ray.api.objects import Map, road_graph
from rsx_ray.api.roads import evaluate_roads, extract_roads
from rsx_ray.api.scenes import classify_scene, orthorectify_scene, pansharpen_scene
from rsx_ray.api.traces import ingest_traces, read_traces, render_traces
from rsx_ray.api.training import prepare, train, tune
from rsx_ray.api.view import serve_report, view, write_report
from rsx_ray.api.waste import extract_waste, generate_chips, score_chips
from rsx_ray.errors import RsxError

__all__ = [
    "Map",
    "RsxError",
    "classify_scene",
    "cut_chips",
    "evaluate_buildings",
    "evaluate_roads",
    "extract_buildings",
    "extract_roads",
    "extract_waste",
    "generate_chips",
    "ingest_traces",
    "inspect",
    "manual",
    "map_buildings",
    "map_roads",
    "map_waste",
    "open_map",
    "orthorectify_scene",
    "pansharpen_scene",
    "prepare",
    "preset",
    "presets",
    "read_traces",
    "regular_outlines",
    "regularize_buildings",
    "render_traces",
    "review_chips",
    "road_graph",
    "score_chips",
    "serve_report",
    "train",
    "tune",
    "view",
    "write_report",
]
