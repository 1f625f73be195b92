"""The review page's pictures and its list of clips."""

# ruff: noqa: F811 (the imported fixtures are named again as arguments)

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import av
import numpy as np
import pandas as pd
import pytest
from review_page import browser, events_in, merge, page, tab  # noqa: F401
from stored_trips import MARKUP, gpuface, level_of, store, write_video
from trips import Trip

from gpuface import GpufaceError


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review") / "out"
    store(folder, MARKUP, Trip(6).close_eyes(1.96, 2.04).glance(3, 5, yaw=30).columns(), "libx264")
    store(folder, "old/b.avi", Trip(4).without_gaze().columns(), "mpeg4")
    store(folder, "gone.mp4", Trip(2).columns())
    gpuface("review", folder, "--overlay-minutes", "0.001", status=1)  # one video is gone
    return folder


@pytest.fixture
def served(original):
    """The address of the page, from a server of its folder that has no range requests."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=original)) as server:
        threading.Thread(target=partial(server.serve_forever, 0.05)).start()
        yield f"http://127.0.0.1:{server.server_port}/review/index.html"
        server.shutdown()


def shows_its_frame(page):
    return page.shows(level_of(page.frame()))


def test_markup_in_a_name_stays_text(page, original):
    page.open(original, MARKUP, reviewer=MARKUP)
    assert page.inner_text("h1") == page.title() == MARKUP
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("name", [MARKUP, "old/b.avi"])
def test_a_click_seeks_the_picture_to_that_frame(page, original, name):
    assert [path.name for path in original.rglob("*.overlay.mp4")] == ["b.avi.overlay.mp4"]
    page.open(original, name)
    page.click_at(3.1)
    assert page.frame() == 46 and shows_its_frame(page)
    page.press("Shift+ArrowLeft ArrowRight")
    assert page.frame() == 32 and shows_its_frame(page)


def test_a_replay_stops_on_the_frame_that_it_names(page, original):
    page.open(original, MARKUP)
    page.press("j Enter")
    page.wait("player.video.paused && player.frame > 40")
    assert shows_its_frame(page)


def test_a_server_without_range_requests_seeks_or_says_why_not(page, served):
    page.open(served, "old/b.avi")
    page.click_at(3.1)
    assert page.frame() == 46 and shows_its_frame(page)
    page.open(served, MARKUP)  # its source lies outside what is served
    page.wait("player.video.hidden")
    assert "The server does not have" in page.inner_text("#no-picture")


def test_variable_rate_video_shows_the_frame_named(page, tmp_path):
    """In the source, Chromium would show key frame 250 for the two frames before it."""
    times = np.append(np.arange(230) / 30, 230 / 30 + np.arange(30) / 7)
    store(tmp_path / "out", "phone.mp4", Trip(len(times), fps=1).columns() | {"time_s": times}, "libx264")
    gpuface("review", tmp_path / "out", "--overlay-minutes", 0.001)
    page.open(tmp_path / "out", "phone.mp4")
    for frame in (249, 248, 259):
        page.evaluate("frame => player.seek(frame)", frame)
        assert shows_its_frame(page), frame


def test_a_run_of_some_epochs_shows_those_one_after_another(page, tmp_path):
    columns = Trip(20).close_eyes(15, 16).columns()
    seconds = columns["time_s"] // 1
    kept = np.isin(seconds, (2, 3, 8, 14, 15, 16))
    some = {name: values[kept] for name, values in columns.items()} | {"calibration_only": seconds[kept] == 8}
    with mock.patch("stored_trips.write_video", lambda path, _, *how, **more: write_video(path, columns["time_s"])):
        store(tmp_path / "out", "a.mp4", some, "libx264", info={"spans": [[2, 4], [14, 17]]})
    gpuface("review", tmp_path / "out")
    assert av.open(tmp_path / "out/a.mp4.overlay.mp4").streams.video[0].frames == 75
    page.open(tmp_path / "out", "a.mp4")
    page.click_at(3.95)
    page.press("ArrowRight")
    assert page.inner_text("#clock") == "0:14.00" and page.shows(level_of(14 * 15))
    page.press("j r")
    merge(tmp_path / "out", page.save(tmp_path))
    assert events_in(tmp_path / "out", "a.mp4") == []
    (typed := tmp_path / "typed.csv").write_text("clip,action,kind,start_s,end_s\na,add,yawn,8,9\n")
    with pytest.raises(GpufaceError, match="was not analysed"):
        merge(tmp_path / "out", typed)


def test_the_page_works_before_its_overlays_are_drawn(page, tmp_path):
    folder, before = tmp_path / "out", []
    store(folder, "b.avi", Trip(1).columns(), "mpeg4")

    def look(announcement, **_):
        page.open(announcement.removeprefix("Open "), "b.avi")
        before.append(page.inner_text("#no-picture"))

    with mock.patch("builtins.print", look):
        gpuface("review", folder)
    assert "not drawn yet" in before[0]
    page.reload()
    assert shows_its_frame(page)


def test_a_missing_video_is_named_and_its_overlay_is_used(page, tmp_path, caplog):
    folder, video = tmp_path / "out", tmp_path / "videos/b.avi"
    store(folder, "b.avi", Trip(2).columns(), "mpeg4")
    gpuface("overlay", folder)
    video.unlink()
    gpuface("events", folder, "--open-gap", "0.3")  # the overlay is out of date, and cannot be drawn again
    gpuface("review", folder)
    assert f"{video} is missing" in caplog.text
    page.open(folder, "b.avi")
    assert f"{video} is missing" in page.inner_text("#picture-note")
    page.click_at(1.1)
    assert shows_its_frame(page)


def test_a_folder_that_is_handed_over_needs_nothing_else(page, tmp_path):
    folder, handed = tmp_path / "study/out", tmp_path / "handed"
    for name in ("P1/a.mp4", "P1/b.avi", "P2/c.mp4"):
        store(folder, name, Trip(2).close_eyes(1, 1.2).columns(), "libx264" if name.endswith("4") else "mpeg4")
    gpuface("review", folder, "-o", handed)
    gpuface("review", folder, "-o", handed, "--clip", "P1")
    assert len(list(handed.rglob("*.mp4"))) == 2
    assert not [path for path in handed.rglob("*.js") if str(tmp_path) in path.read_text()]

    moved = (tmp_path / "study").rename(tmp_path / "archive") / "out"
    page.open((handed.rename(tmp_path / "coder") / "index.html").as_uri(), "P1/b.avi")
    page.press("j")
    assert shows_its_frame(page)
    page.press("r")
    merge(moved, page.save(tmp_path))
    assert events_in(moved, "P1/b.avi") == []


def test_a_copied_page_names_its_missing_video_and_the_way_to_hand_over(page, original, tmp_path):
    shutil.copytree(original / "review", tmp_path / "review")
    page.open(tmp_path, "old/b.avi")
    page.wait("player.video.hidden")
    assert "b.avi.overlay.mp4 is missing" in page.inner_text("#no-picture")
    assert "-o FOLDER" in page.inner_text("#no-picture")


def test_work_left_at_another_address_is_warned_of(page, original, served):
    page.open(original, MARKUP)
    page.press("j r")
    warnings = page.leave_warnings
    page.open(served)
    assert page.leave_warnings == warnings + 1
    assert "opened from disk" in page.inner_text("#new-address") and page.is_visible("#new-address")
    page.press("s")
    assert "holds no verdicts that you gave at 127.0.0.1" in page.inner_text("#notice")
    page.open(original)
    assert page.inner_text("#save-text") == "Save corrections (1 new)"


def test_playing_on_leaves_the_selection_and_the_list_follows(page, original):
    page.open(original, MARKUP)
    page.press("j Space")
    page.wait("player.time() > 2300")
    page.press("r")
    page.wait("player.time() > 3200")
    assert set(page.statuses()) == {""}
    assert "eyes off road" in page.entries("[aria-current]")[0]


def test_play_that_is_pressed_while_the_video_loads_starts_from_the_frame_shown(page, original):
    page.open(original, MARKUP)
    page.click_at(3.1)
    page.evaluate("player.video.load(), $('play').click()")
    page.wait("player.frame !== 46")
    assert page.frame() > 46


def test_a_span_is_coded_blind_and_the_pages_file_is_scored_and_fitted(page, tmp_path):
    folder, handed = tmp_path / "out", tmp_path / "handed"
    store(folder, "P1/a.avi", Trip(40).close_eyes(21, 22.5).open_mouth(31, 34).columns(), "mpeg4")
    (spans := tmp_path / "sample.csv").write_text("clip,start_s,end_s\na,20,24\na,2,3\na,30,32\na,31,0:35\n")
    gpuface("review", folder, "--code", spans, "-o", handed)
    assert not [path for path in handed.glob("clips/*.js") if "closure" in path.read_text()]
    assert sum(av.open(path).duration for path in handed.rglob("*.mp4")) / 1e6 == pytest.approx(6 + 3 + 7, abs=0.3)

    page.open((handed / "index.html").as_uri(), reviewer="01")
    page.get_by_label("blink").uncheck()
    page.click("#open-span")
    page.wait("view.data")
    assert (page.inner_text("h1"), page.entries()) == ("Span 1 of 3", [])
    assert page.shows(level_of(19 * 15))
    page.press("f")
    assert "to its end first" in page.inner_text("#notice")
    page.drag(21.22, 22.42, "long_closure")
    assert page.shows(level_of(336))
    page.press("2")
    page.drag(23.02, 24.52, "eyes_off_road")
    page.press("5 d")
    page.drag(20.02, 20.42, "yawn")
    page.press("3 r i ArrowRight o t f")
    assert page.inner_text("h1") == "Span 2 of 3"
    page.drag(2.2, 2.8, "yawn")
    page.press("6")
    assert "mark every phone call too" in page.inner_text("#notice")
    path = page.save(tmp_path)
    assert path.name == "coding-01.csv" and "leaves out 1 unfinished span" in page.inner_text("#notice")

    coded = pd.read_csv(path, dtype={"coder": str}, keep_default_na=False)
    assert (set(coded["clip"]), set(coded.coder)) == ({"P1/a.avi"}, {"01"})
    looked_for = ["coded_long_closure", "coded_yawn", "coded_head_off_road", "coded_eyes_off_road"]
    assert coded[["kind", "start_s", "end_s", "direction"]].to_numpy().tolist() == [
        *([kind, 20, 24, ""] for kind in ("coded", *looked_for)),
        ["unseen", 20.4, 20.533, ""],
        ["long_closure", 21.2, 22.467, ""],
        ["eyes_off_road", 23, 24, "left"],
    ]
    gpuface("evaluate", folder, path, "-o", tmp_path / "scores")
    scores = pd.read_csv(tmp_path / "scores/validation-events.csv").set_index("kind")
    assert scores.recall.dropna().to_dict() == {"long_closure": 1, "eyes_off_road": 0}
    gpuface("fit", folder, path, "-o", tmp_path / "lab.toml")
    gpuface("events", folder, "--config", tmp_path / "lab.toml")


def test_a_clip_with_no_picture_says_so_and_keeps_its_timelines(page, original):
    page.open(original, "gone.mp4")
    assert "gone.mp4 is missing" in page.inner_text("#no-picture")
    page.click_at(1.03)
    assert page.frame() == 15


def test_gaze_has_timelines_where_there_is_any_and_numbers_have_labels(page, original):
    lanes = "timelines.lanes.map((lane) => lane.name)"
    page.open(original, MARKUP)
    assert {"gaze yaw", "gaze pitch"} < set(page.evaluate(lanes))
    assert re.search(r"blink · 67 ms confidence [01]\.\d\d$", page.entries()[0])
    page.open(original, "old/b.avi")
    assert "gaze yaw" not in page.evaluate(lanes)


def test_the_list_has_flags_and_time_off_road(page, original):
    page.open(original)
    cells = page.locator("#rows tr", has_text="onerror").locator("td").all_inner_texts()
    row = dict(zip(page.locator("#columns th").all_inner_texts(), cells, strict=True))
    assert "short_clip" in row["Flags"]
    assert "short_clip: Under 30 s" in page.inner_text("#flag-notes")
    assert float(row["Time"].removesuffix(" s")) == pytest.approx(2, abs=0.2)


def test_ten_thousand_clips_sort_and_filter_and_a_long_status_leaves_the_names_whole(page, original, tmp_path):
    shutil.copytree(original / "review", tmp_path / "review")
    script = tmp_path / "review/overview.js"
    overview = json.loads(script.read_text().removeprefix("overviewLoaded(").removesuffix(");\n"))
    for number in range(10_000):
        measures = {"perclos": number / 1e4 if number % 7 else None}
        clip = {"name": f"participant/trip{number}", "id": str(number), "video": str(number), "measures": measures}
        overview["clips"].append(overview["clips"][0] | clip | {"reason": "x" * 900 * (number == 9999)})
    script.write_text(f"overviewLoaded({json.dumps(overview)});")
    page.open(tmp_path)
    assert (page.locator("#rows tr").count(), page.inner_text("#range")) == (100, "1–100 of 10003")
    page.click("text=PERCLOS")
    name = page.locator("#rows a").first
    assert name.inner_text() == "participant/trip9999" and name.bounding_box()["height"] < 20
    page.fill("#filter", "TRIP99")
    page.click("text=PERCLOS")
    assert name.inner_text() == "participant/trip99"
    page.click("#next-page")
    assert page.inner_text("#range") == "101–111 of 111"

    page.click("#previous-page")
    page.reload()
    assert (name.inner_text(), page.input_value("#filter")) == ("participant/trip99", "TRIP99")
    page.locator("#rows tr").last.scroll_into_view_if_needed()
    assert 0 < page.locator("#columns").bounding_box()["y"] < 200


def test_a_two_hour_trip_can_be_sought_to_the_frame(page, tmp_path):
    store(tmp_path / "out", "long.mp4", Trip(7200, 2, noise=0).close_eyes(7000, 7003).columns())
    gpuface("review", tmp_path / "out", status=1)  # it has no video
    page.open(tmp_path / "out", "long.mp4")
    page.click("#whole")
    assert 5000 < page.frame() < 7200
    page.press("j")
    assert page.inner_text("#clock").startswith("1:56:41")
    page.click_at(7004.2)
    assert page.frame() == 14008
