"""From a labels file to a comparison, a saved model and extra columns."""

import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from gpuface.core.columns import ANGLES
from gpuface.core.errors import GpufaceError, VideoError
from gpuface.pose_features import study
from gpuface.pose_features.features import clip_pictures, with_pose_columns
from gpuface.pose_features.labels import read_labels
from gpuface.pose_features.model import FEATURES, POINT_COLUMNS, Feature, PoseModel
from gpuface.pose_features.samples import gather, given_landmarks, run_pipeline
from gpuface.pose_features.study import Options
from gpuface.sheets.sheet import read_sheet, write_sheet
from gpuface.store.tables import read_frames
from gpuface.training.rendering.head import write_clip
from gpuface.training.rendering.sequences import RANGES, write_sequences

CPU = torch.device("cpu")


class Oracle:
    """Stands in for the pipeline: the labels' own landmarks, and their angles plus 2°."""

    device = CPU

    def __init__(self, labels):
        self.sheet = read_sheet(labels, ["clip"])

    def clip_columns(self, clip):
        own = np.array(self.sheet.text("clip")) == Path(clip).name.removeprefix("gray-")
        return {
            n: (self.sheet.numbers(n)[own] + 2 * (n in ANGLES)).astype(np.float32) for n in (*POINT_COLUMNS, *ANGLES)
        }


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_sequences(tmp_path_factory.mktemp("sequences"))


@pytest.fixture(scope="module")
def oracle(labels):
    return Oracle(labels)


@pytest.fixture(scope="module")
def gray_labels(labels):
    frames = clip_pictures(labels.with_name("sequence1.mp4"), colour=False)
    write_clip(labels.with_name("gray-sequence1.mp4"), (np.dstack([frame] * 3) for frame in frames), 30)
    return rewritten(labels, "gray.csv", lambda rows: [[f"gray-{row[0]}", *row[1:]] for row in rows[:122]])


def rewritten(labels, name, change):
    header, *rows = (line.split(",") for line in labels.read_text().splitlines())
    write_sheet(labels.with_name(name), header, change(rows))
    return labels.with_name(name)


def in_windows(columns, cuts):
    return ({name: values[a:b] for name, values in columns.items()} for a, b in pairwise(cuts))


def custom(model, clip, columns, cuts=(0, 122)):
    windows = list(with_pose_columns(model, clip, in_windows(columns, cuts), "cpu"))
    return np.column_stack([np.concatenate([window[f"custom_{name}"] for window in windows]) for name in ANGLES])


def test_the_best_feature_reaches_the_papers_best_on_the_rendered_sequences(labels, oracle, tmp_path):
    angles = read_labels(labels).angles
    assert len(angles) == 732 and np.allclose([angles.min(0), angles.max(0)], RANGES.T)
    result = study.compare(read_labels(labels), [Feature(name) for name in FEATURES], oracle, Options(max_epochs=60))
    assert (result.scores["cmhog"].test_error <= [2.7, 1.8, 1.6]).all()
    assert (result.scores["cmhog"].test_error < result.scores["chog"].test_error).all()
    assert all((s.left_out_error > s.test_error).all() for s in result.scores.values())
    assert result.baselines["default pipeline"] == pytest.approx([2, 2, 2], abs=1e-3)
    assert result.baselines["default pipeline, offset removed"] == pytest.approx([0, 0, 0], abs=1e-3)
    study.write_report(result, tmp_path)
    written = read_sheet(tmp_path / "comparison.csv", study.CSV_HEADER)
    assert written.numbers("test_error_deg")[12:15] == pytest.approx(result.scores["cmhog"].test_error, abs=0.051)
    assert (tmp_path / "comparison.png").stat().st_size > 10_000 and "whole sequences (6)" in study.as_text(result)


