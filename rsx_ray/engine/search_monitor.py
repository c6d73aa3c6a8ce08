"""Publish a search while it runs: a table on stderr, `trials.csv` and `search.html`."""

import csv
import io
import logging
import math
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rsx_ray.engine.cluster import own_error
from rsx_ray.engine.logs import STATUS_INTERVAL_S, Status
from rsx_ray.engine.ray_compat import get_dashboard_url
from rsx_ray.errors import RsxError, redact
from rsx_ray.geo import storage
from rsx_ray.report.search import PAGE, Search, Trial, format_value, render_page
from rsx_ray.tasks.spaces import Space, value_of
from rsx_ray.tasks.waste.tables import escape_formula

log = logging.getLogger(__name__)

TABLE = "trials.csv"
MIN_PUBLISH_INTERVAL_S = 10  # after a new score or outcome
MAX_PUBLISH_INTERVAL_S = 30  # when only steps have advanced
LOG_WIDTH = 1000


class SearchMonitor:
    """`search` begins with the base model's row, if there is one."""

    def __init__(
        self, search: Search, space: Space, output_directory: str, trials_directory: str
    ) -> None:
        self.search = search
        self._base_trials = list(search.trials)
        self._space = space
        self._output_directory = output_directory
        self._trials_directory = trials_directory
        self._ended_trials: dict[str, Trial] = {}
        self._published: Search | None = None
        self._publish_time = -math.inf
        self._poll_time = -math.inf
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Log how to open each dashboard, and publish the search's final state on exit."""
        self._publish()
        log.info("Search page: rsx view %s", shlex.quote(self._output_directory))
        log.info("TensorBoard: tensorboard --logdir %s", shlex.quote(self._trials_directory))
        if address := get_dashboard_url():
            log.info("Ray dashboard: http://%s", address.removeprefix("http://"))
        if self._console.is_terminal:
            self._live.start()
        state = "interrupted"
        try:
            yield
            state = "finished"
        finally:
            self._live.stop()
            self.search = replace(self.search, state=state)
            self._publish()

    def update(self, tune_trials: Sequence[Any], *, force: bool = False) -> None:
        """Read the progress of `tune_trials`, at most every `STATUS_INTERVAL_S` unless `force`."""
        if not force and time.monotonic() - self._poll_time < STATUS_INTERVAL_S:
            return
        self._poll_time = time.monotonic()
        with suppress(*() if force else (RsxError,)):  # the trials report unreachable storage
            trials = [*self._base_trials, *map(self._read_trial, tune_trials)]
            self.search = replace(self.search, trials=trials)
            if self._live.is_started:
                self._live.update(_build_table(self.search), refresh=True)
            has_results = _list_results(self.search) != _list_results(self._published)
            interval_s = MIN_PUBLISH_INTERVAL_S if has_results else MAX_PUBLISH_INTERVAL_S
            is_due = time.monotonic() - self._publish_time > interval_s
            if is_due and self.search != self._published and not force:
                self._publish()

    def _read_trial(self, tune_trial: Any) -> Trial:
        name = tune_trial.trial_id
        if name in self._ended_trials:
            return self._ended_trials[name]
        directory = f"{self._trials_directory}/{name}"
        runs = storage.names_in(f"{directory}/logs")
        status = Status.read(f"{directory}/logs/{runs[0]}") if runs else Status()
        result = tune_trial.last_result
        percent = result.get("percent", 0)
        outcome = "running" if status.step else "waiting"
        step = status.step
        if tune_trial.status == "TERMINATED":
            step = result.get("step", step)
            outcome = "finished" if percent == 100 else "stopped early"
        elif tune_trial.status == "ERROR":
            error = tune_trial.get_error()
            outcome = f"failed: {own_error(error) or redact(str(error).strip().splitlines()[-1])}"
        parameters = {
            key: value_of(self._space[key], value) for key, value in tune_trial.config.items()
        }
        score = result.get(self.search.metric)
        trial = Trial(name, outcome, score, step, percent, parameters, directory, status.curves)
        if tune_trial.is_finished():
            self._ended_trials[name] = trial
        return trial

    def _publish(self) -> None:
        storage.write_bytes(f"{self._output_directory}/{TABLE}", _format_csv(self.search))
        storage.write_bytes(f"{self._output_directory}/{PAGE}", render_page(self.search))
        if self._published and not self._live.is_started:
            console = Console(width=LOG_WIDTH, color_system=None)
            with console.capture() as capture:
                console.print(_build_table(self.search))
            log.info("%s", "\n".join(map(str.rstrip, capture.get().splitlines())))
        self._published = self.search
        self._publish_time = time.monotonic()


def _list_results(search: Search | None) -> list[tuple[str, int]]:
    return [(trial.outcome, trial.percent) for trial in search.trials] if search else []


def _format_csv(search: Search) -> bytes:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(search.columns)
    for row in search.list_rows():
        cells = row.values()
        writer.writerow(escape_formula(cell) if isinstance(cell, str) else cell for cell in cells)
    return output.getvalue().encode(errors="surrogateescape")


def _build_table(search: Search) -> Table:
    """The parameters share one column, which wraps to the terminal's width."""
    columns = "trial", search.metric, "step", "outcome", "parameters"
    title = search.format_progress()
    table = Table(*columns, box=None, title=title, title_justify="left", pad_edge=False)
    for trial in search.sort_trials():
        score = format_value(trial.score)
        cells = trial.name, score, str(trial.step), trial.outcome, trial.format_parameters()
        table.add_row(*(Text(cell, overflow="fold") for cell in cells))
    return table
