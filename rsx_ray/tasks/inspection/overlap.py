"""Whether inputs that are meant for one job cover the same ground."""

from collections.abc import Sequence

import numpy as np
import shapely

from rsx_ray.geo.antimeridian import query_lonlat
from rsx_ray.geo.vectors import no_overlap
from rsx_ray.tasks.inspection.findings import NOTE, REFUSED, WARNING, Finding
from rsx_ray.tasks.models import read_model
from rsx_ray.tasks.options import Request
from rsx_ray.tasks.roads.extraction import plan_extraction

TRACES = ("traces", "store")
NEAR_DEG = 0.02  # traces this near may still share a tile with the imagery


def compare(findings: Sequence[Finding]) -> None:
    """Against the imagery, or failing that the heights, or else the traces."""
    placed = [found for found in findings if len(found.ground)]
    for kinds in (("imagery",), ("heights",), TRACES):
        if bases := [found for found in placed if found.kind in kinds]:
            others = [found for found in placed if found.kind not in kinds]
            for group in (("labels", "mask"), TRACES, ("heights",)):
                _compare([found for found in others if found.kind in group], bases)
            return


def _compare(group: list[Finding], bases: list[Finding]) -> None:
    """A job refuses one kind of input only if all of it misses."""
    ground = np.concatenate([base.ground for base in bases])
    hits = [query_lonlat(found.ground, ground, "intersects") for found in group]
    for found, (own, _) in zip(group, hits, strict=True):
        found.facts[f"share_on_{bases[0].kind}"] = float(f"{len(set(own)) / len(found.ground):.3g}")
        if len(own):
            continue
        places = shapely.get_coordinates(found.ground), shapely.get_coordinates(ground)
        message = str(no_overlap(found.path, places[0], bases[0].path, places[1]))
        near = found.kind in TRACES and query_lonlat(found.ground, ground, "dwithin", NEAR_DEG).size
        if query_lonlat(shapely.transform(found.ground, np.fliplr), ground, "intersects").size:
            fix = "Give --columns with lon and lat the other way round."
            fix = fix if found.kind in TRACES else "Save it with x or longitude first."
            message += f" They are swapped: the other way round, it overlaps. {fix}"
        elif near:
            message += " Traces from China may need --datum."
        unsure = found.sampled or any(base.sampled for base in bases)
        message = message.removeprefix(f"{found.path} ")
        message = f"{'its sample' if found.sampled else 'it'} {message}"
        found.add(WARNING if unsure or near or any(h.size for h in hits) else REFUSED, message)
    touched = {at for _, theirs in hits for at in theirs.tolist()}
    is_whole = all(found.kind == "labels" and not found.sampled for found in group)
    if is_whole and bases[0].kind == "imagery" and 0 < len(touched) < len(ground):
        group[0].add(
            NOTE,
            f"{len(ground) - len(touched)} of {len(ground)} scenes have no labels, and teach that "
            "there is nothing to find. Leave out those that are only unlabelled.",
        )


def check_offsets(findings: Sequence[Finding]) -> None:
    """Plan a map of roads with the starter model, which looks for the traces on its roads."""
    usable = [found for found in findings if "roads" in (found.facts.get("fine_enough_for") or ())]
    scenes = [scene for found in usable for scene in found.scenes]
    for found in findings:
        if scenes and found.traces and found.facts.get("share_on_imagery"):
            with found.trying():
                request = Request.of(read_model(None, "roads"), None, None, (), ())
                plan_extraction(request, scenes, found.traces, [], None, check_offset=True)
