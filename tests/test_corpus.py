"""Reading a corpus: its mistakes as `gpuface train` names them, and the geometry of what is read."""

from types import SimpleNamespace

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from manual import ANGLES, GAPS
from stored_trips import gpuface

from gpuface import GpufaceError
from gpuface.core.geometry import MIRRORED, rotation_from_angles
from gpuface.training import corpus as pts
from gpuface.training.corpus import Lids, load_corpus
from gpuface.training.exemplars import ict_shapes, normalised
from gpuface.training.head import load_head

HEAD = load_head()
MEAN = normalised(HEAD.landmarks)
EXEMPLARS = torch.from_numpy(normalised(ict_shapes(HEAD, MEAN, 200, np.random.default_rng(0)))).float()


@pytest.fixture(autouse=True)
def exemplars_of_the_same_head(monkeypatch):
    monkeypatch.setattr(pts, "load_model", lambda _: SimpleNamespace(exemplars=EXEMPLARS))


def face(angles=(0, 0, 0), interocular=120, centre=(400, 300)):
    rotation = rotation_from_angles(torch.tensor(angles, dtype=torch.float32)).numpy()
    return (interocular * MEAN @ rotation[:2].T + centre).astype(np.float32)


def pts_text(points, line="{:.3f} {:.3f}"):
    return "version: 1\nn_points:  68\n{\n" + "\n".join(line.format(*point) for point in points + 1) + "\n}\n"


def save(folder, points, picture="a.png", labels="a.pts"):
    folder.mkdir(parents=True, exist_ok=True)
    rows, columns = np.mgrid[:600, :800]
    spot = 255 * np.exp(-((columns - points[30, 0]) ** 2 + (rows - points[30, 1]) ** 2) / 100)
    (folder / picture).write_bytes(cv2.imencode(".png", spot.round().astype(np.uint8))[1])
    (folder / labels).write_text(pts_text(points))


def refused(folder, message):
    with pytest.raises(GpufaceError, match=message):
        gpuface("train", folder, "-o", folder / "model")


@given(st.floats(-80, 80), st.floats(-30, 30), st.floats(-60, 60))
def test_pose_and_size_follow_from_the_points(yaw, pitch, roll):
    points = face((yaw, pitch, roll))
    angles, interocular, landmarks = pts.fit_face(points, EXEMPLARS, "a.pts")
    assert angles == pytest.approx([yaw, pitch, roll], abs=3)
    assert interocular == pytest.approx(120, rel=0.04)
    assert np.abs(landmarks - points).max() < 10


def test_a_jaw_marked_on_the_outline_goes_back_to_the_bone():
    points = face((40, 0, 0))
    marked = points.copy()
    marked[:7, 0] -= 30
    assert np.abs(pts.fit_face(marked, EXEMPLARS, "a.pts")[2] - points).max() < 8


@pytest.mark.parametrize("interocular", [30, 97, 120])
def test_large_photos_are_cut_and_reduced_with_their_landmarks(tmp_path, interocular):
    save(tmp_path / "day/one", face((45, 5, -10), interocular), "IMG.PNG", "img.PTS")
    (tmp_path / "day/._img.pts").write_bytes(b"\0\5")
    (tmp_path / "Backgrounds").mkdir()
    cv2.imwrite(str(tmp_path / "Backgrounds/wall.jpg"), np.zeros((512, 1024, 3), np.uint8))
    corpus = load_corpus(tmp_path)
    assert len(corpus) == 1 and [photo.shape for photo in corpus.backgrounds] == [(128, 256)]
    assert corpus.interocular[0] == pytest.approx(min(interocular, 40), rel=0.04)
    assert max(corpus.faces[0].image.shape) <= 161
    spot = cv2.moments(corpus.faces[0].image)
    assert corpus.landmarks[0, 30] == pytest.approx(np.array([spot["m10"], spot["m01"]]) / spot["m00"], abs=0.05)
    assert corpus.gaps[0] == pytest.approx([np.nan, 0.127, 0.01], abs=0.015, nan_ok=True)


