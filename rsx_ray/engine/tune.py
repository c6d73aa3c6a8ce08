"""Search a task's settings: Ray Tune with Optuna and ASHA, over Ray Train."""

import io
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import ray.tune
from ray.tune.integration.ray_train import TuneReportCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from ray.util.placement_group import PlacementGroup

from rsx_ray.engine.autoscaling import CapacityTimer
from rsx_ray.engine.batch import remove_stale, run_job
from rsx_ray.engine.cluster import connected, list_nodes, ray_storage
from rsx_ray.engine.machine import get_local_node
from rsx_ray.engine.resources import Placement, count_concurrent_trials
from rsx_ray.engine.runs import TrialSpec, run_name
from rsx_ray.engine.search_monitor import TABLE, SearchMonitor
from rsx_ray.engine.train import (
    MODEL_NAMES,
    fit,
    open_training_data,
    score_base_model,
    train_first_stage,
)
from rsx_ray.engine.worker_groups import TrainingResources
from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.geo.outputs import Output
from rsx_ray.nets.bundle import Bundle
from rsx_ray.report.search import BASE_TRIAL, PAGE, Search, Trial
from rsx_ray.tasks import thresholds
from rsx_ray.tasks.base import get_task
from rsx_ray.tasks.config import TaskConfig
from rsx_ray.tasks.models import read_model, write_model
from rsx_ray.tasks.shards import Shards
from rsx_ray.tasks.spaces import Space, distributions, search_spaces, value_of
from rsx_ray.tasks.validation import adapt_config

log = logging.getLogger(__name__)

BEST = "best.yaml"
STATE_VERSION = 2  # raise it when a name that Ray Tune pickles with its state changes
RUNGS = 4  # ASHA first judges a trial after a quarter of its steps
RANDOM_TRIALS = 6
# Trials only wait for their workers, so they take no CPU, and live where no spot node takes them.
_ON_THE_HEAD = {"node:__internal_head__": 0.001}
_ENV = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # they would list each trial in TensorBoard twice
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, an interrupted search passes for a finished one
    "TUNE_GLOBAL_CHECKPOINT_S": "5",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}
# Ray Tune restores its callbacks from a pickle, so they hold no state of their own.
_OBSERVERS: ContextVar[tuple[SearchMonitor, CapacityTimer]] = ContextVar("observers")


@dataclass(frozen=True)
class _SearchPlan:
    config: TaskConfig
    space: Space
    shards: Shards | None
    """None if the space has a `data` key, so that each trial builds its own."""
    resources: TrainingResources
    base_scores: Mapping[str, float]
    trials_directory: str
    working_directory: str


def tune(config: TaskConfig, output: Output, *, address: str | None = None) -> dict[str, Any]:
    """Search, or resume the same search. `best.yaml` is written last."""
    space, decoder_space = search_spaces(config)
    has_trials = bool(space and config.tune.trials)
    if not has_trials and not config.start_from:
        raise RsxError("tune: has nothing to train. To tune a model's decoder, set start_from.")
    output_directory = output.directory
    if {"search", "predictions"} & set(storage.names_in(output_directory)):
        output.adopt(output.owner, [BEST, TABLE])
    names = [*MODEL_NAMES, BEST, *([TABLE, PAGE] if has_trials else [])]
    output.check(names)
    with open_training_data(config, output, address=address) as (shards, resources):
        output.claim(names)
        if not len(shards.val) or not config.train.val_tiles:
            raise RsxError("A search needs validation tiles. Set data.val, or give more ground.")
        config = train_first_stage(config, output, resources)
        base_scores = score_base_model(config, shards, resources, output_directory)
        best = Trial(BASE_TRIAL, "base model")
        if has_trials:
            best = _search(config, space, shards, resources, base_scores, output_directory)
        if best.name == BASE_TRIAL:
            config, model = _select_base_model(config, base_scores)
        else:
            config = config.changed(best.parameters)
            model = read_model(f"{best.directory}/model", config.task)
            if _varies_data(space):
                with open_training_data(config, output, resources=resources) as data:
                    shards = data[0]
        if decoder_space and config.tune.decoder_trials:
            config, model = _tune_decoder(
                config, model, decoder_space, shards, resources.placement, output_directory
            )
    output.remove([BEST] if has_trials else [BEST, TABLE, PAGE])
    output.claim(names)
    write_model(model, f"{output_directory}/model")
    storage.write_bytes(f"{output_directory}/{BEST}", config.yaml())
    paths = {"model": f"{output_directory}/model", "config": f"{output_directory}/{BEST}"}
    base = {f"base_val_{name}": value for name, value in base_scores.items()}
    return {**paths, "trial": best.name, **base, **model.card["scores"]}


