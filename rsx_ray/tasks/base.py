"""The contract between a task and the engine."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from rsx_ray.errors import RsxError

if TYPE_CHECKING:
    import torch

    from rsx_ray.nets.bundle import Bundle
    from rsx_ray.traces.reading.options import Reading
    from rsx_ray.traces.store import Traces

Batch = dict[str, np.ndarray]
Row = Mapping[str, Any]
OpenTraces = Callable[[Sequence[str], "Reading"], "Traces"]
"""Opens stores or raw files, for as long as the job runs."""


@dataclass(frozen=True)
class Job:
    """Independent units of work, each of which becomes one file."""

    label: str
    units: Mapping[str, Any]
    """By key. A key changes whenever anything that affects the unit's result does."""
    start: Callable[..., Callable[[Any], bytes]]
    """Called once in each worker, to make the function from a unit to its file's contents.

    If `uses_network`, it takes a `torch.device`, and the function has a `precision` attribute.
    """
    megapixels: float
    unit_bytes: float = 2**29
    """The most memory that a worker needs for one unit."""
    uses_network: bool = False
    km2: Mapping[str, float] = field(default_factory=dict)
    """By key, the ground that each unit maps, if the job maps any."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What a job that cuts shards has learnt of the data, for the model's card."""


@dataclass(frozen=True)
class MergeResult:
    """A merge's entries in `run.json`."""

    summary: dict[str, Any]
    dropped: Mapping[str, float] = field(default_factory=dict)
    """What each filter removed."""
    notices: list[str] = field(default_factory=list)
    """About results that are implausible."""


@dataclass(frozen=True)
class Extraction:
    """A job over tiles, and how its parts become a map."""

    job: Job
    merge: Callable[[Sequence[str], Path], MergeResult]
    """From the parts' paths, in the job's order, writes outputs to a directory."""
    inputs: Sequence[str]
    settings: dict[str, Any]
    published_inputs: Sequence[str] | None = None
    """What `run.json` and the report list instead of `inputs`, if those paths are personal data."""


class Sampler(Protocol):
    """Turns rows of shards into arrays for the learner."""

    @property
    def samples_per_row(self) -> int: ...

    def training(self, row: Row, rng: np.random.Generator) -> Batch: ...

    def validation(self, row: Row) -> Batch: ...


class Learner(Protocol):
    """A task's networks, optimisers and step. The engine owns the loop around them.

    One that also has `pictures()`, giving RGB arrays by name, has them logged at each checkpoint.
    """

    precision: str

    def step(self, batch: Batch) -> Mapping[str, "torch.Tensor"]: ...

    def validate(self, batch: Batch) -> tuple[dict[str, Any], Batch]:
        """For one tile: numbers or lists that add up over tiles, and the networks' output."""

    def scores(self, counts: Mapping[str, Any]) -> dict[str, float]: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class Task(Protocol):
    """What `rsx_ray.tasks.<name>.task` provides. `config` is an instance of its `Config`."""

    Config: type[Any]
    METRIC: str
    """The one of `scores` that a search raises."""
    SPACES: dict[str, dict[str, Any]]
    """Search spaces by name. That of `decoder`, if there is one, needs no training."""

    def cutting(self, config: Any, open_traces: "OpenTraces") -> Job:
        """The job that writes shards (see `shards.encode`)."""

    def settled(self, config: Any, filled: Collection[str]) -> Any:
        """The config with the defaults that depend on which of the shards' columns are filled."""

    def layout(self, config: Any) -> dict[str, Any]:
        """The settings that shards must have been cut with to serve this config."""

    def check(self, config: Any) -> None:
        """Raise for a model that cannot be built, before any long work starts."""

    def sampler(self, config: Any) -> Sampler: ...

    def learner(
        self,
        config: Any,
        device: "torch.device",
        wrap: Callable[[Any], Any],
        start: "Bundle | None" = None,
    ) -> Learner:
        """`wrap` makes a network data-parallel. `start` has the weights to begin with."""

    def count(self, config: Any, row: Row, maps: Batch) -> dict[str, float]:
        """Decode what `Learner.validate` made of a tile, and count against its labels."""

    def scores(self, counts: Mapping[str, float]) -> dict[str, float]: ...

    def bundle(self, config: Any, learner: Any, facts: dict[str, Any]) -> "Bundle":
        """The trained model. `facts` are the engine's entries for its card."""


def task_names() -> list[str]:
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/task.py"))


def get_task(name: str) -> Task:
    if name not in (known := task_names()):
        raise RsxError(f"task: must be one of {', '.join(known)}, not {name!r}.")
    return import_module(f"rsx_ray.tasks.{name}.task")
