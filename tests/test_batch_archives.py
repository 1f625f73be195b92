"""Archives as they come: a dashcam's segments and streams, raw streams, and trips of which only epochs are wanted."""

import shutil

import av
import numpy as np
import pytest
import videos
from batch_support import contents, make_clip, notes, run, run_inline, summary
from hypothesis import given
from hypothesis import strategies as st
from manual import DEMO_CLIP
from trips import Trip
from videos import COUNT, FPS, INTACT, number_of, numbered

import gpuface
from gpuface import GpufaceError
from gpuface.batch.inputs import find_clips
from gpuface.engine.parts import plan_spans
from gpuface.store.folder import ResultFolder
from gpuface.video import open_video


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def trip(tmp_path):
    (tmp_path / "in/trip").mkdir(parents=True)
    return tmp_path / "in/trip"


def write_segments(folder, kind, cuts=(30, 51)):
    frames = np.split(np.stack(list(numbered())), cuts)
    names = [f"part{number}.{kind.rpartition('.')[2]}" for number in (9, 10, 11)]
    for name, part in zip(names, frames, strict=True):
        INTACT[kind](folder.parent / name, list(part), FPS).rename(folder / name)
    return [{"file": name} for name in names]


@pytest.mark.parametrize(
    "kind",
    ["b_frames.mp4", "b_frames.avi", "b_frames.ts", "longer_sound.mkv", "edit_list.mp4", "late_start.mp4", "raw.h264"],
)
def test_segments_give_every_frame_once_on_one_clock_however_they_are_read(trip, kind):
    with open_video(trip, segments=write_segments(trip, kind)) as video:
        assert [segment["start_s"] for segment in video.info.segments] == pytest.approx([0, 30 / FPS, 51 / FPS])
        assert all(number_of(frame) == round(time_s * FPS) for time_s, frame in video.sample(6))
        times, frames = zip(*video.frames(), strict=True)
        in_parts = [
            time_s for span in [(0, 1), (1, 1.2), (1.2, 2.5), (2.5, 9)] for time_s, _ in video.frames(None, *span)
        ]
    assert list(map(number_of, frames)) == list(range(COUNT))
    np.testing.assert_allclose(times, np.arange(COUNT) / FPS, atol=1e-8)
    assert (tuple(in_parts), video.damage) == (times, None)


def test_a_joined_trip_is_one_clip_whose_pictures_can_be_found_again(trip, out):
    write_segments(trip, "b_frames.mp4")
    assert run_inline(trip.parent, out, join=True).done == run_inline(trip, out, join=True).skipped == 1
    (clip,) = ResultFolder(out).each()
    assert (clip.name, [path.name for path, _ in clip.video_files]) == ("trip", [f"part{n}.mp4" for n in (9, 10, 11)])
    with clip.open_video() as video:
        times, frames = zip(*video.frames(), strict=True)
    np.testing.assert_allclose(clip.frames()["time_s"], times, atol=1e-3)
    assert list(map(number_of, frames)) == list(range(COUNT))


def test_a_segment_that_cannot_be_read_is_missing_video(trip, out):
    write_segments(trip, "b_frames.mp4", (24, 48))
    videos.cut_short(trip / "part10.mp4", 2000)
    assert run_inline(trip, out, join=True).partial == 1
    assert summary(out, "reason")["trip"][0].startswith("part10.mp4: the MP4 index")
    times = gpuface.load(out)["trip"].frames.time_s
    np.testing.assert_allclose(times * FPS, [*range(24), *range(48, 72)], atol=0.03)


def test_a_long_joined_trip_is_shared_out_and_gives_the_same_bytes(trip, out):
    for number in range(3):
        make_clip(trip / f"slow{number}.mp4", 500, seed=number)
    run(trip, out, join=True, workers=2)
    run_inline(trip, out.with_name("alone"), join=True)
    assert contents(out) == contents(out.with_name("alone"))


@pytest.mark.parametrize(
    ("names", "refused"),
    [
        ("GOPR0001 GP010001 GP020001", False),
        ("0101_1200_N 0101_1201_E 0101_1202_N 0101_1203_N", False),
        ("trip_a trip_b trip_c trip_d", False),
        ("0101_1200_F 0101_1200_R 0101_1201_F 0101_1201_R", True),
        ("1200_001F 1200_002R 1201_003F 1201_004R", True),
        ("cabin1 cabin2 road1 road2", True),
    ],
)
def test_two_cameras_files_are_never_joined_into_one_trip(trip, out, names, refused):
    for name in names.split():
        (trip / f"{name}.mp4").touch()
    (clip,) = find_clips([trip], out, join=True)
    assert clip.segments == tuple(f"{name}.mp4" for name in names.split())
    assert ("two cameras" in clip.problem) == refused


