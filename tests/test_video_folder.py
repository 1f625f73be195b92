"""Folders of numbered frames."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuface.core.errors import VideoError
from gpuface.video import open_video


def folder_of(folder, levels_by_name):
    for name, level in levels_by_name.items():
        (folder / name).write_bytes(cv2.imencode(".png", np.full((24, 32), level, np.uint8))[1].tobytes())
    return folder


def read(folder, fps=10):
    with open_video(folder, fps=fps) as video:
        return [(round(time_s * fps), int(frame.max())) for time_s, frame in video.frames()], video.damage


@given(
    st.sets(st.integers(0, 120), min_size=1, max_size=8),
    st.sampled_from(["{}.png", "frame_{:05}.PNG", "cam2_{}_640x480.png", "P07 ({}).png"]),
)
def test_the_changing_number_gives_order_and_time(tmp_path_factory, numbers, pattern):
    folder = folder_of(tmp_path_factory.mktemp("frames"), {pattern.format(number): number for number in numbers})
    frames, damage = read(folder)
    assert frames == [(number - min(numbers), number) for number in sorted(numbers)]
    assert (damage is None) == (len(numbers) == max(numbers) - min(numbers) + 1)


def test_what_is_missing_or_unreadable_is_named_and_other_files_are_passed_over(tmp_path):
    folder_of(tmp_path, {"1.png": 1, "2.png": 2, "3.png": 3, "._2.png": 9, "cover.png": 9, "labels1.txt": 9})
    assert read(tmp_path) == ([(0, 1), (1, 2), (2, 3)], None)
    (tmp_path / "2.png").write_bytes(b"")
    assert read(tmp_path) == ([(0, 1), (2, 3)], "2.png, at 0.1 s, cannot be read as a picture")
    (tmp_path / "2.png").unlink()
    assert read(tmp_path) == ([(0, 1), (2, 3)], "frame 2 is missing, at 0.1 s")


def test_a_frame_of_another_size_is_fitted_into_the_first(tmp_path):
    cv2.imwrite(str(folder_of(tmp_path, {"1.png": 1}) / "2.png"), np.full((48, 32), 200, np.uint8))
    with open_video(tmp_path, fps=10) as video:
        [(_, frame)] = video.frames(start_s=0.1)
    assert frame.tolist() == [[0] * 8 + [200] * 16 + [0] * 8] * 24


@pytest.mark.parametrize(
    ("names", "fps", "message"),
    [
        (["1.png"], None, "--fps"),
        (["1.png"], 0, "above 0"),
        (["cover.png"], 10, "no numbered pictures"),
        (["1.png", "01.png"], 10, "both frame 1"),
        (["left1.png", "right2.png"], 10, "not frames of one clip"),
        (["cam1_1.png", "cam1_2.png", "cam2_1.png"], 10, "not frames of one clip"),
        (["1612345678000.png", "1612345699000.png"], 10, "cannot be a count of frames"),
    ],
)
def test_a_folder_that_is_not_one_clip_is_refused(analyzer, tmp_path, names, fps, message):
    with pytest.raises(VideoError, match=message):
        analyzer.video(folder_of(tmp_path, dict.fromkeys(names, 0)), fps=fps)
