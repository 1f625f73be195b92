"""`gpuface review`: its queue and its folder."""

import json
from dataclasses import replace

import numpy as np
import pytest
from stored_trips import gpuface, store
from trips import Trip

from gpuface import GpufaceError
from gpuface.review import site


def overview_of(folder):
    return json.loads((folder / "review/overview.js").read_text().removeprefix("overviewLoaded(").removesuffix(");\n"))


def review(folder, *options):
    gpuface("review", folder, *options, status=1)  # as made-up trips have no video


def test_doubtful_stretches_come_worst_first(tmp_path):
    trip = Trip(20).lose_head(1, 4).lose_face(6, 9).set(["pose_confidence"], 12, 15, 0.3).lose_face(17, 17.1)
    store(tmp_path / "out", "trip.mp4", trip.columns())
    review(tmp_path / "out")
    assert [
        (item["reason"], item["start"], item["end"]) for item in overview_of(tmp_path / "out")["clips"][0]["doubtful"]
    ] == [
        ("low confidence", 12_000, 15_000),
        ("head with no face", 6000, 9000),
        ("no head", 1000, 4000),
    ]


def test_time_with_unclear_eyes_is_doubtful(tmp_path, monkeypatch):
    def with_unclear_eyes(*arguments, findings_of=site.findings_of, **options):
        findings = findings_of(*arguments, **options)
        unclear = (np.arange(150) >= 30) & (np.arange(150) < 75)
        return replace(findings, states=replace(findings.states, eyes_unclear=unclear))

    monkeypatch.setattr(site, "findings_of", with_unclear_eyes)
    store(tmp_path / "out", "trip.mp4", Trip(10).columns())
    review(tmp_path / "out")
    [item] = overview_of(tmp_path / "out")["clips"][0]["doubtful"]
    assert (item["reason"], item["start"], item["end"], item["doubt"]) == ("eyes unclear", 2000, 5000, 0.7)


def test_doubtful_time_counts_overlaps_once():
    spans = [(3000, 6000), (1000, 4000), (2000, 3000), (8000, 9000)]
    assert site.covered_seconds([{"start": start, "end": end} for start, end in spans]) == 6


def test_someone_elses_folder_is_left_alone(tmp_path):
    store(tmp_path / "out", "trip.mp4", Trip(2).columns())
    (index := tmp_path / "out/review/index.html").parent.mkdir()
    index.write_text("mine")
    gpuface("events", tmp_path / "out")
    with pytest.raises(GpufaceError, match="not written by gpuface"):
        gpuface("review", tmp_path / "out")
    assert [path.read_text() for path in index.parent.iterdir()] == ["mine"]
    with pytest.raises(GpufaceError, match="new or empty folder"):
        gpuface("review", tmp_path / "out", "-o", tmp_path)


def test_a_merge_reaches_the_page_and_touches_only_the_clips_that_it_names(tmp_path):
    folder = tmp_path / "out"
    for seed, name in enumerate(("a.mp4", "b.mp4")):
        store(folder, name, Trip(10, seed=seed).open_mouth(3, 6).columns())
    review(folder)
    first, second = (folder / f"review/clips/{clip['id']}.js" for clip in overview_of(folder)["clips"])
    written = second.stat().st_mtime_ns
    (corrections := tmp_path / "a.csv").write_text("clip,action,kind,start_s,end_s\na,add,blink,8,8.2\n")
    gpuface("events", folder, "--corrections", corrections)
    assert '"action":"add"' in first.read_text() and second.stat().st_mtime_ns == written
    assert '"yawn"' in second.read_text()
    (config := tmp_path / "mine.toml").write_text("[events]\nyawn_s = 5\n")
    gpuface("events", folder, "--config", config)
    assert '"yawn"' not in second.read_text()


def test_a_page_lists_a_bounded_number_of_clips_and_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(site, "MAX_CLIPS", 2)
    for name in ("P1/a.mp4", "P1/b.mp4", "P2/c.mp4"):
        store(tmp_path / "out", name, Trip(1).columns())
    review(tmp_path / "out")
    overview = overview_of(tmp_path / "out")
    assert (len(overview["clips"]), overview["isCut"]) == (2, True) and "choose others with --clip" in caplog.text
    review(tmp_path / "out", "--clip", "P2")
    gpuface("events", tmp_path / "out")
    assert [clip["name"] for clip in overview_of(tmp_path / "out")["clips"]] == ["P2/c.mp4"]


def test_no_minutes_of_overlay_draw_nothing(tmp_path):
    store(tmp_path / "out", "a.avi", Trip(1).columns(), "mpeg4")
    gpuface("review", tmp_path / "out", "--overlay-minutes", "0")
    assert not list((tmp_path / "out").rglob("*.mp4"))


@pytest.mark.parametrize(
    ("row", "message"),
    [("other,0,1", "no analysed clip"), ("trip,5,6", "past the end"), ("trip,1,0.5", "must be after")],
)
def test_a_bad_span_to_code_is_named(tmp_path, row, message):
    store(tmp_path / "out", "trip.mp4", Trip(2).columns())
    (spans := tmp_path / "spans.csv").write_text(f"clip,start_s,end_s\ntrip,0,1\n{row}\n")
    with pytest.raises(GpufaceError, match=f"line 3: .*{message}"):
        gpuface("review", tmp_path / "out", "--code", spans)
    assert not (tmp_path / "out/review").exists()