def _varies_data(space: Space) -> bool:
    return any(key.startswith("data.") for key in space)


def _select_base_model(
    config: TaskConfig, scores: Mapping[str, float]
) -> tuple[TaskConfig, Bundle]:
    """Return the `start_from` model, with `scores` and the settings that they were measured at."""
    model = config.start()
    assert model
    config = adapt_config(config, model)
    values = config.model_dump(mode="json")
    settings = {
        "decoder": values.get("decoder"),
        "resolution_m": values["data"].get("resolution_m"),
    }
    card = model.card | {key: value for key, value in settings.items() if value}
    card["scores"] = {f"val_{name}": value for name, value in scores.items()}
    return config, Bundle(card, model.weights)


def _search(
    config: TaskConfig,
    space: Space,
    shards: Shards,
    resources: TrainingResources,
    base_scores: Mapping[str, float],
    output_directory: str,
) -> Trial:
    """Run the trials, and return the best, which may be the base model."""
    metric = get_task(config.task).METRIC
    worker_count = config.train.workers or 1
    concurrency = config.tune.concurrent or count_concurrent_trials(
        list_nodes(), worker_count, use_gpu=resources.reserves_gpus
    )
    # Tune pickles code with its state, which another Python cannot run.
    versions = STATE_VERSION, sys.version_info[:2]
    name = storage.digest(run_name(config, shards), space, config.tune.trials, versions)
    trials_directory = f"{output_directory}/trials/{name}"
    concurrency_path = f"{trials_directory}/concurrency.json"
    if not storage.exists(concurrency_path):  # a restored Tuner keeps its first value
        storage.write_json(concurrency_path, min(concurrency, config.tune.trials))
    resources = replace(resources, trial_count=storage.read_json(concurrency_path))
    plan = _SearchPlan(
        config,
        space,
        None if _varies_data(space) else shards,
        replace(resources, timeout_s=2 * resources.timeout_s + 60),  # the driver times out first
        base_scores,
        trials_directory,
        os.getcwd(),
    )
    tuner = _create_tuner(plan, f"{output_directory}/search", name)
    base = Trial(
        BASE_TRIAL, "base model", base_scores.get(metric), directory=config.start_from or ""
    )
    log_scale_keys = {key for key, values in space.items() if values.log}
    search = Search(
        config.task,
        metric,
        list(space),
        log_scale_keys,
        config.tune.trials,
        [base] if base_scores else [],
    )
    monitor = SearchMonitor(search, space, output_directory, plan.trials_directory)
    log.info("Searching with %d trials, %d at a time.", config.tune.trials, resources.trial_count)
    with (
        monitor.activate(),
        _OBSERVERS.set((monitor, resources.create_timer(worker_count))),
        mock.patch.dict(os.environ, _ENV),
        redirect_stdout(io.StringIO()),  # Tune prints a banner whatever its verbosity
    ):
        tuner.fit()

    trials = [trial for trial in monitor.search.trials if trial is not base]
    best = monitor.search.get_best_trial()
    if best is None or all(trial.outcome.startswith("failed") for trial in trials):
        raise RsxError(f"No trial finished. The first {trials[0].outcome}")
    if best is base:
        log.warning("No trial scored higher than the start_from model, so that is the result.")
    return best