def test_a_group_photo_has_one_file_for_each_face(tmp_path):
    save(tmp_path, face(centre=(200, 300)), "group.jpg", "group_1.pts")
    save(tmp_path, face((20, 0, 0)), "group.jpg", "group_2.pts")
    assert load_corpus(tmp_path).angles[:, 0] == pytest.approx([0, 20], abs=2)


@pytest.mark.parametrize(
    "retype",
    [
        lambda p: "\ufeff" + pts_text(p).replace("\n", "\r\n\r\n"),
        lambda p: pts_text(p, "  {:.3f}\t{:.3f}  ").upper(),
        lambda p: pts_text(p, "{:.3f},{:.3f}"),
        lambda p: pts_text(p, "{:.3f}, {:.3f},"),
        lambda p: pts_text(p, "{:.3f};{:.3f}").replace(".", ","),
        lambda p: pts_text(p).replace(".", ","),
        lambda p: pts_text(p, "{:e} {:e}").partition("{")[2].rstrip("}\n"),
    ],
)
def test_pts_files_as_people_save_them(tmp_path, retype):
    (tmp_path / "a.pts").write_bytes(retype(face()).encode())
    assert pts.read_pts(tmp_path / "a.pts") == pytest.approx(face(), abs=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (pts_text(face()[:49]), "has 49 points"),
        ("", "has 0 points"),
        (pts_text(face()).replace("\n}", "\n1 nan"), "line 72"),
        (pts_text(face(), "{:.1f} {:.1f} 0"), "line 4"),
        (pts_text(face() / 800), "must be in pixels"),
        (pts_text(face() * 0), "must be in pixels"),
        (pts_text(face() * 3), "outside their picture of 800×600"),
        (pts_text(face()[list(MIRRORED)]), "iBUG order"),
        (pts_text(np.random.default_rng(0).permutation(face())), "iBUG order"),
    ],
    ids=range(9),
)
def test_bad_points_are_named(tmp_path, text, message):
    save(tmp_path, face())
    (tmp_path / "a.pts").write_text(text)
    refused(tmp_path, rf"a\.pts.*{message}")


def test_missing_and_damaged_files_are_named(tmp_path):
    refused(tmp_path / "nowhere", "not a folder")
    refused(tmp_path, "no labelled faces")
    save(tmp_path, face(), "b.png")
    refused(tmp_path, "needs one picture")
    (tmp_path / "a.jpg").write_bytes(b"")
    refused(tmp_path, r"a\.jpg is damaged")
    (tmp_path / "faces.parquet").write_text("no")
    refused(tmp_path, r"faces\.parquet is not a table")


def test_tables_and_pts_files_add_up(tmp_path):
    image = cv2.imencode(".jpg", np.zeros((96, 96), np.uint8))[1].tobytes()
    row = {"image": image, "landmarks": face().ravel().tolist(), "interocular_px": 36.0}
    row |= dict.fromkeys(ANGLES, 7.0) | dict.fromkeys(GAPS, 0.1)
    pq.write_table(pa.Table.from_pylist([row, row | {"mouth_gap": None}]), tmp_path / "faces.parquet")
    pq.write_table(pa.Table.from_pylist([{"image": image}]), tmp_path / "backgrounds.parquet")
    save(tmp_path, face())
    corpus = load_corpus(tmp_path)
    assert corpus.angles[:, 0] == pytest.approx([7, 7, 0], abs=1) and len(corpus.backgrounds) == 1
    assert np.isnan(corpus.subset(np.array([1])).gaps[0, 2]) and (corpus.person == -1).all()
    pq.write_table(pa.Table.from_pylist([row, row | {"yaw": None}]), tmp_path / "faces.parquet")
    refused(tmp_path, "row 2 lacks")


