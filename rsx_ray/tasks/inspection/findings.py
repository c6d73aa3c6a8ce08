"""What is found out about one input, and what the user has said about inputs."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rsx_ray.errors import RsxError
from rsx_ray.geo.scene import Scene
from rsx_ray.traces.reading.options import Reading
from rsx_ray.traces.store import Traces

REFUSED, WARNING, NOTE = LEVELS = "refused", "warning", "note"
MAX_CAUSES = 10


@dataclass(frozen=True)
class Options:
    scratch: str
    """A folder that lasts as long as the inspection."""
    reading: Reading = field(default_factory=Reading)
    bands: Sequence[int] | None = None
    pixel_size_m: float | None = None
    resolutions_m: Mapping[str, float] = field(default_factory=dict)
    """By task, the pixel size that imagery will be read at. Default: the starter models'."""
    has_task: bool = False
    """Whether a model or a config says what the inputs are for."""
    imagery: Sequence[Scene] = ()
    """Masks and pickled graphs take their place from these."""

    @property
    def crs(self) -> str | None:
        return self.reading.crs


@dataclass
class Finding:
    path: str
    kind: str
    facts: dict[str, Any] = field(default_factory=dict)
    problems: list[tuple[str, str]] = field(default_factory=list)
    ground: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    """Where it lies, as geometries in WGS 84."""
    sampled: bool = False
    """Whether it may also lie elsewhere."""
    scenes: list[Scene] = field(default_factory=list)
    traces: Traces | None = None

    def add(self, level: str, message: str) -> None:
        problem = level, message.removeprefix(f"{self.path}: ")
        if problem not in self.problems:
            self.problems.append(problem)

    @contextmanager
    def trying(self, level: str = REFUSED) -> Iterator[None]:
        """Keep what readers log as warnings. An error ends the block, and is kept at `level`."""
        log, collector = logging.getLogger("rsx_ray"), logging.Handler(logging.WARNING)
        collector.emit = lambda record: self.add(WARNING, record.getMessage())  # type: ignore[method-assign]
        before = log.handlers, log.propagate
        log.handlers, log.propagate = [collector], False
        try:
            yield
        except RsxError as error:
            self.add(level, str(error))
        finally:
            log.handlers, log.propagate = before

    def readable(self, outcomes: Sequence[Any]) -> list[Any]:
        """The outcomes of a folder's files without the errors, which are kept by their cause."""
        by_cause = defaultdict(list)
        for error in (str(each) for each in outcomes if isinstance(each, RsxError)):
            by_cause[error.partition(": ")[2]].append(error)
        for first, *alike in list(by_cause.values())[:MAX_CAUSES]:
            self.add(REFUSED, first + f" The same goes for {len(alike):,} more." * bool(alike))
        if more := sum(map(len, list(by_cause.values())[MAX_CAUSES:])):
            self.add(REFUSED, f"So are {more:,} more of its files.")
        return [each for each in outcomes if not isinstance(each, RsxError)]

    def as_dict(self) -> dict[str, Any]:
        problems = sorted(self.problems, key=lambda problem: LEVELS.index(problem[0]))
        return {
            "path": self.path,
            "kind": self.kind,
            "facts": {key: value for key, value in self.facts.items() if value is not None},
            "problems": [{"level": level, "message": message} for level, message in problems],
        }


def outcome(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The result, or the error that a user would see."""
    try:
        return function(*arguments, **options)
    except RsxError as error:
        return error


def some(items: Sequence[Any], most: int) -> list[Any]:
    """The same few every time, in their order."""
    return [items[at] for at in sorted(np.random.default_rng(0).permutation(len(items))[:most])]


def degrees(box: np.ndarray) -> list[float]:
    return np.round(box, 5).tolist()
