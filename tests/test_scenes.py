"""Training scenes: whatever is done to a face, its labels stay true of the picture."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from manual import LANDMARK_X, LANDMARK_Y
from rich.progress import Progress

from gpuface.rendering import Moment, Scene
from gpuface.training import props
from gpuface.training.corpus import Corpus, Face
from gpuface.training.head import rotation_of
from gpuface.training.optimise import TrainingRun
from gpuface.training.portraits import STORED_PX, Portrait, drop_jaw, lower_lids, tip_down
from gpuface.training.rendered import Bust, rendered_heads
from gpuface.training.scenes import SceneMaker, SceneMix

INTEROCULAR, NOSE_TIP, MOUTH = 36, 30, slice(48, 68)
PLAIN = SceneMix(harsh=0, shut_eyes=0, yawn=0, glasses=0, sunglasses=0, fringe=0, occluder=0, cut=0)
seeds = st.integers(0, 2**32 - 1)
quickly = settings(max_examples=25, deadline=None, derandomize=True)


@pytest.fixture(scope="module")
def face():
    scene = Scene(128, 128, INTEROCULAR)
    truth = scene.truth([Moment()])
    landmarks = np.array([[truth[name][0] for name in names] for names in (LANDMARK_X, LANDMARK_Y)]).T
    picture = cv2.cvtColor(scene.render(Moment()), cv2.COLOR_RGB2GRAY)
    return Portrait(picture, landmarks, np.eye(3), INTEROCULAR, np.array([0.1, 0.13, 0.01]), 0)


@pytest.fixture(scope="module")
def dotted(face):
    """The same labels on a gray picture, with a white dot on the tip of the nose."""
    rows, columns = np.indices(face.picture.shape)
    x, y = face.landmarks[NOSE_TIP]
    dot = np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 8)
    return face._replace(picture=(40 + 200 * dot).astype(np.uint8))


@pytest.fixture(scope="module")
def bust():
    return Bust()


def copies(face, count=1, yaw=0.0):
    one = Face(face.picture, face.landmarks, face.interocular, [yaw, 0, 0], face.gaps)
    return Corpus([one] * count, [np.full((64, 64), 20, np.uint8)])


def scenes(face, count, seed=0, **changes):
    return SceneMaker(copies(face), replace(PLAIN, **changes), seed).draw(count)


def dot_error(picture, landmarks):
    """Pixels from the brightest spot to the tip of the nose."""
    *_, brightest = cv2.minMaxLoc(cv2.GaussianBlur(picture.astype(np.float32), (0, 0), 1))
    return np.linalg.norm(brightest - landmarks[NOSE_TIP])


@quickly
@given(seed=seeds)
def test_landmarks_follow_the_picture_through_every_warp(dotted, seed):
    scene = scenes(dotted, 1, seed, nod=0.5, yawn=0.5, shut_eyes=0.5)
    assert dot_error(scene.pictures[0].numpy(), scene.landmarks[0].numpy()) < 2


@quickly
@given(seed=seeds, yaw=st.floats(-40, 40), pitch=st.floats(-30, 65))
def test_a_rendered_head_is_labelled_where_its_texture_lands(dotted, bust, seed, yaw, pitch):
    black = np.zeros((STORED_PX, STORED_PX))
    head = bust.render(dotted, np.array([yaw, pitch, 0]), black, black, np.random.default_rng(seed))
    assert dot_error(head.picture, head.landmarks) < 2.5
    assert head.rotation == pytest.approx(rotation_of(yaw, pitch, 0))


def test_a_bowed_head_is_foreshortened(face, bust):
    black = np.zeros((STORED_PX, STORED_PX))
    level, bowed = (
        bust.render(face, np.array([0, pitch, 0]), black, black, np.random.default_rng(0)) for pitch in (0, 60)
    )
    nose_to_chin = [head.landmarks[8, 1] - head.landmarks[NOSE_TIP, 1] for head in (level, bowed)]
    assert nose_to_chin[1] < 0.4 * nose_to_chin[0]


@quickly
@given(seed=seeds)
def test_lids_and_jaw_move_by_as_much_as_they_report(face, seed):
    def gap(landmarks, upper, lower):
        return (landmarks[lower, 1] - landmarks[upper, 1]) / INTEROCULAR

    rng = np.random.default_rng(seed)
    lowered, yawning = lower_lids(face, rng), drop_jaw(face, rng)
    share_left, added = lowered.gaps[0] / face.gaps[0], yawning.gaps[2] - face.gaps[2]
    assert gap(lowered.landmarks, 37, 41) == pytest.approx(share_left * gap(face.landmarks, 37, 41))
    assert gap(yawning.landmarks, 62, 66) == pytest.approx(gap(face.landmarks, 62, 66) + added)


def test_a_nod_pitches_the_head_down(face):
    tipped = tip_down(face, 20)
    assert tipped.rotation == pytest.approx(rotation_of(0, 20, 0), abs=1e-6)
    assert tipped.landmarks[NOSE_TIP, 1] > face.landmarks[NOSE_TIP, 1] + 3


def test_mirroring_swaps_the_eyes_and_the_yaw(face):
    turned = face._replace(rotation=rotation_of(30, 10, 5)).mirrored()
    assert turned.gaps.tolist() == [0.13, 0.1, 0.01]
    assert turned.rotation == pytest.approx(rotation_of(-30, 10, -5))
    assert turned.mirrored().landmarks == pytest.approx(face.landmarks)


def test_a_mask_covers_the_mouth_unless_it_is_pulled_down_and_never_the_eyes(face):
    right_eye, left_eye, mouth = scenes(face, 100, mask=1).covered.T
    assert max(right_eye.max(), left_eye.max()) < 0.1
    assert 0.65 < (mouth > 0.95).float().mean() < 0.9
    assert ((mouth > 0.95) | (mouth < 0.25)).all()


@quickly
@given(seed=seeds)
def test_a_mask_changes_the_pixels_that_it_claims(face, seed):
    black, white = (np.full_like(face.picture, gray) for gray in (0, 255))
    masks = [
        props.draw_face_mask(face._replace(picture=picture), face.picture, np.random.default_rng(seed))
        for picture in (black, white)
    ]
    hidden = masks[0] == 255
    assert hidden.sum() > 200 and (black[hidden] == white[hidden]).all()


def test_a_cigarette_covers_nothing_and_the_frames_edge_what_lies_beyond_it(face):
    assert not scenes(face, 20, cigarette=1).covered.any()
    cut = scenes(face, 150, cut=1)
    gone = cut.covered[:, 2] > 0.95
    x, y = cut.landmarks[gone, MOUTH].mean(1).round().long().T
    assert gone.sum() > 5 and not cut.pictures[gone, y, x].any()


def test_the_rendered_heads_are_made_once_and_many_are_bowed(face, tmp_path):
    run = TrainingRun(Progress(disable=True), tmp_path, 1, 0, {})
    first = rendered_heads(copies(face, 40), run)
    pitch = np.degrees(np.arcsin([-head.rotation[1, 2] for head in first.faces]))
    assert (len(first.faces), len(first.facing_away)) == (36, 4) and (pitch > 35).mean() > 0.25
    again = rendered_heads(copies(face, 40), replace(run, seed=1))
    assert (again.faces[0].picture == first.faces[0].picture).all()


def test_a_corpus_of_profiles_has_no_rendered_heads(face, tmp_path):
    run = TrainingRun(Progress(disable=True), tmp_path, 1, 0, {})
    assert rendered_heads(copies(face, 40, yaw=70), run) == ([], [])
