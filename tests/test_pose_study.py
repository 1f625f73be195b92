"""`gpuface pose-features`: from a labels file to a comparison, a saved model and extra columns."""

import json
import shutil

import av
import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from stored_trips import gpuface
from typer.testing import CliRunner
from videos import write

from gpuface import GpufaceError, load, rendering, run

ANGLES = ["yaw", "pitch", "roll"]
CUSTOM = [f"custom_{name}" for name in ANGLES]
QUICK = ("--features", "angles", "--max-epochs", 1, "--folds", 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The six rendered sequences with labels.csv, and the first again in gray."""
    folder = tmp_path_factory.mktemp("sequences")
    assert CliRunner().invoke(rendering.app, ["sequences", str(folder)]).exit_code == 0
    with av.open(folder / "sequence1.mp4") as clip:
        write(folder / "gray.mp4", np.stack([frame.to_ndarray(format="gray") for frame in clip.decode()]), fps=30)
    return folder


@pytest.fixture
def labels(folder):
    return pd.read_csv(folder / "labels.csv").copy()  # in one block, or pandas warns of each new column


def saved(folder, labels):
    if isinstance(labels, str):
        (folder / "own.csv").write_bytes(labels.encode())
    else:
        labels.to_csv(folder / "own.csv", index=False)
    return folder / "own.csv"


def compare(folder, labels, *options):
    """Returns comparison.csv by feature, and what the command printed."""
    printed = gpuface("pose-features", "compare", saved(folder, labels), "-o", folder / "study", *options)
    return pd.read_csv(folder / "study/comparison.csv", index_col="feature"), printed


def train(folder, labels, *options):
    gpuface("pose-features", "train", saved(folder, labels), "-o", folder / "model", *options)
    return folder / "model"


def quick_model(folder, labels, landmarks="file"):
    """Any change in the angles, in their order or in their delay lines changes these bytes."""
    return train(folder, labels, "--feature", "angles", "--max-epochs", 1, "--landmarks", landmarks).read_bytes()


def test_the_best_feature_reaches_the_papers_best_on_the_rendered_sequences(folder, labels):
    assert len(labels) == 732
    assert np.allclose(labels[ANGLES].agg(["min", "max"]), [(-16.3, -27.5, -18.9), (31.1, 17.1, 23.2)])
    scores, printed = compare(folder, labels, "--max-epochs", 60)
    errors, features = scores.test_error_deg, scores.dropna()
    assert (errors["cmhog"] <= [2.7, 1.8, 1.6]).all() and (errors["cmhog"].values < errors["chog"].values).all()
    assert len(features) == 15 and (features.left_out_error_deg > features.test_error_deg).all()
    assert (folder / "study/comparison.png").stat().st_size > 10_000 and "whole sequences (6)" in printed


@pytest.mark.parametrize("sign", [1, -1])
def test_the_default_pipeline_is_scored_in_the_trackers_sign(folder, labels, analyzer, sign):
    tracked = labels[:122].copy()
    tracked[ANGLES] = (analyzer.video(folder / "sequence1.mp4").to_pandas()[ANGLES] - 2) * [sign, 1, 1]
    scores, printed = compare(folder, tracked, *QUICK, "--device", "cpu")
    assert scores.test_error_deg["default pipeline"].tolist() == [2, 2, 2]
    assert scores.test_error_deg["default pipeline, offset removed"].tolist() == [0, 0, 0]
    assert [line.split()[1] for line in printed.splitlines() if "opposite sign" in line] == ["yaw"] * (sign < 0)


@pytest.mark.parametrize("landmarks", ["file", "gpuface"])
def test_the_delay_line_starts_afresh_in_each_sequence_of_a_clip(folder, labels, landmarks):
    shutil.copy(folder / "sequence1.mp4", folder / "the same.mp4")
    whole = labels[:120:3]
    halves = whole.assign(sequence=whole.frame // 60)
    two_clips = whole.assign(clip=np.where(whole.frame < 60, "sequence1.mp4", "the same.mp4"))
    models = [quick_model(folder, each, landmarks) for each in (whole, halves, two_clips)]
    assert models[0] != models[1] == models[2]


def test_frames_without_labels_fill_the_delay_line_unless_the_landmarks_are_the_files(folder, labels):
    all_listed, few_listed = labels[:118].copy(), labels[:118:3]
    all_listed.loc[all_listed.frame % 3 > 0, ANGLES] = np.nan
    assert quick_model(folder, all_listed, "gpuface") == quick_model(folder, few_listed, "gpuface")
    assert quick_model(folder, all_listed, "file") != quick_model(folder, few_listed, "file")


def test_alignment_removes_a_planted_offset_from_the_labels(folder, labels):
    labels.loc[labels.sequence == 3, "yaw"] += 25
    options = ("--features", "angles", "--max-epochs", 20, "--folds", 6)
    (plain, _), (aligned, printed) = compare(folder, labels, *options), compare(folder, labels, *options, "--pairs", 15)
    assert aligned.left_out_error_deg.iloc[0] < 0.5 * plain.left_out_error_deg.iloc[0]
    assert printed.count("Aligned sequence") == 5


def test_train_then_run_adds_the_models_angles(folder, labels, tmp_path):
    model = train(folder, labels[122:])
    gpuface("run", folder / "sequence1.mp4", "-o", tmp_path, "--pose-model", model, "--workers", 1)
    found = load(tmp_path)["sequence1.mp4"].frames[CUSTOM].to_numpy()
    assert (np.abs(found - labels[:122][ANGLES].to_numpy()).mean(0) < 5).all()


@pytest.mark.parametrize("name", ["angles", "mhog", "cmhog"])
def test_a_saved_model_gives_its_angles_for_an_unseen_clip_however_it_is_cut(folder, labels, name):
    from gpuface.pose_features.model import PoseModel
    from gpuface.video import open_video

    model = train(folder, labels[122:].assign(roll=0), "--feature", name, "--landmarks", "file")
    with safe_open(model, "numpy") as file:
        about = json.loads(file.metadata()["gpuface_pose_model"])
    assert (about["angles"], about["feature"]) == (["yaw", "pitch"], {"name": name, "grid": [2, 2], "delay": 9})
    unseen = labels[:122].copy()
    unseen.loc[50:54, "x_30"] = np.nan

    def custom(*cuts):
        columns = {name: np.split(values.to_numpy(), cuts) for name, values in unseen.items()}
        windows = (dict(zip(columns, window, strict=True)) for window in zip(*columns.values(), strict=True))
        with open_video(folder / "sequence1.mp4") as video:
            return pd.concat(map(pd.DataFrame, PoseModel.load(model).add(windows, video, "cpu")))[CUSTOM].to_numpy()

    whole = custom()
    assert np.isnan(whole[50:55]).all() and np.isnan(whole[:, 2]).all() and np.isfinite(whole).sum() == 2 * 117
    assert np.nanmean(np.abs(whole[:, 0] - unseen.yaw)) < 3.5
    assert np.allclose(custom(3, 3, 51, 54), whole, atol=1e-3, equal_nan=True)


def test_colour_features_on_gray_video_are_a_clear_error(folder, labels):
    gray = labels[:122].assign(clip="gray.mp4")
    with pytest.raises(GpufaceError, match=r"gray\.mp4 is gray, but chog"):
        compare(folder, gray, "--features", "hog,chog")
    with pytest.raises(GpufaceError, match="is gray, but cmhog"):
        train(folder, gray, "--feature", "cmhog", "--landmarks", "file")
    scores, printed = compare(folder, gray, "--max-epochs", 2, "--folds", 3)
    assert list(scores.inputs.dropna().index.unique()) == ["angles", "hog", "mhog"] and "is gray" in printed


def model_file(path, weights, **changes):
    about = {"format_version": 1, "feature": {"name": "chog", "grid": [2, 2], "delay": 9}, "angles": ["roll"]}
    save_file({"weights": weights.astype(np.float32)}, path, {"gpuface_pose_model": json.dumps(about | changes)})
    return path


def test_a_model_file_of_format_1_runs_on_colour_and_fails_a_gray_clip(folder, tmp_path):
    clips, model = [folder / "sequence1.mp4", folder / "gray.mp4"], model_file(tmp_path / "m", np.ones((1, 19, 24)))
    report = run(clips, tmp_path / "out", pose_model=model, workers=1)
    assert report.done == 1 and "is gray" in str(report.failures)
    assert load(tmp_path / "out")["sequence1.mp4"].frames[CUSTOM].count().tolist() == [0, 0, 122]


def test_other_model_files_are_refused(folder, tmp_path):
    def refused(message, model):
        with pytest.raises(GpufaceError, match=message):
            run(folder / "sequence1.mp4", tmp_path / "out", pose_model=model)

    path, weights = tmp_path / "m", np.ones((1, 19, 24))
    refused("upgrade gpuface", model_file(path, weights, format_version=2))
    refused("damaged", model_file(path, weights * np.nan))
    refused("damaged", model_file(path, weights[:, 1:]))
    refused("damaged", model_file(path, weights, angles=["tilt"]))
    refused("damaged", model_file(path, weights, feature=3))
    path.write_bytes(b"text")
    refused("damaged", path)


def test_train_never_replaces_a_file_that_is_not_a_pose_model(folder):
    path = folder / "labels.csv"
    before = path.read_bytes()
    with pytest.raises(GpufaceError, match="is not a pose model"):
        gpuface("pose-features", "train", path, "-o", path)
    assert path.read_bytes() == before


def test_compare_never_replaces_its_labels(folder):
    path = shutil.copy(folder / "labels.csv", folder / "comparison.csv")
    with pytest.raises(GpufaceError, match="would be lost"):
        gpuface("pose-features", "compare", path, "-o", folder)


def test_labels_as_a_spreadsheet_saves_them(folder, labels):
    (folder / "day").mkdir()
    shutil.copy(folder / "sequence1.mp4", folder / "day/a.mp4")
    plain = labels[:30].drop(columns=["pitch", "roll"]).copy().assign(yaw=np.arange(30) - 14.5)
    odd = plain.assign(
        yaw=plain.yaw % 360,
        frame=plain.frame.astype(float),
        clip=["day\\a.mp4", "day/a.mp4"] * 15,
        person=["Ann", "ann"] * 15,
        roll=np.nan,
    )
    text = odd[::-1].rename(columns=str.capitalize).to_csv(index=False, sep=";", decimal=",")
    assert quick_model(folder, "\ufeffRig 2\n\n" + text.replace("\n", "\n;;;;;\n", 3)) == quick_model(folder, plain)


def test_units_in_a_header_and_other_spellings_of_a_name_change_nothing(folder, labels):
    plain = labels[:30].assign(pitch=[-100, 80] * 15, roll=[179, 182] * 15)
    odd = plain.assign(roll=[179, -178] * 15, person=["Zoé B", "ＺOE\u0301  b."] * 15)
    odd = odd.rename(columns={"yaw": "Yaw (°)", "pitch": "pitch_deg", "roll": "Roll [deg]"})
    assert quick_model(folder, odd) == quick_model(folder, plain)
    scores, _ = compare(folder, odd, *QUICK)
    assert scores.test_error_deg["constant guess"].tolist()[1:] == [90, 1.5]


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
    with pytest.raises(GpufaceError, match=message):
        compare(tmp_path, text)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda labels: labels[:5], "5 rows have both a face and a yaw"),
        (lambda labels: labels[:122].assign(frame=range(1, 123)), "line 123: frame is 122, but .* 0 to 121"),
        (lambda labels: labels[:30].assign(**labels.filter(regex="^[xy]_") / 320), "must be in pixels"),
    ],
)
def test_labels_that_do_not_fit_their_clip_are_named(folder, labels, change, message):
    with pytest.raises(GpufaceError, match=message):
        train(folder, change(labels), "--feature", "hog", "--landmarks", "file")
