"""Adjustments to Ray Data and Ray Train that need Ray's private names."""

import time
from collections.abc import Callable
from typing import Any

import ray
from ray._private.worker import get_dashboard_url as get_dashboard_url
from ray.data import Dataset, ExecutionResources
from ray.data._internal.execution.execution_callback import ExecutionCallback


def override_scheduling(
    dataset: Dataset,
    get_resources: Callable[[], dict[str, float]] = ray.cluster_resources,
    step_pause_s: float = 0,
) -> None:
    """Give `dataset` the budget `get_resources()`, and turn off Ray Data's requests for nodes.

    Ray Data divides a cluster by claims. Those of a killed job or a stopped trial last three
    minutes, during which the next job may get nothing, and its requests ignore a pool's maximum.

    While the consumer is the slower side, the scheduler polls without pause and occupies a core.
    `step_pause_s` is a sleep after each of its steps.
    """

    class Override(ExecutionCallback):
        def before_execution_starts(self, executor: Any) -> None:
            autoscaler = executor._cluster_autoscaler
            autoscaler.get_total_resources = self._get_budget
            autoscaler.try_trigger_scaling = lambda: None

        def on_execution_step(self, executor: Any) -> None:
            time.sleep(step_pause_s)

        def _get_budget(self) -> ExecutionResources:
            return ExecutionResources.from_resource_dict(get_resources())

    dataset.context.custom_execution_callback_classes = [Override]


def is_startup_timeout(error: Exception) -> bool:
    """Return whether Ray Train raised `error` because its workers' resources were not free."""
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError)
