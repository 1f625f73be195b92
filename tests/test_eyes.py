"""The eye reader, on rendered drivers whose lids and gaze are exact, and the scenes that train it."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from manual import DOWN_LOG_ODDS, GAPS, GAZE, HEAD_BOX, MODEL, RAW_GAPS, SHUT_LOG_ODDS
from results import landmarks

from gpuface.core.geometry import rotation_from_angles
from gpuface.core.model import load_model
from gpuface.face.networks.eyes import (
    LENS_GAIN,
    EyeReader,
    angles_from_direction,
    direction_from_angles,
    head_direction,
    turned,
)
from gpuface.face.shape import Fit
from gpuface.rendering import Moment, Scene
from gpuface.training.corpus import Corpus, Face
from gpuface.training.eyes.photos import EyePhotos, Eyewear, apparent_gaze, cut_eyes
from gpuface.training.eyes.reader import RECIPES
from gpuface.training.eyes.scenes import EyeSceneMaker

EYE_GAPS, GAZE, SHUT, DOWN = list(GAPS[:2]), list(GAZE), list(SHUT_LOG_ODDS), list(DOWN_LOG_ODDS)
angles = st.floats(-70, 70, width=32)


@pytest.fixture(scope="module")
def scene():
    return Scene(320, 320, interocular_px=64)


def rendered(scene, *moments):
    """Gray pictures and their boxes."""
    truth = scene.truth(list(moments))
    pictures = [cv2.cvtColor(scene.render(moment), cv2.COLOR_RGB2GRAY) for moment in moments]
    return pictures, np.column_stack([truth[name] for name in HEAD_BOX])


def in_glasses(picture, points, transmission=1.0):
    right, left = (points[eye].mean(0).astype(int) for eye in (slice(36, 42), slice(42, 48)))
    lenses = np.ones(picture.shape)
    for centre in (right, left):
        cv2.ellipse(lenses, centre, (26, 16), 0, 0, 360, transmission, -1)
    framed = (picture * lenses).astype(np.uint8)
    for centre in (right, left):
        cv2.ellipse(framed, centre, (26, 16), 0, 0, 360, 30, 2, cv2.LINE_AA)
    cv2.line(framed, right + np.array([25, -4]), left + np.array([-25, -4]), 30, 3, cv2.LINE_AA)
    return framed


@given(angles, angles, angles)
def test_gaze_angles_are_signed_as_the_heads(yaw, pitch, roll):
    fit = Fit(torch.zeros(1, 68, 2), rotation_from_angles(torch.tensor([[yaw, pitch, roll]])), torch.ones(1))
    in_picture = turned(head_direction(fit), fit.tilt())
    assert in_picture[0].tolist() == pytest.approx(direction_from_angles(torch.tensor([[yaw, pitch]]))[0], abs=1e-5)
    assert angles_from_direction(in_picture)[0].tolist() == pytest.approx([yaw, pitch], abs=0.01)


def test_a_mirror_image_swaps_the_eyes_and_turns_the_gaze():
    reader = EyeReader.of(load_model(MODEL))
    patches = 255 * torch.rand(3, 2, 32, 40, generator=torch.Generator().manual_seed(0))
    facing, mirror = torch.tensor([[0.3, 0.1]]).expand(3, 2), torch.tensor([-1, 1])
    reading, mirrored = reader(patches, facing), reader(patches.flip(1), facing * mirror)
    torch.testing.assert_close(mirrored.gap, reading.gap.flip(1))
    torch.testing.assert_close(mirrored.gaze, reading.gaze * mirror)


def test_glances_read_near_their_size_and_do_not_lean_to_the_camera(analyzer, scene):
    moments = [Moment(), Moment(eyes=(25, 0)), Moment(eyes=(-25, 0)), Moment(eyes=(0, 20)), Moment(angles=(25, 0, 0))]
    found = analyzer.faces(*rendered(scene, *moments)).to_pandas()
    gaze = found[GAZE].to_numpy()
    assert gaze[1:] - gaze[0] == pytest.approx(np.array([(25, 0), (-25, 0), (0, 20), (25, 0)]), abs=8)
    assert (found[EYE_GAPS] > 0.06).all(axis=None)
    assert (found.gaze_confidence > 0.5).all()


def test_shut_eyes_have_no_gap_and_no_gaze_and_a_wink_shuts_one(analyzer, scene):
    (opened, shut), boxes = rendered(scene, Moment(), Moment(blink=1))
    middle = int(scene.origin[0])
    wink = np.hstack([shut[:, :middle], opened[:, middle:]])
    found = analyzer.faces([shut, wink], boxes).to_pandas()
    assert (found[EYE_GAPS] < 0.02).to_numpy().tolist() == [[True, True], [True, False]]
    assert found[[*GAZE, "gaze_confidence"]].isna().to_numpy().tolist() == [[True] * 3, [False] * 3]


def test_glare_and_a_mask_give_null_for_what_they_cover(analyzer, scene):
    (picture,), boxes = rendered(scene, Moment())
    points = landmarks(analyzer.faces([picture], boxes).to_pandas())[0]
    glaring, masked = picture.copy(), picture.copy()
    cv2.ellipse(glaring, points[36:42].mean(0).astype(int), (17, 11), 0, 0, 360, 250, -1)
    cv2.fillConvexPoly(masked, cv2.convexHull(points[[*range(2, 15), 29]].astype(np.int32)), 200)
    found = analyzer.faces([glaring, masked], boxes[[0, 0]]).to_pandas()
    assert found[list(GAPS)].isna().to_numpy().tolist() == [[True, False, False], [False, False, True]]


def test_the_same_face_reads_the_same_at_any_size(analyzer, scene):
    (picture,), (box,) = rendered(scene, Moment(eyes=(15, 5), yawn=0.4))
    zooms = (0.45, 0.65, 1, 1.3)
    pictures = [cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA) for zoom in zooms]
    found = analyzer.faces(pictures, np.outer(zooms, box)).to_pandas()
    assert np.ptp(found[EYE_GAPS].to_numpy(), axis=0).max() < 0.015
    assert np.ptp(found.mouth_gap) < 0.04
    assert np.ptp(found[GAZE].to_numpy(), axis=0).max() < 5


def test_training_scenes_carry_labels_that_the_reader_agrees_with(demo_frames, demo_truth):
    truth = demo_truth[:3]
    pose, gaps, gaze = (truth[names].to_numpy() for names in (["yaw", "pitch", "roll"], list(GAPS), GAZE))
    labels = zip(demo_frames[:3].numpy(), landmarks(truth), truth.interocular_px, pose, gaps, strict=True)
    corpus = Corpus([Face(*face, gaze=gaze[row]) for row, face in enumerate(labels)], [])
    torch.manual_seed(0)
    textures = torch.randint(256, (4, 56, 56), dtype=torch.uint8)
    maker = EyeSceneMaker(cut_eyes(corpus), Eyewear(torch.zeros(3), torch.zeros(3)), textures)
    reader = EyeReader.of(load_model(MODEL))
    for recipe in dict.fromkeys(RECIPES):
        scenes = maker.draw(recipe)
        reading = reader(scenes.patches.float(), scenes.facing)
        assert scenes.gap[scenes.hidden == 1].isnan().all()
        is_shut = (scenes.may_be == torch.tensor([False, False, True])).all(2)
        is_open = (scenes.may_be == torch.tensor([True, False, False])).all(2)
        assert reading.shut_logit[is_shut].median() > 0 > reading.shut_logit[is_open].median()
        assert scenes.gaze[(scenes.gap < 0.01).all(1)].isnan().all()
        assert (reading.gap - scenes.gap).abs().nanmedian() < 0.025
        assert (reading.gaze - scenes.gaze).norm(dim=1).nanmedian() < 0.2
        assert (reading.glasses_logit.sigmoid() - scenes.glasses).abs().nanmean() < 0.25


def test_glasses_are_told_and_their_lenses_allowed_for(analyzer, scene, monkeypatch):
    (bare,), boxes = rendered(scene, Moment(eyes=(20, 0)))
    points = landmarks(analyzer.faces([bare], boxes).to_pandas())[0]
    framed = in_glasses(bare, points)
    found = analyzer.faces([bare, framed], boxes[[0, 0]]).to_pandas()
    monkeypatch.setattr("gpuface.face.networks.eyes.LENS_GAIN", 0)
    apparent = analyzer.faces([bare, framed], boxes[[0, 0]]).to_pandas()
    gains = (found.gaze_yaw - found.yaw) / (apparent.gaze_yaw - apparent.yaw)
    assert gains.tolist() == pytest.approx([1, 1 + LENS_GAIN], abs=0.06)


def labelled(gaze, facing):
    """Photos with only these two fields."""
    return EyePhotos(**dict.fromkeys(EyePhotos._fields))._replace(gaze=gaze, facing=facing)


@given(st.floats(-0.5, 0.5), st.floats(-0.5, 0.5))
def test_a_true_gaze_label_is_what_the_lenses_make_of_the_apparent_one(across, head):
    gaze, facing = torch.tensor([[across, 0.1]] * 2), torch.tensor([[head, 0.0]] * 2)
    bare, behind_lenses = apparent_gaze(labelled(gaze, facing), torch.tensor([0.0, 1.0]), from_portraits=False)
    torch.testing.assert_close(bare, gaze[0])
    torch.testing.assert_close(facing[0].lerp(behind_lenses, 1 + LENS_GAIN), gaze[0])


@given(st.integers(0, 1000))
def test_portraits_teach_the_truth_of_those_who_look_at_the_camera_and_leave_the_others(seed):
    torch.manual_seed(seed)
    facing = torch.randn(900, 2) * torch.tensor([0.3, 0.1])
    at_camera = torch.arange(900) < 300
    truth = torch.where(at_camera[:, None], 0, facing + 0.2 * torch.randn(900, 2))
    labels = truth + 0.1 * (facing - truth) + 0.05 * torch.randn(900, 2)
    labels[-1] = torch.nan
    taught = apparent_gaze(labelled(labels, facing), torch.zeros(900), from_portraits=True)
    assert taught[at_camera, 0].abs().mean() < 0.6 * labels[at_camera, 0].abs().mean()
    far = labels[:, 0].abs() > 0.35
    torch.testing.assert_close(taught[far], labels[far], atol=0.01, rtol=0)
    assert taught[-1].isnan().all()


@pytest.mark.parametrize("label", [torch.nan, 0.0, 0.5])
def test_portraits_with_no_labels_or_equal_ones_keep_them(label):
    labels = torch.full((20, 2), label)
    taught = apparent_gaze(labelled(labels, torch.zeros(20, 2)), torch.zeros(20), from_portraits=True)
    torch.testing.assert_close(taught, labels, equal_nan=True)


@pytest.mark.parametrize(("transmission", "is_hidden"), [(0.85, False), (0.4, False), (0.15, True)])
def test_dark_lenses_hide_the_eyes_and_tinted_ones_do_not(analyzer, scene, transmission, is_hidden):
    pictures, boxes = rendered(scene, Moment(), Moment(blink=1))
    points = landmarks(analyzer.faces(pictures[:1], boxes[:1]).to_pandas())[0]
    found = analyzer.faces([in_glasses(picture, points, transmission) for picture in pictures], boxes).to_pandas()
    assert (found[:1][EYE_GAPS + GAZE].isna() == is_hidden).all(axis=None)
    assert (np.sign(found[SHUT].fillna(0).to_numpy()) == (0 if is_hidden else np.array([[-1], [1]]))).all(axis=None)


def test_behind_a_rim_that_crosses_them_only_open_eyes_are_plainly_open(analyzer, scene):
    pictures, boxes = rendered(scene, Moment(), Moment(blink=1))
    slipped = landmarks(analyzer.faces(pictures[:1], boxes[:1]).to_pandas())[0] + (0, 15)
    found = analyzer.faces([in_glasses(picture, slipped) for picture in pictures], boxes).to_pandas()
    assert (found[SHUT][:1] < -5).all(axis=None) and (found[SHUT][1:] > -2).all(axis=None)
    assert (found.glasses > 0.5).all()


def test_eyes_that_look_far_down_are_cast_down_and_not_shut(analyzer, scene):
    moments = Moment(), Moment(angles=(0, 25, 0), eyes=(0, 35)), Moment(blink=1)
    found = analyzer.faces(*rendered(scene, *moments)).to_pandas()
    ahead, at_lap, asleep = found[SHUT + DOWN].to_numpy().reshape(3, 2, 2).mean(2)  # shut, then cast down
    assert ahead.max() < -5
    assert at_lap[1] > -1 > at_lap[0]
    assert asleep[0] > 0 > asleep[1]
    assert found.gaze_pitch[1] > found.gaze_pitch[0] + 20
    assert (found[list(RAW_GAPS)].to_numpy() >= found[EYE_GAPS].to_numpy()).all()


def test_burned_in_text_and_the_frames_edge_hide_the_eyes(analyzer):
    (picture,), (box,) = rendered(Scene(200, 200, interocular_px=32), Moment())
    eye_row = round(landmarks(analyzer.faces([picture], [box]).to_pandas())[0, 36:48, 1].mean())
    stamped = picture.copy()
    for gray, width in ((0, 3), (255, 1)):
        cv2.putText(stamped, "2026-03-14 12:31:07 CAM1", (20, eye_row + 4), cv2.FONT_HERSHEY_SIMPLEX, 0.4, gray, width)
    found = analyzer.faces([stamped, picture[eye_row:]], [box, box - (0, eye_row, 0, 0)]).to_pandas()
    assert found.yaw.notna().all()
    assert found[EYE_GAPS + SHUT + DOWN + GAZE].isna().all(axis=None)
