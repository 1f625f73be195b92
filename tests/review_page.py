"""The review page in a real Chromium, used as a reviewer uses it."""

import shutil
import time

import cv2
import numpy as np
import pandas as pd
import pytest
from stored_trips import gpuface

QUIET = [
    *("--disable-gpu", "--disable-quic", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-first-run"),
]
LOCAL = ("file:", "data:", "blob:", "http://127.0.0.1:")
PICTURE_READY = "player.video.readyState >= 2 && !player.video.seeking"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def tab(browser):
    return Tab(browser)


@pytest.fixture
def page(tab):
    """Fails the test on a script error, an alert, or a request that leaves this machine."""
    yield tab
    faults, tab.faults[:] = list(tab.faults), []
    tab.evaluate("localStorage.clear(), sessionStorage.clear(), logbook.load()")
    assert faults == []


def wait_until(holds, what):
    """Not Playwright's wait_for_function, whose eval the page's content security policy forbids."""
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)


def level_in(png):
    """The gray level of a picture of the video, left of its middle and above any face."""
    picture = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)
    return int(picture[picture.shape[0] // 8, picture.shape[1] // 3, 1])


def events_in(folder, name):
    """The rows of events.csv, in the form of `Tab.standing`."""
    table = pd.read_csv(folder / f"{name}.events.csv", keep_default_na=False)
    return sorted(table[["kind", "start_frame", "end_frame", "direction", "zone", "corrected"]].to_numpy().tolist())


def merge(folder, *files):
    return gpuface("events", folder, *(word for file in files for word in ("--corrections", file)))


class Tab:
    """A Playwright page, with the reviewer's usual steps."""

    def __init__(self, browser):
        self.page = browser.new_context(viewport={"width": 1366, "height": 768}).new_page()
        self.faults = []
        self.page.on("pageerror", self.faults.append)
        self.page.on("dialog", self._answer)
        self.leave_warnings = 0
        self.page.on("request", lambda request: request.url.startswith(LOCAL) or self.faults.append(request))

    def _answer(self, dialog):
        if dialog.type == "beforeunload":
            self.leave_warnings += 1
        else:
            self.faults.append(dialog)
        dialog.accept()

    def __getattr__(self, name):
        return getattr(self.page, name)

    def wait(self, script):
        wait_until(lambda: self.evaluate(f"Boolean({script})"), script)

    def settle(self):
        self.wait("overview && (!view.clip || view.data)")

    def open(self, place, clip=None, reviewer="A"):
        """`place` is a result folder, or the page's address."""
        self.goto(place if isinstance(place, str) else (place / "review/index.html").as_uri())
        self.settle()
        if reviewer:
            self.evaluate("name => (logbook.signIn(name), render())", reviewer)
        if clip:
            self.get_by_role("link", name=clip, exact=True).dispatch_event("click")
            self.wait("view.data")

    def reload(self):
        self.page.reload()
        self.settle()

    def press(self, keys):
        for key in keys.split():
            self.keyboard.press(key)
            self.settle()

    def click(self, selector, **options):
        """With the mouse, where the control is now: it must be on the screen without scrolling."""
        box = self.locator(selector).bounding_box()
        assert box["y"] + box["height"] <= self.viewport_size["height"]
        self.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, **options)
        self.settle()

    def do(self, *commands):
        for command in commands:
            self.click(f'[data-command="{command}"]')

    def point(self, time_s, row="signals"):
        box = self.locator("#detail").bounding_box()
        place = "row === 'signals' ? 9 : timelines.families.indexOf(family(row)) + 0.5"
        x, y = self.evaluate(
            f"([t, row]) => [timelines.detail.x(t), timelines.rowHeight * ({place})]", [1000 * time_s, row]
        )
        return box["x"] + x, box["y"] + y

    def click_at(self, time_s, row="signals"):
        self.mouse.click(*self.point(time_s, row))

    def drag(self, from_s, to_s, row):
        self.mouse.move(*self.point(from_s, row))
        self.mouse.down()
        self.mouse.move(*self.point(to_s, row), steps=2)
        self.mouse.up()

    def frame(self):
        return int(self.inner_text("#clock").split()[-1])

    def shows(self, level):
        """Waits for a picture of this gray level, as a busy machine paints some time after a seek."""
        self.wait(PICTURE_READY)
        box = self.locator("#video").bounding_box()
        wait_until(lambda: abs(level_in(self.screenshot(clip=box)) - level) <= 4, f"a picture of level {level}")
        return True

    def entries(self, selector="li"):
        return [" ".join(text.split()) for text in self.locator(f"#entries {selector}").all_inner_texts()]

    def statuses(self):
        return self.entries("em")

    def standing(self):
        """The events that the page lists and does not strike out."""
        frames = "view.clock.frames(e)"
        fields = f"[e.kind, {frames}.first, {frames}.last, e.direction, e.zone, Boolean(e.verdict)]"
        return sorted(self.evaluate(f"view.events().filter((e) => !e.gone).map((e) => {fields})"))

    def answer(self, text):
        self.fill("#answer", text)
        self.click("#ask button[value=ok]")
        self.wait("!$('ask').open && document.activeElement === document.body")

    def save(self, folder):
        with self.expect_download() as download:
            self.keyboard.press("s")
        download.value.save_as(path := folder / download.value.suggested_filename)
        return path
