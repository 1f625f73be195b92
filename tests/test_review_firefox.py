"""Opening, seeking and saving in an installed Firefox, which Playwright cannot drive."""

import shutil
import socket

import pytest
from review_page import events_in, level_in, merge, wait_until
from stored_trips import MARKUP, gpuface, level_of, store
from trips import Trip

# On top of Marionette's own, which turn off updates, telemetry and safe browsing.
QUIET = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}


@pytest.fixture
def firefox(tmp_path):
    marionette = pytest.importorskip("marionette_driver.marionette")
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if not path:
        pytest.skip("needs Firefox on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    prefs = QUIET | {"browser.download.dir": str(tmp_path)}
    driver = marionette.Marionette(
        "127.0.0.1", port, bin=path, headless=True, prefs=prefs, gecko_log=str(tmp_path / "firefox.log")
    )
    try:
        driver.start_session()
        driver.timeout.implicit = 60
        driver.set_window_rect(width=1366, height=768)
        yield driver
    finally:
        driver.instance.close(clean=True)
        driver.instance = None  # or it is closed again as Python exits, with errors


def test_opening_seeking_and_saving(firefox, tmp_path):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def reads(selector, text):
        wait_until(lambda: find(selector).text.endswith(text), text)

    def shown_level():
        return level_in(firefox.screenshot(find("#video"), format="binary"))

    def shows(frame):
        reads("#clock", f"frame {frame}")
        wait_until(lambda: abs(shown_level() - level_of(frame)) <= 4, f"the picture of frame {frame}")

    folder = tmp_path / "out"
    store(folder, MARKUP, Trip(6).close_eyes(3, 4.5).columns(), "libx264")
    store(folder, "b.avi", Trip(2).columns(), "mpeg4")
    gpuface("review", folder, "--overlay-minutes", 0.001)

    for name in ("b.avi", MARKUP):  # an overlay, and a source
        firefox.navigate((folder / "review/index.html").as_uri())
        firefox.find_element("link text", name).click()
        shows(0)
        for command, frame in (("secondOn", 15), ("frameBack", 14)):
            find(f"[data-command={command}]").click()
            shows(frame)

    find("body").send_keys("jr")
    find("#answer").send_keys("A")
    find("#ask button").click()
    reads("#save-text", "(1 new)")
    firefox.refresh()
    reads("#entries em", "rejected")
    find("#save").click()
    saved = tmp_path / "corrections-A.csv"
    wait_until(lambda: saved.exists() and saved.stat().st_size, "the download")
    assert len(events_in(folder, MARKUP)) == 1
    merge(folder, saved)
    assert events_in(folder, MARKUP) == []
