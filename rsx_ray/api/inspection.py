"""Looking at inputs before a job does."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rsx_ray.geo.storage import Paths


def inspect(
    paths: Paths,
    *,
    kind: str | None = None,
    crs: str | None = None,
    pixel_size_m: float | None = None,
    bands: Sequence[int] | None = None,
    datum: str = "wgs84",
    columns: str | Sequence[str] = (),
    speed_unit: str | None = None,
    timezone: str = "UTC",
    time_format: str | None = None,
) -> dict[str, Any]:
    """What the product makes of these inputs, and what would go wrong with them.

    Gives `refused`, and `inputs`, each with its `path`, `kind`, `facts` and `problems`. A bad
    input raises nothing. `kind` replaces the guess of what the paths hold, and the other options
    are those of the jobs that would read them.
    """
    from rsx_ray.tasks.inspection import run
    from rsx_ray.tasks.inspection.findings import Options
    from rsx_ray.traces.reading.options import Reading, listed

    reading = Reading(crs, datum, speed_unit, listed(columns), timezone, time_format)
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    with tempfile.TemporaryDirectory() as scratch:
        return run.inspect(given, kind, Options(scratch, reading, bands, pixel_size_m))


def presets() -> dict[str, str]:
    """The configs that `prepare`, `train` and `tune` take by name, each with what it is for."""
    from rsx_ray.tasks.presets import titles

    return titles("configs")


def preset(name: str) -> str:
    """A preset's YAML."""
    from rsx_ray.tasks.presets import text_of

    return text_of("configs", name)


def manual(page: str | None = None) -> str:
    """A page of the docs as Markdown, or else their list."""
    from rsx_ray.tasks.presets import text_of, titles

    if page:
        return text_of("docs", page)
    return "".join(f"{name:<22}{title}\n" for name, title in titles("docs").items())
