"""The wheel, away from the checkout, and what is imported when."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import rsx_ray
from rsx_ray import RsxError
from rsx_ray.tasks.presets import locate
from tests.helpers import ROOT, write_raster

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DATA = (".py", ".typed", ".json", ".safetensors", ".html", ".js", ".css")
# The editable install's finder would otherwise make up for whatever the wheel lacks.
FROM_THE_WHEEL = """
import sys
sys.meta_path[:] = [f for f in sys.meta_path if "editable" not in getattr(f, "__module__", "")]
import rsx_ray
print(rsx_ray.__file__, rsx_ray.extract_roads("a.tif", out="out")["summary"]["length_km"])
print(rsx_ray.inspect("configs/roads.yaml")["inputs"][0]["path"], len(rsx_ray.manual("config")))
"""


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_is_whole_and_maps_a_scene(town, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("rsx_ray", "configs", "docs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    files = {str(p.relative_to(source)) for p in source.glob("rsx_ray/**/*") if p.suffix in DATA}
    for pattern in ("configs/*.yaml", "docs/*.md"):
        files |= {f"rsx_ray/{p.relative_to(source)}" for p in source.glob(pattern)}
    python("-c", "import setuptools.build_meta as b; b.build_wheel('..')", cwd=source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert files <= set(wheel.namelist())
        wheel.extractall(site)

    write_raster(tmp_path / "a.tif", town.rgb[:256, :256])
    printed = python("-c", FROM_THE_WHEEL, cwd=tmp_path, env=os.environ | {"PYTHONPATH": site})
    module, length_km, preset, letters = printed.split()
    assert (module, preset) == (f"{site}/rsx_ray/__init__.py", f"{site}/rsx_ray/configs/roads.yaml")
    true_km = town.streets.clipped((0, 0, 256, 256)).lengths.sum() / 1000
    assert float(length_km) == pytest.approx(true_km, rel=0.3)
    assert int(letters) == len((ROOT / "docs/config.md").read_text())


@pytest.mark.parametrize(
    ("code", "allowed"),
    [
        ("import rsx_ray", set()),
        (
            "from rsx_ray.cli.main import app; app(['--help'], standalone_mode=False)",
            {"typer", "click", "rich", "shellingham", "annotated_doc", "typing_extensions"}
            | {"pygments", "markdown_it", "mdurl", "attr"},
        ),
    ],
)
def test_nothing_heavy_is_imported_at_the_start(code, allowed):
    script = f"import sys; before = set(sys.modules); {code}; print(*set(sys.modules) - before)"
    loaded = {name.partition(".")[0] for name in python("-c", script).splitlines()[-1].split()}
    assert loaded & packages_distributions().keys() <= allowed | {"rsx_ray"}


def test_every_import_is_a_declared_and_pinned_dependency():
    graph = grimp.build_graph("rsx_ray", include_external_packages=True, cache_dir=None)
    imported = {name.partition(".")[0] for name in graph.modules} - sys.stdlib_module_names
    declared = {canonicalize_name(Requirement(text).name) for text in PROJECT["dependencies"]}
    owners = packages_distributions()
    for name in imported - {"rsx_ray"}:
        assert declared & set(map(canonicalize_name, owners[name])), name
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in pins)
    assert declared <= {canonicalize_name(line.partition("==")[0]) for line in pins}


def test_a_preset_is_found_unless_the_user_has_such_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "roads").mkdir()  # as a folder of labels or results may be named
    for name in ("roads", "configs/roads.yaml", "./configs/roads.yaml"):
        assert locate(name) == str(ROOT / "configs/roads.yaml")
    for name in ("roads.yaml", "mine/roads.yaml", "raods"):
        with pytest.raises(RsxError, match=r"not found.*give `roads`"):
            locate(name)
    with pytest.raises(RsxError, match=r"data\.train: is empty"):
        rsx_ray.prepare("roads", out="out")
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/roads.yaml").write_text(rsx_ray.preset("buildings"))
    assert locate("configs/roads.yaml") == str(tmp_path / "configs/roads.yaml")
    assert rsx_ray.presets().keys() == {path.stem for path in ROOT.glob("configs/*.yaml")}
    with pytest.raises(RsxError, match="is not one of"):
        rsx_ray.manual("../README")
