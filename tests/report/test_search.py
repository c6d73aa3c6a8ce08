"""`search.html`, and the status files that it is made from."""

import urllib.request

import pytest

from rsx_ray import RsxError, serve_report, write_report
from rsx_ray.engine.logs import Status, TrainingLog
from rsx_ray.report.search import BASE_TRIAL, Search, Trial, render_page

MARKUP = "<img src=x>$a^$</td>"
TRIALS = [
    Trial("stopped", "stopped early", 0.9, 25, 25, {"rate": 1e-3, "encoder": MARKUP}),
    Trial("second", "finished", 0.6, 100, 100, {"rate": 1e-4, "encoder": ["a", 1]}),
    Trial(
        "first",
        "finished",
        0.7,
        100,
        100,
        {"rate": 1e-2, "encoder": None},
        curves={"val/apls": [(50, 0.4), (100, 0.7)]},
    ),
    Trial("diverged", f"failed: {MARKUP}", None, 10, 0, {"rate": 1.0, "encoder": None}),
]


def create_search(base_score, state="running"):
    base = Trial(BASE_TRIAL, "base model", base_score)
    return Search("roads", "apls", ["rate", "encoder"], {"rate"}, 8, [*TRIALS, base], state)


@pytest.mark.parametrize(
    ("base_score", "expected"), [(0.5, "first"), (0.7, BASE_TRIAL), (0.8, BASE_TRIAL)]
)
def test_best_trial_has_a_model_and_beats_the_base_model(base_score, expected):
    search = create_search(base_score)
    assert search.get_best_trial().name == expected
    names = [row["trial"] for row in search.list_rows()]
    assert names == [BASE_TRIAL, "first", "second", "stopped", "diverged"]


def test_page_keeps_text_as_text_and_reloads_only_while_running():
    page = render_page(create_search(0.5)).decode()
    assert "<img" not in page
    assert page.count("&lt;img src=x&gt;$a^$&lt;/td&gt;") == 3  # two cells and an axis label
    assert page.count("<svg") == 2
    assert "4 of 8 trials have ended" in page
    assert 'http-equiv="refresh"' in page
    assert b'http-equiv="refresh"' not in render_page(create_search(0.5, "finished"))


def test_view_serves_the_current_page_from_s3(bucket, tmp_path):
    path = f"{bucket.url}/run/search.html"
    bucket.fs.pipe(path, render_page(Search("roads", "apls", ["rate"], {"rate"}, 8)))
    with serve_report(f"{bucket.url}/run") as url:
        assert b"No trial has finished yet" in urllib.request.urlopen(url).read()
        bucket.fs.pipe(path, page := render_page(create_search(0.5)))
        assert urllib.request.urlopen(url).read() == page
    write_report(path, out=tmp_path / "copy.html")
    assert (tmp_path / "copy.html").read_bytes() == page
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(RsxError, match="would be replaced"):
        write_report(path, out=tmp_path / "mine.html")


def test_status_is_bounded_and_forgets_steps_after_the_checkpoint(tmp_path):
    log = TrainingLog(str(tmp_path), 0, 20_000)
    for step in range(10, 20_001, 10):
        log.add_scalars(step, "train", {"loss": 1 / step})
        if step % 5000 == 0:
            log.add_scalars(step, "val", {"apls": step / 1e5})
    status = Status.read(str(tmp_path))
    assert 150 < len(status.curves["train/loss"]) <= 202
    assert status.curves["train/loss"][-1] == [20_000, 1 / 20_000]
    resumed = status.truncate(10_000)
    assert resumed.step == 10_000
    assert resumed.get_validations() == {5000: {"apls": 0.05}, 10_000: {"apls": 0.1}}
