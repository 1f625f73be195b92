"""Video as it really comes: each frame's number is read back from its pixels."""

import os
import subprocess
import sys
from itertools import pairwise

import av
import numpy as np
import pytest
import videos
from videos import COUNT, FPS, INTACT, number_of, numbered, write

from gpuface import GpufaceError
from gpuface.core.errors import VideoError
from gpuface.video import View, open_video

DECORD_READS = {
    "b_frames.mp4", "b_frames.mkv", "open_gop.mp4", "open_gop.mkv", "intra_refresh.mp4", "one_key_frame.mp4",
    "interlaced.mp4", "fragmented.mp4", "decode_order.mp4", "hevc.mp4", "full_range.mp4", "padded_rows.mp4",
    "late_start.mp4", "variable.mp4", "variable.mkv",
}  # fmt: skip


@pytest.fixture(scope="module", params=INTACT)
def intact(request, tmp_path_factory):
    return INTACT[request.param](tmp_path_factory.mktemp("intact") / request.param, list(numbered()), FPS)


def read(path, decoder="auto", cuts=()):
    """Times, frames and damage; each part comes from a newly opened file, as in a batch."""
    found, damage = [], None
    for start_s, stop_s in pairwise([0, *cuts, np.inf]):
        with open_video(path, decoder) as video:
            found += video.frames(None, start_s, stop_s)
            damage = damage or video.damage
    times, frames = zip(*found, strict=True)
    return np.array(times), np.stack(frames), damage


def assert_whole(path, times, frames, damage):
    extra = videos.EXTRA_PIXELS.get(path.name, 0)
    assert [number_of(frame) for frame in frames] == list(range(COUNT))
    assert frames.shape[1:] == (96 + extra, 128 + extra)
    np.testing.assert_allclose(times, videos.true_times(path.name), atol=1e-9)
    np.testing.assert_allclose(np.median(frames[:, 52:60, [80, 112]], (0, 1)), [215, 40], atol=3)  # full range
    assert damage is None


def test_intact_file_gives_every_frame_upright_at_its_time(intact):
    assert_whole(intact, *read(intact))


def test_decord_is_right_or_refuses(intact):
    pytest.importorskip("torch")
    pytest.importorskip("decord")
    if intact.name in DECORD_READS:
        assert_whole(intact, *read(intact, "decord", cuts=[1.5]))
    else:
        with pytest.raises(VideoError, match=r"^Decord would misread this clip: [^\n]+$"):
            read(intact, "decord")


def test_parts_equal_one_pass(intact):
    # At a key frame, among the frames that lead up to one, and between two frames.
    for whole, parts in zip(read(intact), read(intact, cuts=[0.72, 1.4, 1.44, 2.1, 2.16, 2.8, 60]), strict=True):
        np.testing.assert_array_equal(parts, whole)


def test_spans_of_one_open_video_equal_one_pass_in_any_order(intact, monkeypatch):
    monkeypatch.setattr("gpuface.video.file.MIN_SEEK_S", 0.2)
    times, frames, _ = read(intact)
    with open_video(intact) as video:
        for start_s, length_s in [(0.1, 0.2), (0.3, 0.1), (1.5, 0.3), (0.9, 0.3), (2.6, 9), (0, 0.1), (2.3, 0.1)]:
            if start_s == 2.3:
                assert video.key_frame_before(start_s) <= start_s
            wanted = (times >= start_s) & (times < start_s + length_s)
            found = list(video.frames(None, start_s, start_s + length_s))
            np.testing.assert_equal(found, list(zip(times[wanted], frames[wanted], strict=True)))
        assert video.measure_duration() == pytest.approx(times[-1] + 1 / FPS, abs=0.09)
        assert video.damage is None


@pytest.mark.parametrize(("count", "short_frames"), [(1, 0), (4, 0), (20, 0), (500, 0), (4, COUNT)])
def test_samples_are_real_frames_spread_over_the_clip(intact, count, short_frames, monkeypatch):
    monkeypatch.setattr("gpuface.video.file.SHORT_FRAMES", short_frames)
    with open_video(intact) as video:
        times, frames = zip(*video.sample(count), strict=True)
        after, seekable = [number_of(frame) for _, frame in video.frames()], video.info.seekable
    numbers = [number_of(frame) for frame in frames]
    assert min(count, COUNT) / 2 <= len(numbers) <= count
    assert numbers == sorted(set(numbers))
    assert count == 1 or numbers[-1] - numbers[0] >= COUNT / 3
    if seekable or not intact.name.startswith("variable"):  # else they are estimated from the rate
        np.testing.assert_allclose(times, videos.true_times(intact.name)[numbers], atol=0.13)
    assert after == list(range(COUNT))


