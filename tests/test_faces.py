"""`gpuface faces`, on a list of boxes and on a folder."""

import struct
import zlib

import cv2
import numpy as np
import pandas as pd
import pytest
from manual import FACE_COLUMNS
from results import landmark_error, landmarks
from stored_trips import gpuface

from gpuface import GpufaceError
from gpuface.core.pictures import PICTURE_SUFFIXES


@pytest.fixture
def photos(tmp_path, demo_frames):
    (tmp_path / "photos").mkdir()
    for number in (0, 9, 70):
        cv2.imwrite(str(tmp_path / f"photos/{number}.png"), demo_frames[number].numpy())
    return tmp_path / "photos"


def test_boxes_however_the_list_is_saved(photos, tmp_path, demo_truth):
    (photos / "clean.csv").write_text("image,x,y,w,h\n0.png,205.5,125,87,80\n70.png,190,120,87,80\n")
    saved = "\ufeffMy boxes;;;;\r\n\r\nImage;X;Y;W;H\r\n0.png;205,5;125;87;80\r\n;;;;\r\n70.png;190;120;87;80\r\n"
    (photos / "saved.csv").write_text(saved, encoding="utf-8")
    for name in ("clean", "saved"):
        gpuface("faces", photos / f"{name}.csv", "-o", tmp_path / f"{name}.parquet")
    found = pd.read_parquet(tmp_path / "clean.parquet")
    assert found.equals(pd.read_parquet(tmp_path / "saved.parquet"))
    assert (tuple(found.columns), found.image.tolist()) == (("image", *FACE_COLUMNS), ["0.png", "70.png"])
    assert landmark_error(found, landmarks(demo_truth)[[0, 70]]).max() < 4


def test_a_bad_picture_or_box_costs_only_its_row(photos, tmp_path):
    (photos / "some.csv").write_text("image,x,y,w,h\nlost.png,1,1,9,9\n0.png,205,125,87,80\n0.png,900,0,87,80\n")
    output = gpuface("faces", photos / "some.csv", "-o", tmp_path / "out.csv", status=1)
    assert "line 2: cannot read" in output and "line 4: the box lies" in output
    assert pd.read_csv(tmp_path / "out.csv").yaw.notna().tolist() == [False, True, False]


def test_the_face_is_found_in_each_picture_of_a_folder(photos, tmp_path, demo_frames, demo_truth):
    (photos / "day 2").mkdir()
    cv2.imwrite(str(photos / "day 2/LARGE.JPG"), cv2.resize(demo_frames[0].numpy(), None, fx=4, fy=4))
    cv2.imwrite(str(photos / "wall.png"), np.full((100, 100), 90, np.uint8))
    (photos / "day 2/again").symlink_to(photos)
    for name in ("torn.jpg", "._0.png", "phone.heic"):
        (photos / name).write_text("not a picture")
    output = gpuface("faces", photos, "-o", tmp_path / "out.parquet", status=1)
    assert "torn.jpg is damaged" in output and ".heic" in output and "6 rows" in output and "4 with a face" in output
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert found.image.tolist() == ["0.png", "9.png", "70.png", "day 2/LARGE.JPG", "torn.jpg", "wall.png"]
    assert tuple(found.columns) == ("image", *FACE_COLUMNS) and found[4:].drop(columns="image").isna().all(axis=None)
    assert landmark_error(found[:3], landmarks(demo_truth)[[0, 9, 70]]).max() < 4
    assert np.abs((landmarks(found)[3] - 1.5) / 4 - landmarks(found)[0]).mean() < 1


@pytest.mark.parametrize("suffix", PICTURE_SUFFIXES)
def test_every_format_is_read(tmp_path, demo_frames, suffix):
    picture = demo_frames[0].numpy()
    cv2.imwrite(str(tmp_path / f"face{suffix}"), np.dstack([picture] * 3) if suffix == ".ppm" else picture)
    assert "1 with a face" in gpuface("faces", tmp_path / f"face{suffix}", "-o", tmp_path / "out.csv")


def test_a_huge_picture_is_refused_from_its_header(photos, tmp_path):
    data = bytearray((photos / "9.png").read_bytes())
    data[16:24] = struct.pack(">II", 30000, 30000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (photos / "9.png").write_bytes(data)
    output = gpuface("faces", photos, "-o", tmp_path / "out.csv", status=1)
    assert "9.png is 30000×30000, over the limit" in output and "2 with a face" in output


def test_a_pictures_row_does_not_depend_on_the_others(analyzer, demo_frames):
    sizes = np.random.default_rng(0).integers((300, 230), (480, 360), (12, 2)).tolist()
    zooms = np.geomspace(0.6, 3, len(sizes))
    pictures = [
        cv2.resize(frame[:height, :width], None, fx=zoom, fy=zoom)
        for frame, (width, height), zoom in zip(demo_frames[::25].numpy(), sizes, zooms, strict=True)
    ]
    together = analyzer.faces(pictures).to_pandas()
    alone = pd.concat([analyzer.faces([picture]).to_pandas() for picture in pictures])
    assert together.interocular_px.to_numpy() == pytest.approx(35 * zooms, rel=0.15)
    assert landmark_error(together, landmarks(alone)).max() < 0.2


def test_one_picture_will_do_and_an_empty_folder_is_named(photos, tmp_path):
    gpuface("faces", photos / "0.png", "-o", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").dropna(subset="yaw").image.tolist() == ["0.png"]
    (tmp_path / "empty").mkdir()
    with pytest.raises(GpufaceError, match="holds no pictures"):
        gpuface("faces", tmp_path / "empty", "-o", tmp_path / "out.csv")


def test_a_users_file_is_not_overwritten(photos):
    (photos / "mine.csv").write_text(text := "image,x,y,w,h\n0.png,205,125,87,80\n")
    with pytest.raises(GpufaceError, match="choose another name"):
        gpuface("faces", photos / "mine.csv", "-o", photos / "mine.csv")
    assert (photos / "mine.csv").read_text() == text
