"""The manual's commands, links, files and config reference."""

import re
import shlex

import pytest
import typer.main

from rsx_ray.cli.main import app
from rsx_ray.demo.town import make_town
from rsx_ray.tasks.base import task_names
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.presets import locate
from rsx_ray.tasks.reference import page
from rsx_ray.traces.simulate import Fleet
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands_in(path):
    text = path.read_text().replace("\\\n", " ")
    lines = re.findall(r"^(?:    )?rsx (.*?)(?: > \S+)?(?: +#.*)?$", text, re.M)
    return [shlex.split(line) for line in lines if "${" not in line]


@pytest.mark.parametrize(
    "words", [words for path in PAGES for words in commands_in(path)], ids=" ".join
)
def test_a_documented_command_has_real_options_and_keys(words):
    command, rest = typer.main.get_command(app), list(words)
    while hasattr(command, "commands"):
        command = command.commands[rest.pop(0)]
    given = command.make_context("rsx", rest).params
    if "config" in given:
        changes = [
            each for each in given["overrides"] or () if "run/" not in each and "/model" not in each
        ]
        assert load_config(locate(given["config"]), changes).task in task_names()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_papers_parts_are_in_the_files_named():
    named = re.findall(r"`(\w+/[\w/.]+)`", (ROOT / "docs/papers.md").read_text())
    assert len(named) > 20
    assert [name for name in named if not (ROOT / "rsx_ray" / name).exists()] == []


@pytest.mark.parametrize("task", task_names())
def test_the_config_reference_is_current(task):
    assert (ROOT / f"docs/config-{task}.md").read_text() == page(task), "run `make docs`"


def test_the_readmes_commands_run_in_order(tmp_path, monkeypatch, capsys):
    """All but `train`, which tests/integration runs."""
    town = make_town(seed=7, size_m=512)
    town.save(tmp_path / "scenes/a.tif", tmp_path / "roads.gpkg")
    (tmp_path / "gps").mkdir()
    town.traces(Fleet(passes=25), seed=1).to_csv(tmp_path / "gps/a.csv", index=False)
    monkeypatch.chdir(tmp_path)
    for words in commands_in(ROOT / "README.md"):
        if words[0] != "train":
            assert not app(words, standalone_mode=False), words
    assert float(re.search(r"topo_f1 +(\S+)", capsys.readouterr().out)[1]) > 0.7
    assert "Leaflet" in (tmp_path / "city.html").read_text()
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    exec(program, names := {})
    assert names["roads"].graph.number_of_edges() == 2 * len(names["roads"].features)
