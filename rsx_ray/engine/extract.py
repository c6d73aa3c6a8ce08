"""Run any task's extraction: map the tiles, merge the parts, publish the outputs."""

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from rsx_ray.engine.batch import JobResult, remove_stale, run_job
from rsx_ray.engine.estimate import estimate
from rsx_ray.engine.resources import Placement
from rsx_ray.geo import storage
from rsx_ray.geo.outputs import Output
from rsx_ray.report import page
from rsx_ray.tasks.base import Extraction
from rsx_ray.tasks.results import RUN

log = logging.getLogger(__name__)

RUN_FORMAT_VERSION = 1
PARTS = "parts"
_VERSIONS_OF = ("rsx-ray", "ray", "torch", "timm", "rasterio")
_SHARED_NAMES = {"mask": "mask.tif", "png": "overlay.png", "report": page.PAGE}


def open_map_output(
    directory: str, task: str, formats: Sequence[str], *, overwrite: bool
) -> Output:
    """Return the output of an extraction, after checking the names that `formats` will write."""
    output = Output(directory, f"{task} map", overwrite=overwrite)
    previous_run = output.read_metadata(RUN)
    previous_task = previous_run.get("settings", {}).get("model", {}).get("task")
    output.adopt(output.owner, [PARTS])  # only files named by content keys are replaced there
    if previous_task:
        output.adopt(f"{previous_task} map", [PARTS, *previous_run.get("outputs", ())])
    output.check([RUN, PARTS, *(_SHARED_NAMES.get(name, f"{task}.{name}") for name in formats)])
    return output


def extract(
    plan: Extraction, output: Output, placement: Placement, *, dry_run: bool = False
) -> dict[str, Any]:
    """Return the contents of `run.json`. Earlier outputs stay until all the new ones are ready."""
    parts_directory = f"{output.directory}/{PARTS}"
    output.protect_inputs(plan.inputs)
    output.check(output.list_owned())
    if dry_run:
        return estimate(plan.job, parts_directory, placement)
    output.claim([PARTS])
    previous_run = output.read_metadata(RUN)
    if output.overwrite:
        remove_stale(parts_directory, ())

    start_time = datetime.now(UTC)
    clock = time.perf_counter()
    tiles = run_job(plan.job, parts_directory, placement)
    tiles_s = time.perf_counter() - clock
    with output.publish(RUN) as staging_directory:
        merged = plan.merge(tiles.paths, staging_directory)
        merge_s = time.perf_counter() - clock - tiles_s
        run: dict[str, Any] = {
            "format_version": RUN_FORMAT_VERSION,
            "started": start_time.isoformat(timespec="seconds"),
            "inputs": list(plan.published_inputs or plan.inputs),
            "settings": plan.settings,
            "versions": {name: version(name) for name in _VERSIONS_OF},
            **_describe_workers(tiles, previous_run),
            "tiles": {"total": len(tiles.paths), "reused": tiles.reused, "on_ray": tiles.on_ray},
            "timings": {"tiles_s": round(tiles_s, 2), "merge_s": round(merge_s, 2)},
            **asdict(merged),
        }
        page.finish(staging_directory, run)
        run["outputs"] = sorted([RUN, *(path.name for path in staging_directory.iterdir())])
        report_files = storage.names_in(str(staging_directory / page.FILES))
        (staging_directory / RUN).write_text(json.dumps(run, indent=1) + "\n")
    # Left in place, an earlier run's other outputs would pass for a part of this map.
    output.remove(output.list_owned() - {PARTS, page.FILES, *run["outputs"]})
    page.remove_unused(f"{output.directory}/{page.PAGE}", report_files)
    remove_stale(parts_directory, tiles.paths)
    for notice in merged.notices:
        log.warning(notice)
    return run


def _describe_workers(tiles: JobResult, previous_run: dict[str, Any]) -> dict[str, Any]:
    """Return the `device`, `precision` and `workers` of `run.json`.

    If every tile was reused, the device and the precision are those of `previous_run`.
    """
    workers = [asdict(worker) | {"tiles": count} for worker, count in tiles.unit_counts.items()]
    summary = {
        key: ", ".join(sorted({str(worker[key]) for worker in workers})) or previous_run.get(key)
        for key in ("device", "precision")
    }
    return summary | {"workers": workers}