def test_a_sleep_across_two_files_is_the_one_that_the_uncut_video_has(trip, out):
    with open_video(DEMO_CLIP) as video:
        frames, fps = [frame for _, frame in video.frames()], round(video.info.fps)
    lossless = {"fps": fps, "codec": "ffv1", "pixels": "gray"}
    analyzer = gpuface.Analyzer(device="cpu")
    events = analyzer.clip(frames, fps=fps).events
    closures = events[events.kind == "long_closure"]
    cut = int(closures.iloc[0][["start_frame", "end_frame"]].mean())
    for name, part in {"1.mkv": frames[:cut], "2.mkv": frames[cut:]}.items():
        videos.write(trip / name, part, **lossless)
    assert gpuface.run(trip, out, join=True, device="cpu", workers=1).done == 1
    joined = gpuface.load(out)["trip"].events
    assert list(joined.kind) == list(events.kind)
    np.testing.assert_allclose(joined[["start_s", "end_s"]], events[["start_s", "end_s"]], atol=1.1 / fps)


def test_the_cabin_stream_is_analysed_beside_a_larger_road_stream(tmp_path):
    road = videos.write(tmp_path / "road.mp4", numbered(20, (640, 480)))
    with av.open(tmp_path / "both.mp4", "w") as both, av.open(road) as first, av.open(DEMO_CLIP) as second:
        streams = [both.add_stream_from_template(file.streams.video[0]) for file in (first, second)]
        for file, stream in zip((first, second), streams, strict=True):
            for packet in [packet for packet in file.demux(video=0) if packet.size][:30]:
                packet.stream = stream
                both.mux(packet)

    def head_share(settings):
        (tmp_path / "mine.toml").write_text(settings)
        frames = gpuface.Analyzer(tmp_path / "mine.toml", "cpu").clip(tmp_path / "both.mp4").frames
        return np.mean(frames.head_source != "none")

    assert (head_share(""), head_share("[view]\nstream = 0")) == (1, 0)
    with pytest.raises(GpufaceError, match="video streams are numbered 0 and 1"):
        head_share("[view]\nstream = 2")


@pytest.mark.parametrize(
    "write",
    [
        lambda path: videos.write(path, numbered(), "mjpeg", pixels="yuvj420p", format="mjpeg"),
        lambda path: videos.write(
            path, numbered(), "libx265", format="hevc", options={"x265-params": "log-level=none:vui-timing-info=0"}
        ),
    ],
)
def test_a_raw_stream_takes_the_rate_given_and_has_no_timed_measures_without_one(trip, out, write):
    write(trip / "raw.mp4")  # as some cameras name it
    videos.write(trip / "stated.h264", numbered())
    run_inline(trip, out)
    rows = summary(out, "flags", "video_s")
    assert "guessed_rate" in rows["raw.mp4"][0] and rows["raw.mp4"][1] == ""
    report = run_inline(trip, out, fps=7.5)
    assert (report.done, report.skipped) == (1, 1)
    rows = summary(out, "flags", "video_s")
    assert not any("guessed_rate" in flags for flags, _ in rows.values())
    assert [float(rows[name][1]) for name in ("raw.mp4", "stated.h264")] == pytest.approx([COUNT / 7.5, COUNT / FPS])


def write_epochs(folder, *rows):
    (folder / "epochs.csv").write_text("\n".join(["clip,start_s,end_s", *rows]))
    return folder / "epochs.csv"


def seen_times(out):
    frames = gpuface.load(out)["a.mp4"].frames
    return frames.time_s[~frames.calibration_only]


