"""Cut a task's data into shards."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from rsx_ray.engine.batch import remove_stale, run_job
from rsx_ray.engine.resources import Placement
from rsx_ray.geo.outputs import Output
from rsx_ray.tasks.base import Job, get_task
from rsx_ray.tasks.config import TaskConfig
from rsx_ray.tasks.shards import MANIFEST, Shards, open_shards, write_manifest


@contextmanager
def plan_shards(
    config: TaskConfig, directory: str, placement: Placement, *, overwrite: bool = False
) -> Iterator[tuple[Job, Output]]:
    """Yield the task's cutting job and its output. Raw traces are ingested into scratch stores."""
    with (
        Output(directory, f"{config.task} shard set", overwrite=overwrite) as output,
        ExitStack() as stack,
    ):
        if previous_task := output.read_metadata(MANIFEST).get("task"):
            output.adopt(f"{previous_task} shard set", [MANIFEST])
        output.check([MANIFEST])

        def open_source_traces(paths: Sequence[str], options: Any) -> Any:
            from rsx_ray.engine.ingest import open_traces

            return stack.enter_context(
                open_traces(paths, output.create_scratch_path, options, placement)
            )

        yield get_task(config.task).cutting(config, open_source_traces), output


def build_shards(
    config: TaskConfig, job: Job, output: Output, *, address: str | None = None
) -> Shards:
    """Run the job of `plan_shards`, whose planning has checked the inputs."""
    layout = get_task(config.task).layout(config)
    tiles_directory = f"{output.directory}/tiles"
    output.lock()
    paths = run_job(job, tiles_directory, Placement(address)).paths
    output.claim([MANIFEST])
    write_manifest(output.directory, paths, config.task, layout, job.facts)
    remove_stale(tiles_directory, paths)
    return open_shards(output.directory, config.task, layout)
