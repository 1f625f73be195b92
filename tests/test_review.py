"""`gpuface review`: its queues and its folder."""

import pytest
from stored_trips import gpuface, store
from trips import Trip

from gpuface.behaviour.signals import signals_from
from gpuface.behaviour.verdicts import Span
from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings
from gpuface.review.queue import QueuedSpan, audit_stretches, covered_seconds, doubtful_stretches
from gpuface.review.site import write_review


def signals_of(trip):
    return signals_from(trip.columns(), EventSettings())


def test_the_audit_is_a_repeatable_sample_of_confident_stretches():
    signals = signals_of(Trip(600).lose_head(0, 300))
    sample = audit_stretches(signals, "a", 20)
    assert len(sample) == 20 and min(stretch.span.start_ms for stretch in sample) >= 300_000
    assert sample == audit_stretches(signals, "a", 20) != audit_stretches(signals, "b", 20)


def test_doubtful_stretches_come_worst_first():
    trip = Trip(20).lose_head(1, 4).lose_face(6, 9).set(["pose_confidence"], 12, 15, 0.3).lose_face(17, 17.1)
    assert [(stretch.reason, *stretch.span) for stretch in doubtful_stretches(signals_of(trip), [])] == [
        ("low confidence", 12_000, 15_000),
        ("head with no face", 6000, 9000),
        ("no head", 1000, 4000),
    ]


def test_doubtful_time_counts_overlaps_once():
    spans = [(3000, 6000), (1000, 4000), (2000, 3000), (8000, 9000)]
    assert covered_seconds([QueuedSpan(0, "blink", Span(*span)) for span in spans]) == 6


def test_someone_elses_review_folder_is_left_alone(tmp_path):
    store(tmp_path / "out", "trip.mp4", Trip(2).columns())
    (index := tmp_path / "out/review/index.html").parent.mkdir()
    index.write_text("mine")
    gpuface("events", tmp_path / "out")
    with pytest.raises(GpufaceError, match="not written by gpuface"):
        gpuface("review", tmp_path / "out")
    assert [path.read_text() for path in index.parent.iterdir()] == ["mine"]


def test_new_thresholds_reach_the_page_and_corrections_need_no_new_script(tmp_path):
    folder = tmp_path / "out"
    store(folder, "trip.mp4", Trip(10).open_mouth(3, 6).columns())
    write_review(folder)
    [script] = folder.glob("review/clips/*.js")
    written = script.stat().st_mtime_ns
    (corrections := tmp_path / "a.csv").write_text("clip,action,kind,start_s,end_s\ntrip,add,blink,8,8.2\n")
    gpuface("events", folder, "--corrections", corrections)
    assert script.stat().st_mtime_ns == written and '"yawn"' in script.read_text()
    assert '"action":"add"' in (folder / "review/overview.js").read_text()
    (config := tmp_path / "mine.toml").write_text("[events]\nyawn_gap = 1.5\n")
    gpuface("events", folder, "--config", config)
    assert '"yawn"' not in script.read_text()
