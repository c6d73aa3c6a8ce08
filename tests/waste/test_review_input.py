"""The review page takes no decision on an unseen site, and overwrites none of another tab."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from rsx_ray.api.chips import cut_chips
from rsx_ray.report.server import serving
from rsx_ray.tasks.waste.chips.review import Review
from tests.waste.survey import decisions_of, make_survey


@pytest.fixture(scope="module")
def sample_set(tmp_path_factory):
    directory = tmp_path_factory.mktemp("review")
    survey = make_survey(directory)
    cut_chips(survey.image, out=directory / "set", classes=survey.classes, size_px=64, background=0)
    return directory / "set"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def directory(sample_set, tmp_path):
    return shutil.copytree(sample_set, tmp_path / "set")


@pytest.fixture
def url(directory):
    with serving(Review(str(directory)).route) as address:
        yield address


def assert_state(page, directory, position, decisions):
    expect(page.locator("#position")).to_have_text(f"Site {position} of 4")
    expect(page.locator("#saved")).to_have_text("All saved")
    assert list(decisions_of(directory).values()) == decisions.split(",")


def test_held_enter_and_double_click_decide_once(browser, url, directory):
    page = browser.new_page()
    page.goto(url, wait_until="networkidle")
    page.focus("#keep")
    for _ in range(6):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    assert_state(page, directory, 2, "keep,,,")
    page.dblclick("#reject")
    assert_state(page, directory, 3, "keep,reject,,")


def test_no_decision_before_the_images_load(browser, url, directory):
    page = browser.new_page()
    pending_requests = []
    page.route("**/views/*", lambda route: pending_requests.append(route))
    page.goto(url, wait_until="domcontentloaded")
    expect(page.locator("#counts")).to_contain_text("4 undecided")
    page.keyboard.press("k")
    for route in pending_requests:
        route.continue_()
    assert_state(page, directory, 1, ",,,")


def test_stale_tab_overwrites_no_decision(browser, url, directory):
    first_tab = browser.new_page()
    second_tab = browser.new_page()
    for page in (first_tab, second_tab):
        page.goto(url, wait_until="networkidle")
    first_tab.keyboard.type("kk")
    assert_state(first_tab, directory, 3, "keep,keep,,")
    second_tab.keyboard.press("r")
    expect(second_tab.locator("#conflict")).to_contain_text("Site 1")
    assert_state(second_tab, directory, 2, "keep,keep,,")
    second_tab.keyboard.type("urr")
    assert_state(second_tab, directory, 4, "keep,keep,reject,")
    for key in ("ArrowLeft", "ArrowLeft", "r"):
        second_tab.keyboard.press(key)
    assert_state(second_tab, directory, 3, "keep,reject,reject,")
    first_tab.keyboard.press("u")
    assert_state(first_tab, directory, 2, "keep,reject,reject,")