def test_the_delay_line_starts_afresh_in_each_sequence_of_a_clip(labels, oracle):
    halves = rewritten(labels, "halves.csv", lambda rows: [[r[0], int(r[2]) // 60, *r[2:]] for r in rows[:120:3]])
    read = read_labels(halves)
    for landmarks, distinct in ((run_pipeline(read, oracle)[0], 9), (given_landmarks(read), 3)):
        lines = gather(read, landmarks, [Feature("angles")], CPU).values["angles"].view(40, 9, 8)
        assert [len(lines[row].unique(dim=0)) for row in (0, 19, 20)] == [1, distinct, 1]


def test_alignment_removes_a_planted_offset_from_the_labels(labels, oracle):
    shifted = rewritten(
        labels, "shifted.csv", lambda rows: [[*r[:3], float(r[3]) + 25 * (r[1] == "3"), *r[4:]] for r in rows]
    )
    plain, aligned = (
        study.compare(
            read_labels(shifted), [Feature("angles")], oracle, Options(align_pairs=pairs, max_epochs=20, folds=6)
        )
        for pairs in (0, 15)
    )
    assert aligned.scores["angles"].left_out_error[0] < 0.5 * plain.scores["angles"].left_out_error[0]


def test_a_tracker_that_counts_the_other_way_does_not_make_the_default_pipeline_look_bad(labels, oracle, caplog):
    mirrored = rewritten(labels, "mirrored.csv", lambda rows: [[*r[:3], -float(r[3]), *r[4:]] for r in rows[:122]])
    caplog.set_level("INFO", "gpuface")
    result = study.compare(read_labels(mirrored), [Feature("angles")], oracle, Options(max_epochs=1, folds=2))
    assert result.baselines["default pipeline"] == pytest.approx([2, 2, 2], abs=1e-3)
    assert [line.split()[1] for line in caplog.messages if "opposite sign" in line] == ["yaw"]


@pytest.mark.parametrize("name", ["angles", "mhog", "cmhog"])
def test_a_saved_model_gives_its_angles_for_an_unseen_clip_however_it_is_cut(labels, oracle, tmp_path, name):
    others = rewritten(labels, "others.csv", lambda rows: [[*row[:5], 0, *row[6:]] for row in rows[122:]])
    study.train(read_labels(others), Feature(name), oracle, Options()).save(tmp_path / "model")
    model, clip = PoseModel.load(tmp_path / "model"), labels.with_name("sequence1.mp4")
    assert (model.angles, model.feature) == (("yaw", "pitch"), Feature(name))
    columns = oracle.clip_columns(clip)
    columns["x_30"][50:55] = np.nan
    whole = custom(model, clip, columns)
    assert np.isnan(whole[50:55]).all() and np.isnan(whole[:, 2]).all() and np.isfinite(whole).sum() == 2 * 117
    assert np.nanmean(np.abs(whole[:, 0] - columns["yaw"] + 2)) < 3.5
    assert np.allclose(custom(model, clip, columns, (0, 3, 3, 51, 54, 122)), whole, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("colour", [False, True])
def test_a_folder_of_frames_gives_the_pictures_of_its_rows(tmp_path, colour):
    for number in (8, 9, 11, 12):
        cv2.imwrite(str(tmp_path / f"{number}.png"), np.full((20, 20, 3), (0, 10 * number, 0), np.uint8))
    (tmp_path / "11.png").write_text("torn")
    levels = [picture.max() for picture in clip_pictures(tmp_path, colour, fps=15)]
    assert levels == pytest.approx(np.array([80, 90, 120]) * (1 if colour else 0.587), abs=1)


def test_colour_features_on_gray_video_are_a_clear_error(gray_labels, oracle, caplog):
    caplog.set_level("INFO", "gpuface")
    features = [Feature("hog"), Feature("chog")]
    with pytest.raises(GpufaceError, match=r"gray-sequence1\.mp4 is gray, but chog"):
        study.compare(read_labels(gray_labels), features, oracle, Options())
    with pytest.raises(GpufaceError, match="is gray, but cmhog"):
        study.train(read_labels(gray_labels), Feature("cmhog"), oracle, Options())
    result = study.compare(read_labels(gray_labels), features, oracle, Options(max_epochs=2, folds=3, skip_colour=True))
    assert list(result.scores) == ["hog"] and any("is gray" in line for line in caplog.messages)
    clip, model = (
        gray_labels.with_name("gray-sequence1.mp4"),
        PoseModel(features[1], ANGLES, np.zeros((3, 19, 24), "f")),
    )
    with pytest.raises(VideoError, match="is gray"):
        custom(model, clip, oracle.clip_columns(clip))


def test_a_model_file_of_format_1_opens_and_others_are_refused(tmp_path):
    def load(weights, **changes):
        about = {"format_version": 1, "feature": {"name": "hog", "grid": [2, 2], "delay": 9}, "angles": ["roll"]}
        save_file({"weights": weights}, tmp_path / "m", {"gpuface_pose_model": json.dumps(about | changes)})
        return PoseModel.load(tmp_path / "m")

    weights = np.ones((1, 19, 24), np.float32)
    assert load(weights).angles == ("roll",)
    with pytest.raises(GpufaceError, match="upgrade gpuface"):
        load(weights, format_version=2)
    for broken, changes in (
        (weights * np.nan, {}),
        (weights[:, 1:], {}),
        (weights, {"angles": ["tilt"]}),
        (weights, {"feature": 3}),
    ):
        with pytest.raises(GpufaceError, match="damaged"):
            load(broken, **changes)
    (tmp_path / "m").write_bytes(b"text")
    with pytest.raises(GpufaceError, match="damaged"):
        PoseModel.load(tmp_path / "m")


def test_labels_as_a_spreadsheet_saves_them(tmp_path):
    (tmp_path / "day").mkdir()
    (tmp_path / "day/a.mp4").touch()
    text = (
        "\ufeffRig 2\n\nYaw;Clip;Frame;Person;Sequence;Roll\n358,5;day\\a.mp4;7,0;Ann;1;\n;;;;;\n2;day/a.mp4;3;ann;1;\n"
    )
    (tmp_path / "l.csv").write_bytes(text.encode())
    read = read_labels(tmp_path / "l.csv")
    assert (read.frames.tolist(), read.angles.tolist(), read.angle_names) == ([3, 7], [[2], [-1.5]], ("yaw",))
    assert len(read.runs()) == 1 and set(read.sources) == {tmp_path / "day/a.mp4"}


def test_units_in_a_header_and_other_spellings_of_a_name_change_nothing(tmp_path):
    (tmp_path / "a").touch()
    text = "clip,frame,person,Yaw (°),pitch_deg,Roll [deg]\na,0,Zoé B,1,-100,179\na,1,ＺOE\u0301  b.,2,80,-178\n"
    (tmp_path / "l.csv").write_text(text, "utf-8")
    read = read_labels(tmp_path / "l.csv")
    assert read.angles.tolist() == [[1, -100, 179], [2, 80, 182]] and len(set(read.people)) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,frame,yaw\na,0,1", "clip or one named image"),
        ("clip,yaw\na,1", "named frame"),
        ("clip,frame,yaw", "has 0 rows"),
        ("clip,frame,yaw (rad)\na,0,1\na,1,2", "yaw, pitch or roll, in degrees"),
        ("clip,frame,yaw,yaw_deg\na,0,1,1\na,1,2,2", "two columns for yaw"),
        ("clip,frame,yaw\na,0,1\nb,1,2", "line 3: there is no file 'b'"),
        ("clip,frame,yaw\na,0,1\na,1.5,2", "line 3: frame must be a whole number"),
        ("clip,frame,yaw\na,0,1\na,1,-9999", "line 3: yaw must be in degrees"),
        ("clip,frame,yaw\na,0,1\n./a,0,2", "line 3: this frame is already listed on line 2"),
        ("clip,frame,yaw,sequence\na,0,1,s\na,1,2,", "line 3: sequence is empty"),
        ("clip,frame,yaw,x_36\na,0,1,5\na,1,2,5", "but not y_36"),
    ],
)
def test_bad_labels_are_named(tmp_path, text, message):
    (tmp_path / "a").touch()
    (tmp_path / "l.csv").write_text(text)
    with pytest.raises(GpufaceError, match=message):
        read_labels(tmp_path / "l.csv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:5], "5 rows have both a face and a yaw"),
        (lambda rows: [[*r[:2], int(r[2]) + 1, *r[3:]] for r in rows[:122]], "line 123: frame is 122, but .* 0 to 121"),
        (lambda rows: [[*r[:6], *(float(v) / 320 for v in r[6:])] for r in rows[:30]], "must be in pixels"),
    ],
)
def test_labels_that_do_not_fit_their_clip_are_named(labels, oracle, change, message):
    with pytest.raises(GpufaceError, match=message):
        study.train(read_labels(rewritten(labels, "bad.csv", change)), Feature("hog"), oracle, Options())


def gpuface(*arguments):
    return subprocess.run([sys.executable, "-m", "gpuface", *map(str, arguments)], capture_output=True, text=True)


def test_train_never_replaces_a_file_that_is_not_a_pose_model(labels):
    before, done = labels.read_bytes(), gpuface("pose-features", "train", labels, "-o", labels)
    assert done.returncode == 2 and "is not a pose model" in done.stderr and labels.read_bytes() == before


def test_train_then_run_adds_the_models_angles(labels, oracle, tmp_path):
    others, model = rewritten(labels, "five.csv", lambda rows: rows[122:]), tmp_path / "pose.safetensors"
    for arguments in (
        ("pose-features", "train", others, "-o", model),
        ("run", labels.with_name("sequence1.mp4"), "-o", tmp_path, "--pose-model", model, "--workers", 1),
    ):
        done = gpuface(*arguments)
        assert done.returncode == 0, done.stderr
    table, truth = read_frames(tmp_path / "sequence1.mp4.frames.parquet"), oracle.clip_columns("sequence1.mp4")
    assert all(np.abs(table[f"custom_{name}"] - truth[name] + 2).mean() < 5 for name in ANGLES)