def _create_tuner(plan: _SearchPlan, state_directory: str, name: str) -> ray.tune.Tuner:
    import optuna

    optuna.logging.set_verbosity(logging.ERROR)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    trainable = ray.tune.with_resources(
        ray.tune.with_parameters(_run_trial, plan=plan),
        ray.tune.PlacementGroupFactory([_ON_THE_HEAD]),
    )
    path, filesystem = ray_storage(state_directory)
    if ray.tune.Tuner.can_restore(f"{path}/{name}", filesystem):
        log.info("Resuming the search.")
        return ray.tune.Tuner.restore(
            f"{path}/{name}", trainable, restart_errored=True, storage_filesystem=filesystem
        )
    metric = get_task(plan.config.task).METRIC
    sampler = optuna.samplers.TPESampler(
        seed=plan.config.train.seed, n_startup_trials=RANDOM_TRIALS
    )
    return ray.tune.Tuner(
        trainable,
        tune_config=ray.tune.TuneConfig(
            search_alg=OptunaSearch(distributions(plan.space), metric, "max", sampler=sampler),
            scheduler=ASHAScheduler(
                "percent", metric, "max", max_t=100, grace_period=100 // RUNGS, reduction_factor=2
            ),
            num_samples=plan.config.tune.trials,
            max_concurrent_trials=plan.resources.trial_count,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=ray.tune.RunConfig(name, path, filesystem, verbose=0, callbacks=[_Callback()]),
    )


def _run_trial(sample: dict[str, Any], plan: _SearchPlan) -> None:
    with suppress(OSError):
        os.chdir(plan.working_directory)  # the config's paths are relative to it
    parameters = {key: value_of(plan.space[key], value) for key, value in sample.items()}
    config = plan.config.changed(parameters)
    settings = config.train
    interval = min(settings.checkpoint_steps, max(settings.steps // RUNGS, 1))
    config = config.changed(
        {"train.checkpoint_steps": interval, "train.workers": settings.workers or 1}
    )
    trial = TrialSpec(ray.tune.get_context().get_trial_id(), parameters)
    directory = f"{plan.trials_directory}/{trial.trial_id}"
    with connected():
        shards = plan.shards
        if shards is None:
            with (
                Output(directory, "trial") as output,
                open_training_data(config, output, resources=plan.resources) as data,
            ):
                shards = data[0]
        callbacks = [TuneReportCallback()]
        fit(config, shards, plan.resources, directory, plan.base_scores, trial, callbacks)
    # A trial that had finished before the search was resumed has reported nothing.
    scores = read_model(f"{directory}/model", config.task).card["scores"]
    ray.tune.report({"percent": 100} | {key.removeprefix("val_"): v for key, v in scores.items()})


class _Callback(ray.tune.Callback):
    def on_step_end(self, iteration: int, trials: list[Any], **_: Any) -> None:
        monitor, timer = _OBSERVERS.get()
        timer.check_capacity(list_nodes())
        monitor.update(trials)

    def on_experiment_end(self, trials: list[Any], **_: Any) -> None:
        _OBSERVERS.get()[0].update(trials, force=True)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        """A trial that ASHA stops is killed, and its workers' reservation would outlive it."""
        group = trial.last_result.get("placement_group")
        if group in ray.util.placement_group_table():
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group)))

    on_trial_error = on_trial_complete


def _tune_decoder(
    config: TaskConfig,
    model: Bundle,
    space: Space,
    shards: Shards,
    placement: Placement,
    output_directory: str,
) -> tuple[TaskConfig, Bundle]:
    directory = f"{output_directory}/predictions"
    model_config = adapt_config(config, model)
    job = thresholds.prediction_job(model_config, model, shards)
    paths = run_job(job, directory, placement).paths
    remove_stale(directory, paths)
    best, scores = thresholds.search(model_config, space, shards, paths, get_local_node().cpus)
    decoder = best.model_dump(mode="json")["decoder"]
    scores = model.card["scores"] | {f"val_{name}": value for name, value in scores.items()}
    card = model.card | {"decoder": decoder, "scores": scores}
    return config.changed({"decoder": decoder}), Bundle(card, model.weights)