def test_epochs_are_analysed_with_margins_and_later_runs_add_to_them(trip, out, caplog):
    make_clip(trip / "a.mp4", 3000)
    make_clip(trip / "unwanted.mp4")
    (trip / "worker.log").touch()
    first = write_epochs(trip, "A,100,110", "a.mp4,105,1:55", "gone.mp4,1,2")
    assert run_inline(trip, out, epochs=first).clips == 1
    assert "1 of its rows name none of the clips, such as 'gone.mp4'" in caplog.text
    np.testing.assert_allclose(seen_times(out), np.arange(970, 1180) / 10, atol=1e-3)
    ((flags, video_s, frames),) = summary(out, "flags", "video_s", "frames").values()
    assert "epochs_only" in flags and float(video_s) == pytest.approx(21) and 700 < int(frames) < 850

    steps = notes(trip)
    assert run_inline(trip, out, epochs=write_epochs(trip, "a.mp4,101,102")).skipped == 1
    assert notes(trip) == steps
    run_inline(trip, out, epochs=write_epochs(trip, "a.mp4,295,400", "a.mp4,-5,1"))
    np.testing.assert_allclose(seen_times(out), np.r_[0:40, 970:1180, 2920:3000] / 10, atol=1e-3)

    assert run_inline(trip, out).done == run_inline(trip, out.with_name("whole")).done == 2
    assert run_inline(trip, out, epochs=first).skipped == 1
    assert contents(out) == contents(out.with_name("whole"))


@pytest.mark.parametrize("table_format", ["parquet", "csv"])
def test_a_later_run_analyses_only_the_new_epochs_and_gives_what_one_run_would(trip, out, table_format):
    make_clip(trip / "a.mp4", 3000)
    old, both = ["a.mp4,43,117", "a.mp4,200,210"], ["a.mp4,43,117", "a.mp4,205,220", "a.mp4,260,270"]
    run_inline(trip, out, epochs=write_epochs(trip, *old), table_format=table_format)
    (trip / "worker.log").write_text("")
    run_inline(trip, out, epochs=write_epochs(trip, *both), table_format=table_format)
    assert {"window1", "window2", "window5"} & {step for _, _, step in notes(trip)} == {"window5"}  # each lasts 40 s
    run_inline(trip, out.with_name("once"), epochs=write_epochs(trip, *both, *old), table_format=table_format)
    assert contents(out) == contents(out.with_name("once"))


@pytest.mark.parametrize("second_peak_deg", [0, 14])
def test_a_trip_whose_sample_leaves_the_road_to_chance_is_analysed_whole(trip, out, monkeypatch, second_peak_deg):
    def made_up_rows(times, levels):
        frames = np.rint(np.array(times) * 10).astype(int)
        return {name: values[frames] for name, values in drive.columns().items()}

    drive = Trip(600, fps=10)
    drive.values["gaze_yaw"] += second_peak_deg * (drive.times % 7 < 3.5)
    monkeypatch.setattr("batch_support.rows", made_up_rows)
    make_clip(trip / "a.mp4", 6000)
    epochs = write_epochs(trip, "a.mp4,100,130")
    assert run_inline(trip, out, epochs=epochs).done == run_inline(trip, out, epochs=epochs).skipped == 1
    run_inline(trip, out.with_name("whole"))
    assert (contents(out) == contents(out.with_name("whole"))) == bool(second_peak_deg)
    assert summary(out, "flags")["a.mp4"] == ("" if second_peak_deg else "epochs_only",)


def test_epochs_shared_between_workers_give_the_same_bytes(trip, out):
    make_clip(trip / "a.mp4", 6000)
    epochs = write_epochs(trip, *(f"a.mp4,{start},{start + 50}" for start in (20, 200, 330, 500)))
    run(trip, out, epochs=epochs, workers=2)
    run_inline(trip, out.with_name("alone"), epochs=epochs)
    assert contents(out) == contents(out.with_name("alone"))


def test_an_epoch_after_the_end_of_its_clip_sees_nothing(trip, out):
    make_clip(trip / "a.mp4", 10)
    assert run_inline(trip, out, epochs=write_epochs(trip, "a.mp4,50,60")).done == 1
    assert len(seen_times(out)) == 0


def test_a_sheet_that_names_no_clip_is_refused(trip, out):
    shutil.copy(DEMO_CLIP, trip / "a.mp4")
    with pytest.raises(GpufaceError, match=r"names one of the clips, such as 'a\.mp4'"):
        run_inline(trip, out, epochs=write_epochs(trip, "b.mp4,1,2"))
    assert not out.exists()


@given(st.sets(st.integers(0, 9000), min_size=2, max_size=12), st.integers(1, 8000))
def test_planned_parts_hold_every_span_and_never_overlap(edges, duration_s):
    edges = sorted(edges)
    spans = list(zip(edges[::2], edges[1::2], strict=False))
    parts = plan_spans(spans, duration_s)
    wanted = [span for span in spans if span[0] < duration_s]
    assert [(part.start_s, part.stop_s) for part in parts if not part.calibration_only] == wanted
    assert (np.diff([time_s for part in parts for time_s in (part.start_s, part.stop_s)]) >= 0).all()
    assert 0 < len(parts) <= 30 + len(spans)
