"""Connect to a Ray cluster, or start a private one, and bring its errors home."""

import logging
import math
import os
import re
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast
from unittest import mock

from rsx_ray.engine.machine import get_local_node
from rsx_ray.engine.resources import Node
from rsx_ray.errors import RsxError, StorageUnavailableError, WorkerTimeoutError
from rsx_ray.geo import storage

CONNECT_TIMEOUT_S = 10
_IS_EMBEDDED = threading.Event()
_EMBEDDED_ENV = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_EMBEDDED_DEFAULTS = {
    # These only feed the dashboard, and take CPU time from the work.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    # Ray Data's every actor pool sets off a false alarm, logged to the terminal as an error.
    "RAY_BACKEND_LOG_LEVEL": "fatal",
}


def cluster_wanted(address: str | None) -> bool:
    """Whether the caller has asked for Ray, has started it, or runs as a Ray job."""
    ray = sys.modules.get("ray")
    return bool(address or os.environ.get("RAY_ADDRESS") or (ray and ray.is_initialized()))


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """Be connected to Ray. A connection the caller made is left open.

    With no address (or "local") and no RAY_ADDRESS, Ray starts here, on loopback.
    """
    import ray

    ours = not ray.is_initialized()
    if ours:
        address = address or os.environ.get("RAY_ADDRESS") or "local"
        _start_embedded() if address == "local" else _join(address)
    try:
        _configure_data()
        yield
    except Exception as error:
        if own := own_error(error):
            raise own from None
        raise
    finally:
        if ours:
            _IS_EMBEDDED.clear()
            ray.shutdown()


def is_embedded() -> bool:
    """Return whether this process started the Ray that it is connected to. No node can join it."""
    return _IS_EMBEDDED.is_set()


def list_nodes() -> list[Node]:
    """Return the nodes that are up."""
    import ray

    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [
        Node(int(each.get("CPU", 0)), int(each.get("GPU", 0)), each.get("memory") or math.inf)
        for each in resources
    ]


def own_error(error: BaseException) -> RsxError | None:
    """Of a worker's exception, Ray passes on only the printed traceback."""
    # Listed, because Ray derives classes of its own from these, with tracebacks as messages.
    classes: dict[str, type[RsxError]] = {
        "RsxError": RsxError,
        "StorageUnavailableError": StorageUnavailableError,
        "WorkerTimeoutError": WorkerTimeoutError,
    }
    if type(error) in classes.values():
        return cast(RsxError, error)
    raised = re.search(rf"rsx_ray\.errors\.({'|'.join(classes)}): (.+)", str(error))
    return classes[raised[1]](raised[2]) if raised else None


def ray_storage(folder: str) -> tuple[str, Any]:
    """A path and a filesystem for Ray Train and Tune, with the credentials of all else."""
    from pyarrow.fs import FSSpecHandler, PyFileSystem

    if not storage.is_remote(folder):
        return folder, None
    return folder.removeprefix("s3://"), PyFileSystem(FSSpecHandler(storage.filesystem(folder)))


def _start_embedded() -> None:
    import ray
    from ray._private import node, ray_constants

    with (
        mock.patch.dict(os.environ, {**_EMBEDDED_DEFAULTS, **os.environ, **_EMBEDDED_ENV}),
        # Read from the environment on import, which may have happened already.
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # With no dashboard, this process only asks cloud metadata addresses where it is running.
        mock.patch.object(node.Node, "start_api_server"),
        _without_stderr(),
    ):
        ray.init(
            "local",
            num_cpus=get_local_node().cpus,  # Ray ignores CPU affinity and nested cgroups
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
    _IS_EMBEDDED.set()


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Ray's C++ core announces its settings there. Its failures still arrive as exceptions."""
    saved = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _join(address: str) -> None:
    import ray

    if address.startswith(("http://", "https://", "ray://")):
        raise RsxError(
            f"{address}: --address takes the head's own address (HOST:6379) or `auto`, from a "
            "machine of the cluster. From outside, use `ray job submit`: see `rsx docs cluster`."
        )
    host, _, port = address.rpartition(":")
    try:
        if host:  # Ray itself would go on trying for many minutes
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_S).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise RsxError(
            f"{address}: cannot connect to Ray ({str(error).splitlines()[0]}). "
            "Check --address, or leave it out to run on this machine."
        ) from error


def _configure_data() -> None:
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1  # a wait for nodes has its own timeout
    # An actor pool grows to its budget even while most of its actors are pending.
    context.autoscaling_config.actor_pool_util_upscaling_threshold = 0.02
    context.autoscaling_config.actor_pool_util_downscaling_threshold = 0.01
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
