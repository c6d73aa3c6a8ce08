import shutil

import cv2
import numpy as np
import pytest
from pyproj import Transformer

from tests.helpers import CRS


@pytest.fixture(scope="package")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser):
    """Opens a file or URL. The test fails on any error in a page, or request that leaves it."""
    context, problems = browser.new_context(viewport={"width": 900, "height": 600}), []

    def opened(place):
        url = place if isinstance(place, str) else place.as_uri()
        page, asked = context.new_page(), []
        near = ("data:", url.rpartition("/")[0])
        page.on("request", lambda r: (asked if r.url.startswith(near) else problems).append(r.url))
        page.on("pageerror", problems.append)
        page.on("console", lambda m: "ERR_FILE" in m.text or problems.append(m.text))
        page.goto(url)
        return Shown(page, asked)

    yield opened
    context.close()
    assert not problems


class Shown:
    def __init__(self, page, asked):
        self.page, self.asked = page, asked
        self.settle()

    def settle(self):
        self.page.wait_for_selector("#map[aria-busy=false]")

    def text(self, selector="aside"):
        return self.page.locator(selector).last.text_content()

    def go(self, x, y, zoom=18, crs=CRS):
        lon, lat = Transformer.from_crs(crs, 4326, always_xy=True).transform(x, y)
        self.page.evaluate(f"void map.setView([{lat}, {lon}], {zoom}, {{animate: false}})")
        self.settle()
        return self

    def colour(self, around_px=0):
        """The most red, green and blue in the middle of the screen."""
        box, side = self.page.locator("#map").bounding_box(), 2 * around_px + 1
        x, y = box["x"] + box["width"] // 2 - around_px, box["height"] // 2 - around_px
        shot = self.page.screenshot(clip={"x": x, "y": y, "width": side, "height": side})
        pixels = cv2.imdecode(np.frombuffer(shot, np.uint8), cv2.IMREAD_COLOR)
        return pixels.max(axis=(0, 1))[::-1].tolist()

    def click(self):
        """What the popup says of the feature in the middle."""
        self.page.click("#map")
        return self.text(".leaflet-popup-content")
