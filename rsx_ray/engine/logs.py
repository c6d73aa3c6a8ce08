"""A training run's logs: TensorBoard events, and a status file that the driver polls."""

import json
import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rsx_ray.geo import storage

STATUS = "status.json"
STATUS_INTERVAL_S = 2
MAX_TRAINING_POINTS = 200


@dataclass
class Status:
    step: int = 0
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """By tag, such as `val/apls`, each logged step and value. Training curves are subsampled."""

    @classmethod
    def read(cls, directory: str) -> Status:
        path = f"{directory}/{STATUS}"
        values = storage.read_json(path) if storage.exists(path) else {}
        return cls(values.get("step", 0), values.get("curves", {}))

    def write(self, directory: str) -> None:
        storage.write_bytes(f"{directory}/{STATUS}", json.dumps(asdict(self)).encode())

    def truncate(self, step: int) -> Status:
        """Return the status as it was at `step`, where a run resumes."""
        curves = {tag: [p for p in curve if p[0] <= step] for tag, curve in self.curves.items()}
        return Status(step, {tag: curve for tag, curve in curves.items() if curve})

    def get_validations(self) -> dict[int, dict[str, float]]:
        """Return the validation scores by step."""
        validations: dict[int, dict[str, float]] = {}
        for tag, curve in self.curves.items():
            for step, value in curve if tag.startswith("val/") else ():
                validations.setdefault(step, {})[tag.removeprefix("val/")] = value
        return validations


class TrainingLog:
    """Writes to storage, which is all that a worker shares with the driver."""

    def __init__(self, directory: str, first_step: int, total_steps: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._directory = directory
        self._point_interval = total_steps / MAX_TRAINING_POINTS
        self._write_time = 0.0
        self._scratch = tempfile.TemporaryDirectory()
        local_directory = self._scratch.name if storage.is_remote(directory) else directory
        # Hides what an interrupted run logged after its last checkpoint.
        self._events = SummaryWriter(local_directory, purge_step=first_step + 1, flush_secs=10)
        self._status = Status.read(directory).truncate(first_step)

    def add_hyperparameters(self, values: Mapping[str, Any], trial_id: str) -> None:
        """Make this run a row of TensorBoard's HParams tab."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        scalars = {
            key: value if isinstance(value, int | float | str) else json.dumps(value)
            for key, value in values.items()
        }
        assert self._events.file_writer
        self._events.file_writer.add_summary(hparams_pb(scalars, trial_id))
        self._flush()

    def add_images(self, step: int, images: Mapping[str, Any]) -> None:
        for name, rgb in images.items():
            self._events.add_image(name, rgb, step, dataformats="HWC")

    def add_scalars(self, step: int, group: str, values: Mapping[str, float]) -> None:
        """Log `values` under `group`, which is `train` or `val`."""
        is_validation = group == "val"
        self._status.step = step
        for name, value in values.items():
            self._events.add_scalar(f"{group}/{name}", value, step)
            curve = self._status.curves.setdefault(f"{group}/{name}", [])
            is_dense = len(curve) > 1 and curve[-1][0] - curve[-2][0] < self._point_interval
            if curve and (curve[-1][0] == step or (is_dense and not is_validation)):
                curve.pop()
            curve.append((step, value))
        if is_validation:
            self._flush()
        if is_validation or time.monotonic() - self._write_time > STATUS_INTERVAL_S:
            self._write_time = time.monotonic()
            self._status.write(self._directory)

    def _flush(self) -> None:
        self._events.flush()
        for file in Path(self._scratch.name).iterdir():
            storage.write_bytes(f"{self._directory}/{file.name}", file.read_bytes())
