import pandas as pd
import pytest
from known_findings import KnownFolder, glance, without_figures
from stored_trips import gpuface, store
from trips import Trip

from gpuface import GpufaceError


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Four drivers look away for the first 2 s of every 10. gpuface finds half of that, and nothing of P3's."""
    known = KnownFolder(tmp_path / "out", monkeypatch)
    for driver in range(3):
        known.add(f"P{driver}/a.mp4", [glance(start, start + 1) for start in range(0, 300, 10)], seconds=300)
    known.add("P3/a.mp4", seconds=300, unseen=(0, 300))
    monkeypatch.chdir(tmp_path)
    return known


def draw(*options):
    gpuface("sample", "out", "-o", "sample.csv", *options)
    return pd.read_csv("sample.csv")


def estimate(rows, *options):
    pd.concat(rows).to_csv("coding.csv", index=False)
    gpuface("evaluate", "out", "coding.csv", "--sample", "sample.csv", "-o", "scores", *options)
    return pd.read_csv("scores/validation-estimates.csv").set_index("kind")


def glances_in(sample):
    return sample.assign(kind="glance", end_s=sample.start_s + 2)


def test_a_sample_is_seeded_and_a_larger_one_begins_with_it(study):
    sample = draw()
    assert list(sample) == ["clip", "start_s", "end_s"] and len(sample.drop_duplicates()) == 60
    assert (sample.end_s - sample.start_s == 10).all() and sample["clip"].nunique() == 4
    assert draw("-n", 90)[:60].equals(sample) and not draw("--seed", 1).equals(sample)


def test_only_time_with_video_is_drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store(tmp_path / "out", "a.mp4", Trip(30).cut(4, 18).columns())
    assert draw().sort_values("start_s").values.tolist() == [["a.mp4", 0, 4], ["a.mp4", 18, 24], ["a.mp4", 24, 30]]


def test_the_share_is_corrected_for_the_study_and_its_groups(study):
    sample = draw()
    pd.DataFrame({"clip": ["P0/a", "P1/a", "P3/a"], "Light": ["Day", "day", "night"]}).to_csv("groups.csv")
    rows = [sample.assign(kind=kind) for kind in ("coded", "coded_yawn", "coded_singing")]
    table = estimate([*rows, glances_in(sample)], "--groups", "groups.csv", "--by", "light")
    assert table.gpuface_share.fillna(-1).to_dict() == {"yawn": 0, "eyes_off_road": 0.075, "singing": -1}
    assert table.share.tolist() == [0, 0.2, 0]
    assert 0.15 < table.low.eyes_off_road < 0.2 < table.high.eyes_off_road < 0.25
    assert table.low.yawn == 0 and 0.03 < table.high.yawn < 0.06
    groups = pd.read_csv("scores/validation-groups.csv").query("kind == 'eyes_off_road'")
    assert groups[["Light", "gpuface_share", "share", "analysed_s"]].values.tolist() == [
        ["Day", 0.1, 0.2, 600],
        ["night", 0, 0.2, 300],
    ]
    assert groups.spans.tolist() == [sample["clip"].str.match(drivers).sum() for drivers in ("P[01]", "P3")]
    assert (study.path.parent / "scores/validation-estimates.png").read_bytes().startswith(b"\x89PNG")


def test_the_sample_is_the_time_watched_if_the_coding_does_not_say(study, monkeypatch):
    without_figures(monkeypatch)
    sample = draw("-n", 120)
    assert estimate([glances_in(sample[:30])]).loc["eyes_off_road", "share":"spans"].tolist() == [0.05] * 3 + [120]


def test_time_that_the_coder_could_not_see_may_hold_anything(study, monkeypatch):
    without_figures(monkeypatch)
    sample = draw("-n", 120)
    table = estimate([sample.assign(kind="coded"), glances_in(sample[:90]), sample[90:].assign(kind="unseen")])
    assert table.loc["eyes_off_road", "share":"high"].tolist() == [0.2, 0.15, 0.4]


def test_spans_that_were_not_coded_are_left_out(study, monkeypatch, caplog):
    without_figures(monkeypatch)
    done = draw()[:20]
    table = estimate([done.assign(kind="coded"), glances_in(done)])
    assert table.loc["eyes_off_road", ["share", "spans"]].tolist() == [0.2, 20]
    assert "nobody coded: 40" in caplog.text


def test_a_sample_does_not_speak_for_clips_that_came_later(study):
    sample = draw()
    study.add("P4/a.mp4")
    with pytest.raises(GpufaceError, match="drawn from 1,200 s, but the folder now holds 1,220 s"):
        estimate([glances_in(sample)])
