"""Train any task's model with Ray Train, fed by Ray Data."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest import mock

from rsx_ray.engine.batch import remove_stale, run_job
from rsx_ray.engine.cluster import connected, own_error, ray_storage
from rsx_ray.engine.feed import Feed
from rsx_ray.engine.logs import STATUS_INTERVAL_S, Status
from rsx_ray.engine.prepare import build_shards, plan_shards
from rsx_ray.engine.process import ALLOCATOR_ENV
from rsx_ray.engine.progress import progress
from rsx_ray.engine.resources import Placement
from rsx_ray.engine.runs import RunSpec, TrialSpec, run_name, settled
from rsx_ray.engine.worker_groups import DEVICE_BY_GPU_KEY, TrainingResources, WorkerGroup
from rsx_ray.errors import RsxError, redact
from rsx_ray.geo import storage
from rsx_ray.geo.outputs import Output
from rsx_ray.nets.bundle import CARD, WEIGHTS
from rsx_ray.tasks.base import get_task
from rsx_ray.tasks.config import TaskConfig
from rsx_ray.tasks.shards import Shards, open_shards
from rsx_ray.tasks.validation import plan_scoring_job

log = logging.getLogger(__name__)

BUFFER_BYTES_PER_TASK = 2**28
MIN_BUFFER_BYTES_PER_WORKER = 2**29
SCHEDULER_PAUSE_S = {"cpu": 0.2, "cuda": 0.01}
# It needs a dashboard to do its work, and without one stays for ever after a run is killed.
_CLEANER = "ray.train.v2.api.data_parallel_trainer.PlacementGroupCleanerCallback"
MODEL_NAMES = f"model/{CARD}", f"model/{WEIGHTS}"
MAX_ATTEMPTS = 3  # in a row, with no new checkpoint between them


def open_run_output(config: TaskConfig, directory: str, *, overwrite: bool = False) -> Output:
    """Return the output of a training run or a search, after checking its model's names."""
    output = Output(directory, f"{config.task} training run", overwrite=overwrite)
    previous_task = output.read_metadata(MODEL_NAMES[0]).get("task")
    # Without a run's state beside it, a model is a copy that the user put there.
    if previous_task and {"checkpoints", "search", "predictions"} & set(
        storage.names_in(directory)
    ):
        output.adopt(f"{previous_task} training run", MODEL_NAMES)
    teacher = config.model_dump().get("teacher", {}).get("model")
    models = map(storage.absolute, filter(None, (config.start_from, teacher)))
    output.protect_inputs(f"{model}/{name}" for model in models for name in (CARD, WEIGHTS))
    output.check(MODEL_NAMES)
    return output


def train(
    config: TaskConfig,
    output: Output,
    *,
    address: str | None = None,
    resources: TrainingResources | None = None,
) -> dict[str, float]:
    """Train, or resume from the newest checkpoint of the same config and data.

    Returns the validation scores of the `start_from` model, if there is one.
    """
    with open_training_data(config, output, address=address, resources=resources) as (
        shards,
        resources,
    ):
        output.claim(MODEL_NAMES)
        config = train_first_stage(config, output, resources)
        base_scores = score_base_model(config, shards, resources, output.directory)
        fit(config, shards, resources, output.directory, base_scores)
    return base_scores


def train_first_stage(
    config: TaskConfig, output: Output, resources: TrainingResources
) -> TaskConfig:
    """Train the first stage of `config`, if it has one, and return the config that follows it."""
    first_stage = config.first_stage()
    if first_stage is None:
        return config
    log.info("Pre-training.")
    directory = f"{output.directory}/pretraining"
    with open_run_output(first_stage, directory, overwrite=output.overwrite) as stage_output:
        train(first_stage, stage_output, resources=resources)
    return config.after(f"{directory}/model")


@contextmanager
def open_training_data(
    config: TaskConfig,
    output: Output,
    *,
    address: str | None = None,
    resources: TrainingResources | None = None,
) -> Iterator[tuple[Shards, TrainingResources]]:
    """Check `config`, connect to Ray, choose the `resources`, and build shards if it has none."""
    task = get_task(config.task)
    with ExitStack() as stack, ExitStack() as inputs:
        if config.shards:
            shards = open_shards(storage.absolute(config.shards), config.task, task.layout(config))
        else:
            directory = f"{output.directory}/shards"
            placement = Placement(address, DEVICE_BY_GPU_KEY[config.train.gpu])
            planning = plan_shards(config, directory, placement, overwrite=output.overwrite)
            job, shards_output = inputs.enter_context(planning)
        task.check(config)
        output.lock()
        stack.enter_context(connected(address))
        resources = resources or TrainingResources.request(config.train)
        if not config.shards:
            shards = build_shards(config, job, shards_output)
        inputs.close()
        yield shards, resources


def score_base_model(
    config: TaskConfig, shards: Shards, resources: TrainingResources, output_directory: str
) -> dict[str, float]:
    """Return the scores of the `start_from` model on this run's validation tiles."""
    model = config.start()
    if model is None or not shards.val.chosen(config.train.val_tiles):
        return {}
    directory = f"{output_directory}/base_scores"
    paths = run_job(plan_scoring_job(config, model, shards), directory, resources.placement).paths
    remove_stale(directory, paths)
    scores = storage.read_json(paths[0])
    log.info("Step 0 (start_from): %s", _format_scores(scores))
    return scores


