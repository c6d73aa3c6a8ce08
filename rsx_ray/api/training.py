"""Cutting shards, training and searching. A config is a YAML file, a preset's name or a mapping."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rsx_ray.engine.resources import DeviceName
    from rsx_ray.geo.storage import PathLike
    from rsx_ray.tasks.config import TaskConfig


def prepare(
    config: PathLike | Mapping[str, Any],
    overrides: Iterable[str] = (),
    *,
    out: PathLike,
    address: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Cut a config's data into Parquet shards in `out`. Gives the folder and the tile counts."""
    from rsx_ray.engine.prepare import build_shards, plan_shards
    from rsx_ray.engine.resources import Placement
    from rsx_ray.geo.storage import absolute

    settings = _load_config(config, overrides)
    directory = absolute(out)
    with plan_shards(settings, directory, Placement(address, "cpu"), overwrite=overwrite) as (
        job,
        output,
    ):
        shards = build_shards(settings, job, output, address=address)
    return {"shards": directory, "train_tiles": len(shards.train), "val_tiles": len(shards.val)}


def train(
    config: PathLike | Mapping[str, Any],
    overrides: Iterable[str] = (),
    *,
    out: PathLike,
    address: str | None = None,
    device: DeviceName = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train a model into `out`/model, resuming if possible, and return its path and scores.

    `device` is auto, cpu or cuda. With `start_from`, the `base_val_` scores are that model's.
    """
    from rsx_ray.engine.train import open_run_output, train
    from rsx_ray.geo.storage import absolute
    from rsx_ray.tasks.models import read_model

    settings = _load_config(config, overrides, device)
    with open_run_output(settings, absolute(out), overwrite=overwrite) as output:
        base_scores = train(settings, output, address=address)
    model = f"{absolute(out)}/model"
    base = {f"base_val_{name}": value for name, value in base_scores.items()}
    return {"model": model, **base, **read_model(model, settings.task).card["scores"]}


def tune(
    config: PathLike | Mapping[str, Any],
    overrides: Iterable[str] = (),
    *,
    out: PathLike,
    address: str | None = None,
    device: DeviceName = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Search the config's `tune` spaces, or resume, and return the best model and config.

    `device` is auto, cpu or cuda. The result never scores lower than the `start_from` model.
    """
    from rsx_ray.geo.storage import absolute

    settings = _load_config(config, overrides, device)
    from rsx_ray.engine.train import open_run_output
    from rsx_ray.engine.tune import tune

    with open_run_output(settings, absolute(out), overwrite=overwrite) as output:
        output.protect_inputs(() if isinstance(config, Mapping) else [absolute(config)])
        return tune(settings, output, address=address)


def _load_config(
    config: PathLike | Mapping[str, Any], overrides: Iterable[str], device: DeviceName = "auto"
) -> TaskConfig:
    from rsx_ray.engine.resources import Placement
    from rsx_ray.tasks.config import load_config
    from rsx_ray.tasks.presets import locate

    if Placement(device=device).device != "auto":
        overrides = [*overrides, f"train.gpu={'true' if device == 'cuda' else 'false'}"]
    return load_config(config if isinstance(config, Mapping) else locate(config), overrides)