BREAKABLE = [
    "b_frames.mkv",
    "b_frames.flv",
    "b_frames.avi",
    "b_frames.ts",
    "mpeg4.avi",
    "mjpeg.avi",
    "wmv2.wmv",
    "indexed.mp4",
]


def breakable(folder, name):
    if name == "indexed.mp4":
        return write(folder / name, numbered(), muxer={"movflags": "faststart"})
    return INTACT[name](folder / name, list(numbered()), FPS)


@pytest.mark.parametrize("name", BREAKABLE)
@pytest.mark.parametrize("packet", [41, 42, 43, 44])
def test_truncated_file_gives_true_frames_and_is_marked(tmp_path, name, packet):
    path = breakable(tmp_path, name)
    place, size = videos.packet_places(path)[packet]
    times, frames, damage = read(videos.cut_short(path, place + size // 2))
    assert ("damaged" if name == "b_frames.flv" else "cut short") in damage  # FLV states no size
    assert 30 <= len(times) <= packet + 1
    assert [number_of(frame) for frame in frames] == np.round(times * FPS).tolist()


def test_transport_stream_cut_between_frames_is_marked(tmp_path):
    path = breakable(tmp_path, "b_frames.ts")
    times, frames, damage = read(videos.cut_short(path, videos.packet_places(path)[42][0]))
    assert "cut short" in damage
    assert [number_of(frame) for frame in frames] == [*range(41), 44] == np.round(times * FPS).tolist()


@pytest.mark.parametrize("name", BREAKABLE)
def test_damaged_file_goes_on_at_true_times_and_is_marked_in_parts_too(tmp_path, name):
    path = breakable(tmp_path, name)
    places = videos.packet_places(path)
    videos.overwrite(path, places[38][0] + 20, max(3300, places[42][0] - places[38][0]))
    times, frames, damage = read(path)
    assert "damaged" in damage
    assert (np.diff(times) > 0).all()
    numbers = [number_of(frame) for frame in frames]
    assert numbers == np.round(times * FPS).tolist()  # none is patched from another
    assert {*range(33), *range(56, COUNT)} <= set(numbers)
    for cuts in ([1.3], [1.6], [1.9, 2.3]):
        np.testing.assert_equal(read(path, cuts=cuts), (times, frames, damage))


@pytest.mark.parametrize("name", ["b_frames.mp4", "b_frames.avi", "open_gop.mp4", "mpeg4.avi", "mpeg2.ts"])
def test_no_frame_shows_another_moment_wherever_the_damage_falls(tmp_path, name):
    path = breakable(tmp_path, name)
    whole = path.read_bytes()
    for start in np.random.default_rng(0).uniform(0.3, 0.7, 6) * len(whole):
        path.write_bytes(whole)
        times, frames, damage = read(videos.overwrite(path, int(start), 3000))
        assert "damaged" in damage
        assert [number_of(frame) for frame in frames] == np.round(times * FPS).tolist()
        assert len(times) >= 30


def test_matroska_that_loses_a_whole_cluster_is_marked(tmp_path):
    path = write(tmp_path / "a.mkv", numbered(), muxer={"cluster_time_limit": "700"})
    times, frames, damage = read(videos.overwrite(path, videos.packet_places(path)[36][0] - 8, 8))
    assert "damaged data near 1.4 s" in damage
    assert [number_of(frame) for frame in frames] == [*range(34), *range(54, COUNT)] == np.round(times * FPS).tolist()


def test_avi_with_a_damaged_index_is_read_without_it(tmp_path):
    path = breakable(tmp_path, "b_frames.avi")
    assert_whole(path, *read(videos.overwrite(path, path.stat().st_size - 600, 160), cuts=[2.5]))


@pytest.mark.parametrize("name", ["b_frames.mkv", "indexed.mp4"])
def test_decord_refuses_broken_files(tmp_path, name):
    pytest.importorskip("torch")
    pytest.importorskip("decord")
    path = breakable(tmp_path, name)
    place, size = videos.packet_places(path)[36]
    for broken in (lambda: videos.overwrite(path, place + size // 2, size), lambda: videos.cut_short(path, place)):
        with pytest.raises(VideoError, match=r"Decord would misread.*(damaged|cut short)"):
            read(broken(), "decord")


def test_a_frame_of_another_shape_is_not_stretched(tmp_path):
    wide, tall = write(tmp_path / "a.ts", numbered(30)), write(tmp_path / "b.ts", numbered(30, (96, 144)))
    (tmp_path / "c.ts").write_bytes(wide.read_bytes() + tall.read_bytes())
    times, frames, _ = read(tmp_path / "c.ts")
    assert number_of(frames[-1][:, 32:96]) == 29
    assert not frames[-1][:, :32].any()
    np.testing.assert_allclose(times, np.arange(60) / FPS)


def test_tags_in_an_old_encoding_do_no_harm(analyzer, tmp_path):
    path = write(tmp_path / "a.avi", numbered(3))
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert len(analyzer.video(path)) == 3


def sound_only(path):
    with av.open(str(path), "w") as file:
        videos.add_sound(file, 1)


def no_frames(path):
    places = videos.packet_places(write(path, numbered(5)))
    videos.overwrite(path, places[0][0], sum(size for _, size in places))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "give its frame rate"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("frame,yaw\n" * 99), "not a video"),
        (sound_only, "only audio"),
        (lambda path: videos.cut_short(write(path, numbered()), 5000), "index"),
        (no_frames, "no frame can be decoded"),
    ],
)
def test_unreadable_file_fails_with_its_cause(analyzer, tmp_path, make, cause):
    make(tmp_path / "clip.mp4")
    with pytest.raises(VideoError, match=cause) as caught:
        analyzer.video(tmp_path / "clip.mp4")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.m3u8", "clip.ffconcat"])
@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_is_never_followed(analyzer, tmp_path, name, text):
    write(tmp_path / "other.ts", numbered(10))
    (tmp_path / name).write_text(text)
    with pytest.raises(VideoError, match="playlist"):
        analyzer.video(tmp_path / name)


@pytest.mark.parametrize("name", ["concat:other.ts", "file:other.ts", "10:30 [a] %d.mp4", "-водитель 運転.MP4"])
def test_a_name_is_only_ever_a_local_file(analyzer, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "other.ts", numbered(10))
    with pytest.raises(VideoError, match="No such file"):
        analyzer.video(name)
    write(tmp_path / "own.mp4", numbered(3)).rename(name)
    assert len(analyzer.video(name)) == 3


def test_frames_over_the_limit_are_refused(analyzer, tmp_path):
    (tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W12000 H9000 F25:1 Ip A1:1 Cmono\nFRAME\n")
    with pytest.raises(VideoError, match="12000×9000 are over the limit of 40 million"):
        analyzer.video(tmp_path / "huge.y4m")


def test_the_limit_also_holds_after_a_size_change(analyzer, tmp_path, monkeypatch):
    path = INTACT["size_change.ts"](tmp_path / "a.ts", list(numbered()), FPS)
    monkeypatch.setattr("gpuface.video.picture.MAX_PIXELS", 20_000)
    with pytest.raises(VideoError, match="192×144 are over the limit"):
        analyzer.video(path)


def test_wrong_view_or_decoder_is_a_clear_error(analyzer, tmp_path):
    path = write(tmp_path / "a.mp4", numbered(1))
    with open_video(path) as video, pytest.raises(VideoError, match="outside the 128×96 frame"):
        video.frames(View(100, 0, 40, 40))
    with pytest.raises(GpufaceError, match="auto, pyav, decord, nvdec"):
        analyzer.video(path, "opencv")


def test_reading_needs_no_torch(tmp_path):
    code = (
        "import sys, gpuface.video as v; print(len(list(v.open_video(sys.argv[1]).frames())), 'torch' in sys.modules)"
    )
    path = write(tmp_path / "a.mp4", numbered(1))
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).split() == ["1", "False"]
