"""Inspect some paths: each alone, then together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import shapely

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.inspection import folders, kinds, overlap, pixels, rasters, traces
from rsx_ray.tasks.inspection.findings import REFUSED, WARNING, Finding, Options, degrees
from rsx_ray.tasks.inspection.kinds import Input
from rsx_ray.tasks.inspection.labels import inspect_labels
from rsx_ray.traces.reading.options import Reading

FORMAT_VERSION = 1
# In this order: models set the resolution for imagery, and imagery places masks.
_INSPECTORS: dict[str, Callable[[Finding, Sequence[str], Options], None]] = {
    "model": folders.inspect_model,
    **dict.fromkeys(kinds.RASTER_KINDS, rasters.inspect_rasters),
    "labels": inspect_labels,
    "traces": traces.inspect_archive,
    "store": traces.inspect_store,
    "shards": folders.inspect_shards,
    "chips": folders.inspect_chips,
    "extraction": folders.inspect_extraction,
}
_SOURCE_KINDS = {"imagery": "imagery", "dsm": "heights", "dtm": "heights", "traces": "traces"}


def inspect(
    paths: Sequence[storage.PathLike], kind: str | None, options: Options
) -> dict[str, Any]:
    if not paths:
        raise RsxError("No paths given.")
    if kind not in (None, *kinds.GIVEN_KINDS):
        raise RsxError(f"--as must be one of {', '.join(kinds.GIVEN_KINDS)}, not {kind!r}.")
    options.reading.checked()
    given = _together([(path, kind) for path in paths], options)
    overlap.check_offsets(given)
    found = [each.as_dict() for its in given for each in _with_sources(its, options.scratch)]
    refused = any(problem["level"] == REFUSED for each in found for problem in each["problems"])
    return {"format_version": FORMAT_VERSION, "refused": refused, "inputs": found}


def _together(given: Sequence[tuple[Any, str | None]], options: Options) -> list[Finding]:
    pending: list[tuple[Finding, list[str]]] = []
    for path, kind in given:
        unknown = Finding(storage.absolute(path), kind or "unknown")
        with unknown.trying():
            pending += [(Finding(i.path, i.kind), i.files) for i in _inputs(path, kind)]
        pending += [(unknown, [])] * any(level == REFUSED for level, _ in unknown.problems)
    findings = [found for found, _ in pending]
    for kind, inspector in _INSPECTORS.items():
        models = [found.facts for found in findings if found.kind == "model"]
        wanted = {its["task"]: its["resolution_m"] for its in models if its.get("resolution_m")}
        known = replace(
            options,
            resolutions_m=options.resolutions_m or wanted or folders.starter_resolutions_m(),
            has_task=bool(options.resolutions_m or wanted),
            imagery=[s for found in findings if found.kind == "imagery" for s in found.scenes],
        )
        for found, files in pending:
            if found.kind == kind and not found.problems:
                with found.trying():
                    inspector(found, files, known)
                if len(found.ground) and found.facts.get("crs") != "none":
                    found.facts["bounds"] = degrees(shapely.total_bounds(found.ground))
    overlap.compare(findings)
    return findings


def _inputs(path: storage.PathLike, kind: str | None) -> Iterator[Input]:
    for each in kinds.inputs_of(path, kind):
        if each.kind != kinds.RASTER:
            yield each
            continue
        groups = pixels.by_kind(each.files)
        for name, files in groups.items():
            yield Input(files[0] if len(groups) > 1 == len(files) else each.path, name, files)


def _with_sources(found: Finding, scratch: str) -> list[Finding]:
    """A config is followed by the inputs that it names, each source's with its own options."""
    named = [found]
    if found.kind != "config":
        return named
    with found.trying():
        config: Any = load_config(found.path)
        resolution_m = getattr(config.data, "resolution_m", None)
        found.facts |= {"task": config.task, "start_from": config.start_from}
        found.facts |= {"resolution_m": resolution_m, "steps": config.train.steps}
        if config.shards:
            return named + _together([(config.shards, None)], Options(scratch))
        if not config.data.train:
            fix = "Set it in the file, or as KEY=VALUE when you train."
            found.add(WARNING, f"data.train is empty. {fix}")
        for source in (*config.data.train, *config.data.val):
            if isinstance(source, str):
                named += _together([(source, "chips")], Options(scratch))
                continue
            values = source.model_dump()
            given: list[tuple[Any, str | None]] = [
                (path, kind) for key, kind in _SOURCE_KINDS.items() for path in values.get(key, ())
            ]
            given += [(path, "labels") for path in source.labels]
            reading = Reading(source.crs, values.get("datum", "wgs84"))
            its = source.bands, values.get("pixel_size_m"), {config.task: resolution_m or 1}
            named += _together(given, Options(scratch, reading, *its))
    return named
