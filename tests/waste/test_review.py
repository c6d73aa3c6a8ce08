import json
import shutil
import signal
import subprocess
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from rsx_ray import RsxError
from rsx_ray.api.chips import cut_chips
from rsx_ray.report.server import serving
from rsx_ray.tasks.waste.chips.review import Review
from rsx_ray.tasks.waste.tables import write_table
from tests.helpers import RSX
from tests.waste.survey import decisions_of, make_survey, rows_of

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    survey = make_survey(folder, names=(MARKUP, "waste"))
    cut_chips(survey.image, out=folder / "set", classes=survey.classes, size_px=64, background=1)
    return folder / "set"


@pytest.fixture
def folder(made, tmp_path):
    return shutil.copytree(made, tmp_path / "set")


def ask(url, path, body=None, **headers):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET" if body is None else "POST", path, body, headers)
    with connection.getresponse() as response:
        return response.status


def test_reviewing_in_a_browser(folder):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with serving(Review(str(folder)).route) as url, sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: asked.append(request.url))

        def press(keys, position, decisions):
            for key in keys.split():
                page.keyboard.press(key)
            expect(page.locator("#position")).to_have_text(f"Site {position} of 4")
            expect(page.locator("#saved")).to_have_text("All saved")
            assert list(decisions_of(folder).values()) == decisions.split(",")

        page.goto(url, wait_until="networkidle")
        expect(page.locator("#legend li")).to_have_text([MARKUP, "waste"])
        widths = page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)")
        assert widths == [768, 64, 64, 64]
        press("k r r", 4, "keep,reject,reject,")
        press("u", 3, "keep,reject,,")
        press("ArrowLeft ArrowLeft R", 2, "reject,reject,,")
        page.reload()
        press("", 3, "reject,reject,,")

        manifest = (folder / "manifest.csv").rename(folder / "away.csv")
        page.keyboard.press("k")
        expect(page.locator("#problem")).to_contain_text("Not saved")
        manifest.rename(folder / "manifest.csv")
        press("", 4, "reject,reject,keep,")

        page.click("#keep")
        expect(page.locator("#done")).to_be_visible()
        expect(page.locator("#counts")).to_have_text("2 kept · 2 rejected · 0 undecided")
        press("c", 4, "reject,reject,keep,")
    assert all(address.startswith((url, "data:")) for address in asked)


def test_only_the_page_decides_and_only_the_sets_pictures_are_served(folder):
    before, row = rows_of(folder), rows_of(folder)[0]
    keep = json.dumps({row["site"]: "keep"})
    with serving(Review(str(folder)).route) as url:
        assert ask(url, "/decisions", keep, Origin="http://elsewhere.example") == 403
        assert ask(url, "/decisions", keep, Host="elsewhere.example") == 403
        for body in ("[]", "{", '{"s0": "keep"}', json.dumps({row["site"]: ["keep"]})):
            assert ask(url, "/decisions", body) == 400
        for path in ("/manifest.csv", "/chips/../set.json", f"/chips/{'0' * 20}.tif"):
            assert ask(url, path) == 404
        assert ask(url, "/" + row["file"]) == ask(url, "/" + row["view"]) == 200
    assert rows_of(folder) == before


def test_edits_made_elsewhere_during_a_review_are_kept(folder):
    review, rows = Review(str(folder)), rows_of(folder)
    rows[3] |= {"decision": "reject", "note": "a car park"}
    write_table(str(folder / "manifest.csv"), rows)
    review.route("POST", "/decisions", json.dumps({rows[0]["site"]: "keep"}).encode())
    assert [row["decision"] for row in rows_of(folder)[:5]] == ["keep"] * 3 + ["reject", ""]
    assert rows_of(folder)[3]["note"] == "a car park"


def test_the_command_serves_until_interrupted_and_then_counts(folder):
    command = [RSX, "waste", "review", folder, "--no-browser"]
    site = next(iter(decisions_of(folder)))

    def interruptible():  # a shell's background jobs ignore SIGINT
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=interruptible
    ) as p:
        try:
            assert ask(p.stdout.readline().strip(), "/decisions", f'{{"{site}": "keep"}}') == 200
        finally:
            p.send_signal(signal.SIGINT)
        assert p.stdout.read().split() == ["kept", "1", "rejected", "0", "undecided", "3"]
    assert p.returncode == 0
    features = json.loads((folder / "candidates.geojson").read_text())["features"]
    assert [feature["properties"]["decision"] for feature in features] == ["keep", "", "", ""]


def test_a_folder_that_is_no_set_is_refused(tmp_path):
    with pytest.raises(RsxError, match="Give the --out folder of `rsx waste chips`"):
        Review(str(tmp_path))