def fit(
    config: TaskConfig,
    shards: Shards,
    resources: TrainingResources,
    output_directory: str,
    base_scores: Mapping[str, float],
    trial: TrialSpec | None = None,
    callbacks: Sequence[Any] = (),
) -> None:
    """Run Ray Train. After losing workers, wait for `resources` again and resume."""
    import ray.train

    from rsx_ray.engine.ray_compat import is_startup_timeout

    config = settled(config, shards, output_directory)
    name = run_name(config, shards)
    failure_counts: Counter[int] = Counter()
    while True:
        group = resources.wait_for_group(config.train.workers)
        checkpoint = _read_newest_checkpoint(f"{output_directory}/checkpoints/{name}")
        first_step = checkpoint.get("step", 0)
        log.info(
            "Training on %s, with device %s.", group.shape.describe(group.size), resources.device
        )
        if first_step:
            log.info("Resuming from step %d.", first_step)
        if checkpoint.get("device") == "cuda" and resources.device == "cpu":
            log.warning("This run began on a GPU. To wait for one, set the device to cuda.")
        run = RunSpec(
            config,
            shards,
            name,
            output_directory,
            resources.device,
            group.shape.threads if resources.device == "cpu" else 1,
            config.start(),
            base_scores,
            trial,
        )
        try:
            trainer = _build_trainer(run, group, first_step, callbacks)
            with _show_progress(run, first_step), mock.patch(_CLEANER, ray.train.UserCallback):
                trainer.fit()
        except ray.train.TrainingFailedError as error:
            if is_startup_timeout(error):
                log.warning("Waiting for other work to release the cluster's resources.")
                continue
            failure_counts[first_step] += 1
            if own_error(error) or failure_counts[first_step] == MAX_ATTEMPTS:
                raise
            log.warning("Training was interrupted: %s", redact(str(error).strip().splitlines()[-1]))
        else:
            return


def _build_trainer(
    run: RunSpec, group: WorkerGroup, first_step: int, callbacks: Sequence[Any]
) -> Any:
    import ray.data
    import ray.train
    from ray.train.torch import TorchConfig, TorchTrainer

    settings = run.config.train
    storage.write_bytes(f"{run.log_directory}/config.yaml", run.config.yaml())
    checkpoint_path, filesystem = ray_storage(f"{run.output_directory}/checkpoints")
    sampler = get_task(run.config.task).sampler(run.config)
    # Enough for the whole run, wherever Ray Train finds that it has to start.
    samples = Feed(run.shards.train, sampler, (settings.seed, first_step)).build_dataset(
        (settings.steps + 1) * settings.batch_size * group.size,
        group.feeder_count,
        SCHEDULER_PAUSE_S[run.device],
    )
    buffer_bytes = MIN_BUFFER_BYTES_PER_WORKER * group.size
    if run.device == "cuda":
        buffer_bytes = max(buffer_bytes, BUFFER_BYTES_PER_TASK * group.feeder_count)
    limits = ray.data.ExecutionResources.for_limits(object_store_memory=buffer_bytes)
    return TorchTrainer(
        _run_loop,
        train_loop_config={"run": run},
        torch_config=TorchConfig(backend="nccl" if run.device == "cuda" else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=group.size,
            use_gpu=bool(group.shape.gpus),
            resources_per_worker=group.shape.resources,
        ),
        datasets={"train": samples},
        dataset_config=ray.train.DataConfig(
            execution_options=ray.data.ExecutionOptions(resource_limits=limits)
        ),
        run_config=ray.train.RunConfig(  # type: ignore[call-arg]  # mypy sees Train V1
            name=run.name,
            storage_path=checkpoint_path,
            storage_filesystem=filesystem,
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            # Otherwise Ray Train waits for lost nodes itself, with no notice and no timeout.
            failure_config=ray.train.FailureConfig(
                controller_failure_limit=0, max_preemption_failures=0
            ),  # type: ignore[call-arg]
            worker_runtime_env={"env_vars": ALLOCATOR_ENV},
            callbacks=list(callbacks),
        ),
    )


def _read_newest_checkpoint(run_directory: str) -> dict[str, Any]:
    """Return the metrics of the newest checkpoint that Ray Train has registered, if any."""
    import ray.train

    try:
        return ray.train.Result.from_path(*ray_storage(run_directory)).metrics or {}
    except RuntimeError:  # no such run yet
        return {}


def _run_loop(loop_config: dict[str, RunSpec]) -> None:
    from rsx_ray.engine.loop import train_loop

    train_loop(loop_config["run"])


def _format_scores(scores: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.3f}" for name, value in scores.items())


@contextmanager
def _show_progress(run: RunSpec, first_step: int) -> Iterator[None]:
    """Show a progress bar, and log the scores of each validation."""
    Status.read(run.log_directory).truncate(first_step).write(run.log_directory)
    stop = threading.Event()

    def poll_status() -> None:
        logged_step = first_step
        with progress("Training", run.config.train.steps, first_step) as update:
            is_finished = False
            while not is_finished:
                is_finished = stop.wait(STATUS_INTERVAL_S)
                with suppress(RsxError):  # the run itself reports unreachable storage
                    status = Status.read(run.log_directory)
                    for step, scores in status.get_validations().items():
                        if step > logged_step:
                            log.info("Step %d: %s", step, _format_scores(scores))
                            logged_step = step
                    latest = {
                        name: curve[-1][1]
                        for name in ("loss", "samples_per_s")
                        if (curve := status.curves.get(f"train/{name}"))
                    }
                    update(status.step, _format_scores(latest))

    thread = threading.Thread(target=poll_status, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
