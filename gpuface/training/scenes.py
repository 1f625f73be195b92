"""Training pictures: a labelled face, or something that is not one, set into a background and degraded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.face.exemplars.sift import gradient_cells
from gpuface.face.shape import Fit, part_patches, part_placements
from gpuface.kernels.crop import CROP, FIRST_INTEROCULAR, placement_at, to_frame, warp
from gpuface.training import props
from gpuface.training.corpus import Corpus
from gpuface.training.portraits import STORED_INTEROCULAR, STORED_PX, Portrait, degrade, infrared_lamp, portrait

USUAL_PITCH, BOWED_PITCH = 5, 30  # degrees
MAX_SHIFT, MAX_LOG_ZOOM = 0.4, 0.22  # by which a user's box may be off; the shift is in interocular distances
EYES, MOUTH = slice(0, 2), slice(2, 3)  # among the three parts


@dataclass(frozen=True)
class SceneMix:
    """What one network's scenes are like."""

    size: int = 112  # pixels, as are the next two
    interocular: tuple[float, float] = (22, 36)
    shift: float = 4
    tilt_deg: float = 14
    # The share of scenes that get each:
    faceless: float = 0
    rendered: float = 0
    harsh: float = 0.5
    infrared: float = 0
    shut_eyes: float = 0.08
    yawn: float = 0.1
    nod: float = 0
    glasses: float = 0.15
    sunglasses: float = 0.04
    mask: float = 0
    hat: float = 0
    fringe: float = 0.08
    cigarette: float = 0
    occluder: float = 0.2  # a hand or a phone
    cut: float = 0.1  # by the frame's edge


class Scenes(NamedTuple):
    pictures: Tensor  # (B, size, size) uint8
    landmarks: Tensor  # (B, 68, 2)
    rotation: Tensor  # (B, 3, 3)
    interocular: Tensor  # (B,)
    gaps: Tensor  # (B, 3), NaN where unknown
    covered: Tensor  # (B, 3) how much of each eye and the mouth was drawn over, from 0 to 1
    is_face: Tensor  # (B,)
    row: Tensor  # (B,) in the corpus

    @property
    def fit(self) -> Fit:
        return Fit(self.landmarks, self.rotation, self.interocular)

    @property
    def centre(self) -> Tensor:
        return (self.landmarks.amin(1) + self.landmarks.amax(1)) / 2

    @property
    def can_be_judged(self) -> Tensor:
        """False (B,) for a face with both eyes and the mouth drawn over, which is no lesson in telling faces."""
        return ~self.is_face | (self.covered.amin(1) < 0.7)


