import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from stored_trips import gpuface, store
from trips import Trip

from gpuface import GpufaceError

HEAD, ELSEWHERE = [50, 30, 60, 70], [0, 0, 20, 20]
LANDMARKS = [f"{axis}_{number}" for axis in "xy" for number in range(68)]


@pytest.fixture
def folder(tmp_path):
    """Ten frames with yaw -20 and eyes at 0.1; no head in the last two."""
    store(tmp_path / "out", "car/a.mp4", Trip(10, 1, noise=0).lose_head(8, 10).columns())
    return tmp_path / "out"


def evaluate(results, labels, *options):
    path, output = results.parent / "labels.csv", results.parent / "scores"
    path.write_text(labels) if isinstance(labels, str) else labels.to_csv(path, index=False)
    gpuface("evaluate", results, path, "-o", output, *options)
    return {path.stem.removeprefix("evaluation-"): pd.read_csv(path) for path in output.glob("*.csv")}


def test_heads_after_each_step(folder, monkeypatch):
    steps = {
        "detection": [[0, *HEAD], [0, 52, 31, 60, 70], [0, *ELSEWHERE], [1, *HEAD], [3, *HEAD], [5, *ELSEWHERE]],
        "elimination": [[0, *HEAD]],
        "tracking": [[0, *HEAD], [1, *HEAD], [2, *HEAD], [8, *ELSEWHERE]],
    }
    engine = SimpleNamespace(
        model_hash="made-up", head_steps=lambda path, **_: {name: np.array(rows, float) for name, rows in steps.items()}
    )
    monkeypatch.setitem(sys.modules, "gpuface.engine.pipeline", SimpleNamespace(Engine=lambda config, device: engine))
    labels = "clip,frame,x,y,w,h\n" + "".join(f"a,{frame},50,30,60,70\n" for frame in (0, 1, 2, 8)) + "a,3,,,,\n"
    heads = evaluate(folder, labels)["heads"]
    assert heads.values.tolist() == [
        ["detection", 2, 2, 2, 0.5, 0.5],
        ["elimination", 1, 0, 3, 1, 0.25],
        ["tracking", 3, 1, 1, 0.75, 0.75],
        ["result", 3, 1, 1, 0.75, 0.75],
    ]
    engine.model_hash = "newer"
    with pytest.raises(GpufaceError, match="another model"):
        evaluate(folder, labels)
    assert evaluate(folder, labels, "--no-steps")["heads"].step.tolist() == ["result"]


def test_steps_are_not_taken_from_a_video_that_changed(tmp_path):
    store(tmp_path / "out", "a.mp4", Trip(1).columns(), "libx264")
    (tmp_path / "videos/a.mp4").write_text("another")
    with pytest.raises(GpufaceError, match=r"a\.mp4: this is not the video .* --no-steps"):
        evaluate(tmp_path / "out", "clip,frame,x,y,w,h\na,0,50,30,60,70")


def test_a_missing_answer_is_never_within_the_limit(folder):
    scores = evaluate(folder, "Clip;Frame;Yaw\ncar/a.mp4;0;-22,5\ncar/a.mp4;1;-10\na.mp4;2;20\na;3;\na;9;-20\n")
    assert scores["errors"].values.tolist() == [["yaw", "pose", "degrees", 4, 0.75, 10, 15, 0.5]]
    assert scores["curves"].set_index("error").share_within[[2, 2.5, 45]].tolist() == [0, 0.25, 0.75]
    assert (folder.parent / "scores/evaluation.png").read_bytes().startswith(b"\x89PNG")


def test_a_row_with_a_yaw_and_no_box_does_not_say_that_there_is_no_head(folder):
    labels = "clip,frame,x,y,w,h,yaw\na,0,50,30,60,70,\na,1,,,,,-20\na,2,,,,,\n"
    heads = evaluate(folder, labels, "--no-steps")["heads"]
    assert heads[["found", "false", "missed"]].values.tolist() == [[1, 1, 0]]


def test_every_angle_is_scored_and_other_columns_are_named(folder, caplog):
    frames = pd.read_parquet(folder / "car/a.mp4.frames.parquet").iloc[0]
    offsets = {"yaw": 1, "pitch": -2, "roll": 3, "gaze_yaw": 4, "gaze_pitch": -12}
    labels = {"clip": "a", "frame": 0, "Tilt": 3} | {name: frames[name] + by for name, by in offsets.items()}
    errors = evaluate(folder, pd.DataFrame([labels]))["errors"]
    assert errors.quantity.tolist() == ["yaw", "pitch", "roll", "gaze yaw", "gaze pitch"]
    assert errors.median_error.tolist() == [1, 2, 3, 4, 12]
    assert errors.within_limit.tolist() == [1, 1, 1, 1, 0]
    assert "not scored: Tilt" in caplog.text


def test_gaps_are_scored_from_their_columns_and_from_landmarks(tmp_path):
    face = dict.fromkeys(["yaw", "pitch", "roll", *LANDMARKS], 0.0)
    face |= {"interocular_px": 60, "right_eye_gap": 0.1, "left_eye_gap": np.nan}
    face |= {"mouth_gap": 0.5, "y_40": 8, "y_41": 8, "y_46": 8, "y_47": 8, "y_66": 10}
    pd.DataFrame([face], dtype=np.float32).assign(image="a.jpg").to_parquet(tmp_path / "faces.parquet")
    marks = dict.fromkeys(LANDMARKS, 0) | {"y_40": 6, "y_41": 6, "y_46": 6, "y_47": 6, "y_66": 24}
    for labels in (marks, {"right_eye_gap": 0.1, "left_eye_gap": 0.1, "mouth_gap": 0.4}):
        errors = evaluate(tmp_path / "faces.parquet", pd.DataFrame([{"image": "a.jpg", **labels}]))["errors"]
        assert errors[["quantity", "from", "answered", "median_error", "within_limit"]].values.tolist() == [
            ["eyelid gap", "gap columns", 0.5, 0, 0.5],
            ["eyelid gap", "landmarks", 1, 1, 1],
            ["mouth gap", "gap columns", 1, 3, 1],
            ["mouth gap", "landmarks", 1, 7, 0],
        ]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("clip,frame,yaw\nb,0,1", "line 2: no analysed clip is named 'b'"),
        ("clip,frame,yaw\na,10,1", "line 2: frame is 10, but .* 0 to 9"),
        ("clip,frame,yaw\na,1,1\na.mp4,1,2", "line 3: .* labelled on line 2 too"),
        ("clip,frame,mouth_gap\na,1,12", "line 2: mouth_gap is 12, .* interocular distances"),
        ("clip,frame,x,y,w,h\na,1,5,5,,9", "line 2: a box needs four numbers"),
        ("clip,frame,x,y,width,height\na,1,5,5,9,9", "none named w"),
        ("clip,frame,pan\na,1,5", "labels nothing that can be scored"),
        ("image,yaw\na.jpg,5", "no column named clip"),
    ],
)
def test_wrong_labels_are_named(folder, labels, message):
    with pytest.raises(GpufaceError, match=message):
        evaluate(folder, labels)
