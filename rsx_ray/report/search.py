"""A hyperparameter search as a table, and as the self-contained page `search.html`."""

import io
import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from html import escape
from importlib import resources
from string import Template
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PAGE = "search.html"
MARKER = b'<meta name="rsx-search" content="1">'
BASE_TRIAL = "start_from"
REFRESH_INTERVAL_S = 10
PANELS_PER_ROW = 3
_COLORS = {
    "best": "#d9480f",
    "finished": "#1c64c4",
    "running": "#2b9a66",
    "stopped early": "#9aa3af",
    "base model": "#222831",
}


@dataclass(frozen=True)
class Trial:
    name: str
    outcome: str
    """`base model`, `waiting`, `running`, `finished`, `stopped early`, or `failed:` and a cause."""
    score: float | None = None
    step: int = 0
    percent: int = 0
    parameters: Mapping[str, Any] = field(default_factory=dict)
    directory: str = ""
    curves: Mapping[str, Sequence[tuple[int, float]]] = field(default_factory=dict)

    @property
    def has_model(self) -> bool:
        return self.outcome in ("base model", "finished")

    def format_parameters(self) -> str:
        return " ".join(f"{key}={format_value(value)}" for key, value in self.parameters.items())


@dataclass(frozen=True)
class Search:
    task: str
    metric: str
    keys: Sequence[str]
    log_scale_keys: Collection[str]
    trial_count: int
    trials: Sequence[Trial] = ()
    state: str = "running"
    """`running`, `finished` or `interrupted`."""

    @property
    def columns(self) -> list[str]:
        return ["trial", self.metric, "step", "percent", *self.keys, "outcome", "folder"]

    def get_best_trial(self) -> Trial | None:
        """Return the best trial that has a model. The base model wins a tie."""
        candidates = [trial for trial in self.sort_trials() if trial.has_model]
        return max(candidates, key=_get_score, default=None)

    def sort_trials(self) -> list[Trial]:
        """Return the base model, then the trials from the most advanced and best."""
        return sorted(
            self.trials,
            key=lambda t: (t.name != BASE_TRIAL, not t.has_model, -t.percent, -_get_score(t)),
        )

    def list_rows(self) -> list[dict[str, Any]]:
        """Return the rows of `trials.csv`."""
        return [
            {
                "trial": trial.name,
                self.metric: trial.score,
                "step": trial.step,
                "percent": trial.percent,
                **{key: trial.parameters.get(key) for key in self.keys},
                "outcome": trial.outcome,
                "folder": trial.directory,
            }
            for trial in self.sort_trials()
        ]

    def format_progress(self) -> str:
        ended_count = sum(
            t.outcome not in ("base model", "waiting", "running") for t in self.trials
        )
        return f"{ended_count} of {self.trial_count} trials have ended"


def _get_score(trial: Trial) -> float:
    return -math.inf if trial.score is None else trial.score


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "-" if value is None else value if isinstance(value, str) else json.dumps(value)


def render_page(search: Search) -> bytes:
    """Return `search.html`. It has no scripts, and reloads itself while the search runs."""
    best = search.get_best_trial()
    header = ["trial", search.metric, "step", "outcome", *search.keys]
    rows = [[format_value(row[name]) for name in header] for row in search.list_rows()]
    table = _render_row(header, "th")
    table += "".join(_render_row(row, is_best=bool(best and row[0] == best.name)) for row in rows)
    refresh = f'<meta http-equiv="refresh" content="{REFRESH_INTERVAL_S}">'
    updated = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
    legend = (f'<span><i style="background:{c}"></i>{name}</span>' for name, c in _COLORS.items())
    template = (resources.files(__package__) / PAGE).read_text("utf-8")
    page = Template(template).substitute(
        marker=MARKER.decode(),
        refresh=refresh if search.state == "running" else "",
        task=escape(search.task),
        status=f"{search.state.capitalize()}: {search.format_progress()}. Updated {updated}.",
        best=_render_best(search, best),
        table=table,
        legend="".join(legend),
        curves=_render_svg(_plot_curves(search, best)),
        parameters=_render_svg(_plot_parameters(search, best)),
    )
    return page.encode(errors="replace")


def _render_row(cells: Sequence[str], tag: str = "td", *, is_best: bool = False) -> str:
    attributes = ' class="best"' if is_best else ""
    return f"<tr{attributes}>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _render_best(search: Search, best: Trial | None) -> str:
    if best is None:
        return "<p>No trial has finished yet.</p>"
    text = f"<b>{escape(best.name)}</b>, with {search.metric} <b>{format_value(best.score)}</b>."
    base = next((trial for trial in search.trials if trial.name == BASE_TRIAL), None)
    if best is base:
        text += " No finished trial scores higher than the base model."
    elif base:
        text += f" The base model scores {format_value(base.score)}."
    return f"<p>{text}</p><p><code>{escape(best.format_parameters())}</code></p>"


def _create_panels(count: int, column_count: int, height: float) -> tuple[Figure, list[Axes]]:
    from matplotlib.figure import Figure

    row_count = math.ceil(count / column_count)
    figure = Figure((11, height * row_count), layout="constrained")
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#e8ebef")
        panel.set_axisbelow(True)
    return figure, panels


def _get_style(trial: Trial, best: Trial | None) -> dict[str, Any]:
    color = _COLORS.get("best" if trial is best else trial.outcome, _COLORS["stopped early"])
    return {"color": color, "zorder": 3 if trial is best else 2}


def _draw_base_score(panel: Axes, search: Search) -> None:
    for trial in search.trials:
        if trial.name == BASE_TRIAL and trial.score is not None:
            panel.axhline(trial.score, color=_COLORS["base model"], linestyle="--", linewidth=1)


def _plot_curves(search: Search, best: Trial | None) -> Figure:
    figure, panels = _create_panels(2, 2, 3.4)
    tags = f"val/{search.metric}", "train/loss"
    for panel, tag, marker in zip(panels, tags, "o.", strict=True):
        panel.set(xlabel="step", ylabel=tag)
        for trial in search.trials:
            if curve := trial.curves.get(tag):
                steps, values = zip(*curve, strict=True)
                panel.plot(steps, values, marker=marker, markersize=3, **_get_style(trial, best))
    _draw_base_score(panels[0], search)
    return figure


def _plot_parameters(search: Search, best: Trial | None) -> Figure:
    figure, panels = _create_panels(len(search.keys), PANELS_PER_ROW, 2.8)
    trials = [trial for trial in search.trials if trial.parameters and trial.score is not None]
    for index, (panel, key) in enumerate(zip(panels, search.keys, strict=True)):
        values = [trial.parameters[key] for trial in trials]
        if not all(type(value) in (int, float) for value in values):
            labels = sorted(set(map(format_value, values)))
            values = [labels.index(format_value(value)) for value in values]
            panel.set_xticks(range(len(labels)), labels, parse_math=False, rotation=15, ha="right")
        elif key in search.log_scale_keys and values:
            panel.set_xscale("log")
            panel.xaxis.set_major_formatter("{x:g}")
            panel.tick_params(which="minor", labelsize=7, labelrotation=30)
        for trial, value in zip(trials, values, strict=True):
            panel.plot(value, _get_score(trial), "o", **_get_style(trial, best))
        panel.set_xlabel(key, parse_math=False)
        panel.set_ylabel("" if index % PANELS_PER_ROW else search.metric)
        _draw_base_score(panel, search)
    return figure


def _render_svg(figure: Figure) -> str:
    import matplotlib

    output = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(
            output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return "<svg" + output.getvalue().partition("<svg")[2]