class SceneMaker:
    """Draws faces as often as their `weights` (N,) say, or else by their pose. Some give way to `rendered` heads."""

    def __init__(
        self,
        corpus: Corpus,
        recipe: SceneMix,
        seed: int | np.random.Generator,
        rendered: Sequence[Portrait] = (),
        weights: np.ndarray | None = None,
    ) -> None:
        self.corpus, self.recipe, self.rng, self.rendered = corpus, recipe, np.random.default_rng(seed), rendered
        self.lookalikes: list[np.ndarray] = []  # stored pictures that are no faces
        weights = _pose_weights(corpus) if weights is None else weights
        self.cumulative = np.cumsum(weights, dtype=np.float64) / weights.sum(dtype=np.float64)

    def draw(self, count: int) -> Scenes:
        rows = np.searchsorted(self.cumulative, self.rng.random(count)).clip(max=len(self.corpus) - 1)
        columns = [torch.from_numpy(np.stack(column)) for column in zip(*map(self._scene, rows), strict=True)]
        return Scenes(*(column.float() if column.is_floating_point() else column for column in columns))

    def _background(self) -> np.ndarray:
        return self.corpus.background(self.recipe.size, self.rng)

    def _chance(self, share: float) -> bool:
        return self.rng.random() < share

    def _scene(self, row: int) -> tuple:
        """Makes one row of `Scenes`."""
        recipe, rng = self.recipe, self.rng
        is_rendered = bool(self.rendered) and self._chance(recipe.rendered)
        if is_rendered:
            face = self.rendered[int(rng.integers(len(self.rendered)))]
        else:
            face = portrait(self.corpus, row, rng, recipe.shut_eyes, recipe.yawn, recipe.nod)
        tilt = rng.normal(0, recipe.tilt_deg) * (2.2 if self._chance(0.15) else 1)
        is_face = not self._chance(recipe.faceless)
        if not is_face:  # it is pasted exactly as a face is, or a network learns the pasting
            face, tilt = self._non_face(face, tilt)
        if self._chance(0.5):
            face = face.mirrored()
        face = self._pasted(face, tilt, whole=self._chance(0.6 if is_rendered else 0.2))

        covered = self._dress(face, is_face)
        if self._chance(recipe.occluder):
            covered = np.maximum(covered, self._occlude(face))
        picture = infrared_lamp(face, rng) if self._chance(recipe.infrared) else face.picture
        face = face._replace(picture=degrade(picture, face.interocular, self._chance(recipe.harsh), rng))
        if self._chance(recipe.cut):
            covered = np.maximum(covered, _share_under(props.cut_by_edge(face, rng), face))
        return face.picture, face.landmarks, face.rotation, face.interocular, face.gaps, covered, is_face, face.row

    def _non_face(self, face: Portrait, tilt_deg: float) -> tuple[Portrait, float]:
        """Chooses what to paste in the place of `face`, and at which tilt."""
        rng, kind = self.rng, self.rng.random()
        if kind < 0.5 and len(self.lookalikes):
            lookalike = self.lookalikes[int(rng.integers(len(self.lookalikes)))]
            landmarks = (face.landmarks - face.centre) * STORED_INTEROCULAR / face.interocular + STORED_PX / 2
            return face._replace(picture=lookalike, landmarks=landmarks, interocular=STORED_INTEROCULAR), tilt_deg / 3
        if kind < 0.62:
            background = cv2.resize(self._background(), face.picture.shape[::-1])
            return face._replace(picture=background), tilt_deg
        if kind < 0.82:  # on its side or upside down, so that a turned view is noticed
            is_turned = abs(face.rotation[0, 2]) > np.sin(np.radians(45))
            return face, rng.uniform(95, 265) if is_turned else rng.uniform(80, 280)
        return face._replace(picture=_without_face(face, rng)), tilt_deg

    def _pasted(self, face: Portrait, tilt_deg: float, whole: bool) -> Portrait:
        """Tilts and scales a face, and sets it near the middle of a new picture. If `whole`, it keeps its backdrop."""
        recipe, rng = self.recipe, self.rng
        interocular = np.exp(rng.uniform(*np.log(recipe.interocular)))
        zoom, stretch = interocular / face.interocular, np.exp(rng.normal(0, 0.03))
        spin = np.eye(3)
        spin[:2, :2] = props.turn(np.radians(tilt_deg))
        linear = spin[:2, :2] * zoom * (1, stretch)
        target = (recipe.size - 1) / 2 + rng.uniform(-recipe.shift, recipe.shift, 2)
        offset = target - linear @ face.centre

        source = cv2.GaussianBlur(face.picture, (0, 0), 0.4 / zoom) if zoom < 0.7 else face.picture
        shape = (recipe.size, recipe.size)
        picture = cv2.warpAffine(source, np.c_[linear, offset], shape, borderMode=cv2.BORDER_REPLICATE)
        landmarks = face.landmarks @ linear.T + offset
        pasted = Portrait(picture, landmarks, spin @ face.rotation, interocular, face.gaps * stretch, face.row)
        if whole:
            return pasted
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * source.shape[::-1] @ linear.T + offset
        return pasted._replace(picture=self._in_new_surroundings(pasted, corners))

    def _in_new_surroundings(self, face: Portrait, corners: np.ndarray) -> np.ndarray:
        """Keeps the photo within its `corners` (4, 2), or the head alone, as against a dark cabin or a window."""
        rng, keep = self.rng, np.zeros_like(face.picture)
        brightness = min(rng.uniform(0.05, 1.5), 1)
        scene = cv2.convertScaleAbs(self._background(), alpha=brightness)
        if self._chance(0.5):
            crown = face.landmarks[17:27] + face.axes @ (0, -rng.uniform(0.4, 0.9), 0.2)
            outline = cv2.convexHull(np.r_[face.landmarks, crown].astype(np.int32))
            cv2.fillConvexPoly(keep, outline, 255)
            margin = face.interocular * rng.uniform(0.2, 0.8)
            if self._chance(0.4):
                props.draw_neck(scene, face, rng)
                margin /= 4
            cv2.polylines(keep, [outline], True, 255, max(int(margin), 1))
        else:
            cv2.fillConvexPoly(keep, corners.astype(np.int32), 255)
        props.blend(scene, face.picture, props.soften(keep, face.interocular * rng.uniform(0.05, 0.35)))
        return scene

    def _dress(self, face: Portrait, is_face: bool) -> np.ndarray:
        """Draws what is worn. Returns how much (3,) of each eye and the mouth that covers.

        Non-faces wear masks and hats too, so that a shape of cloth alone is not taken for a face.
        """
        recipe, rng, covered = self.recipe, self.rng, np.zeros(3)
        # On a bowed head a fringe falls over the eyes and glasses move far from them, which few photos show.
        is_bowed = -face.rotation[1, 2] > np.sin(np.radians(BOWED_PITCH))
        boost = 2.5 if is_bowed else 1
        if self._chance(recipe.fringe * boost):
            props.draw_fringe(face, rng)
        if self._chance(recipe.mask):
            covered = _share_under(props.draw_face_mask(face, self._background(), rng), face)
        elif self._chance(recipe.cigarette):
            props.draw_cigarette(face, rng)
        dark = self._chance(recipe.sunglasses)
        if is_face and (dark or self._chance(recipe.glasses * boost)):
            props.draw_glasses(face, self._background(), dark, rng)
            covered[EYES] = np.maximum(covered[EYES], dark)
        if self._chance(recipe.hat):
            covered = np.maximum(covered, _share_under(props.draw_hat(face, self._background(), rng), face))
        return covered

    def _occlude(self, face: Portrait) -> np.ndarray:
        """Draws a hand or a phone. Returns how much (3,) of each eye and the mouth it covers."""
        rng = self.rng
        right_eye, left_eye, mouth = props.PART_WEIGHTS @ face.landmarks
        ear = face.landmarks[rng.choice((2, 14))]
        place = (right_eye, left_eye, mouth, mouth, mouth, ear)[rng.integers(6)]
        at = place + rng.normal(0, 0.5 * face.interocular, 2)
        return _share_under(props.draw_occluder(face, at, self._background(), rng), face)