def test_the_shipped_exemplars_give_the_pose(tmp_path, monkeypatch):
    monkeypatch.undo()
    save(tmp_path, face((25, 0, 10)))
    assert load_corpus(tmp_path).angles[0] == pytest.approx([25, 0, 10], abs=7)


def face_table(ids, **more):
    picture = cv2.imencode(".png", np.zeros((96, 96), np.uint8))[1].tobytes()
    row = {"image": picture, "landmarks": face(interocular=36, centre=(48, 48)).ravel().tolist(), "interocular_px": 36}
    row |= dict.fromkeys((*ANGLES, *GAPS), 0.1)
    return pa.table({name: [value] * len(ids) for name, value in row.items()} | {"id": ids} | more)


def gazes(corpus):
    return {row: list(face.gaze) for row, face in enumerate(corpus.faces) if np.isfinite(face.gaze).any()}


def test_gaze_comes_from_a_face_table_or_from_one_in_another_folder(tmp_path):
    faces, eyes = tmp_path / "faces", tmp_path / "eyes"
    faces.mkdir()
    eyes.mkdir()
    pq.write_table(face_table([1, 2], gaze_yaw=[None, 5], gaze_pitch=[0, -6]), faces / "a.parquet")
    pq.write_table(face_table([3, 4]), faces / "b.parquet")
    labels = {"id": [4, 3], "gaze_yaw": [20, 30], "gaze_pitch": [7, 8], "gaze_spread_deg": [2, 15]}
    pq.write_table(pa.table(labels), eyes / "gaze.parquet")
    strip = cv2.imencode(".png", np.full((80, 160, 3), (0, 0, 200), np.uint8))[1].tobytes()
    pq.write_table(pa.table({"id": [3], "image": [strip], "offset_x": [-16], "offset_y": [-30]}), eyes / "s.parquet")
    corpus = load_corpus(eyes, faces)
    assert gazes(corpus) == {1: [5, -6], 3: [20, 7]}
    assert (corpus.faces[2].close_up.red == 200).all()
    part = corpus.subset(np.array([2, 3]))
    assert list(gazes(part)) == [1] and [bool(face.close_up) for face in part.faces] == [True, False]
    assert load_corpus(eyes, faces).checksum() == corpus.checksum() != load_corpus(faces).checksum()


def test_a_gaze_sheet_names_pts_faces_by_their_pictures(tmp_path):
    save(tmp_path / "day", face(), "One.png", "One.pts")
    save(tmp_path, face(), "two.png", "two.pts")
    (tmp_path / "Gaze.csv").write_text("ID;Gaze yaw;Gaze pitch\nday\\one.PNG;12,5;-3\ntwo;;\n")
    assert gazes(load_corpus(tmp_path)) == {0: [12.5, -3]}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("b,1,2", "'b', which must name one face"), ("a,1,2\na.png,1,2", "two rows"), ("a,120,2", "beyond 90°")],
)
def test_a_bad_gaze_label_names_the_cause(tmp_path, rows, cause):
    save(tmp_path, face())
    (tmp_path / "gaze.csv").write_text(f"id,gaze_yaw,gaze_pitch\n{rows}\n")
    refused(tmp_path, cause)


def test_a_lids_sheet_labels_faces_and_an_unknown_word_is_named(tmp_path):
    pq.write_table(face_table([1, 2, 3]), tmp_path / "faces.parquet")
    (tmp_path / "Lids.csv").write_text("ID;Lids\n3; Shut\n1;downcast\n")
    corpus = load_corpus(tmp_path)
    assert [face.lids for face in corpus.faces] == [Lids.DOWN, None, Lids.SHUT]
    assert [face.lids for face in corpus.subset(np.array([2, 1])).faces] == [Lids.SHUT, None]
    (tmp_path / "Lids.csv").write_text("id,lids\n3,asleep\n")
    refused(tmp_path, "open, narrow, downcast, shut, not 'asleep'")