def _share_under(mask: np.ndarray, face: Portrait) -> np.ndarray:
    """Returns how much of each eye and the mouth (3,) lies under a mask."""
    x, y = face.landmarks.round().astype(int).clip(0, len(mask) - 1).T
    return props.PART_WEIGHTS @ mask[y, x] / 255


def _without_face(face: Portrait, rng: np.random.Generator) -> np.ndarray:
    """Moves hair, ear or neck to where the face was: the nearest that photos come to the back of a head."""
    features = np.zeros_like(face.picture)
    cv2.fillConvexPoly(features, cv2.convexHull(face.landmarks[17:].astype(np.int32)), 255)
    features = props.soften(cv2.dilate(features, np.ones((7, 7), np.uint8)), 5)
    blank = face.picture.copy()
    props.blend(blank, props.soften(face.picture, face.interocular), features)
    shift = props.turn(rng.uniform(0, 2 * np.pi)) @ (1.9 * face.interocular, 0)
    return cv2.warpAffine(blank, np.c_[np.eye(2), shift], blank.shape[::-1], borderMode=cv2.BORDER_REFLECT)


def _pose_weights(corpus: Corpus) -> np.ndarray:
    """Draws turned and tilted heads more often than photographers do, and a person with many views less."""
    yaw, pitch, _ = corpus.angles.T
    turned = 1 + np.clip(np.abs(yaw) - 20, 0, 45) / 30
    tilted = 1 + np.clip(np.abs(pitch - USUAL_PITCH) - 12, 0, 20) / 8
    return turned * tilted * np.where(corpus.person < 0, 1, 0.5)


def around(*shape: int) -> Tensor:
    """Draws uniform numbers between -1 and 1."""
    return torch.rand(shape) * 2 - 1


def rough_cells(scenes: Scenes, error: float | Tensor = 1) -> tuple[Tensor, Tensor]:
    """Returns gradient cells (B, 29, 29, 8) and their placements, from boxes off by `error` times the usual most."""
    count = len(scenes.pictures)
    shift = (MAX_SHIFT * error * scenes.interocular)[:, None] * around(count, 2)
    zoom = (MAX_LOG_ZOOM * error * around(count)).exp()
    placement = placement_at(scenes.centre + shift, zoom * scenes.interocular / FIRST_INTEROCULAR)
    crops = warp(scenes.pictures, torch.arange(count), placement, CROP, CROP)
    return gradient_cells(crops), placement


def misplaced_patches(scenes: Scenes, parts: slice, error: float) -> Tensor:
    """Cuts patches (B, parts, 32, 32) that are off by `error` times as much as the cascade's are."""
    count = len(scenes.pictures)
    exact = part_placements(scenes.fit)[:, parts].flatten(0, 1)
    noise = error * torch.randn(len(exact), 4) * torch.empty(len(exact), 1).uniform_(0.4, 1.6)
    shift, growth, turn = noise.split([2, 1, 1], 1)
    nudge = placement_at(centre=1.1 * shift, step=(0.04 * growth.flatten()).exp(), tilt=0.06 * turn.flatten())
    linear = to_frame(nudge[..., :2].mT, F.pad(exact[..., :2], (0, 1))).mT
    centre = to_frame(nudge[:, None, :, 2], exact).mT
    placements = torch.cat([linear, centre], 2).unflatten(0, (count, -1))
    return part_patches(scenes.pictures, torch.arange(count), placements)
