"""Photographed faces on the 3D head, at the angles that photographers avoid: above all a drop toward the lap.

A network soon learns whatever all rendered heads share and no real one does, so nearly everything here is random.
Lengths are the head's millimetres, and shades run from 0 to 255.
"""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from gpuface.core.files import atomic_path
from gpuface.training import head as mesh
from gpuface.training.corpus import Corpus
from gpuface.training.head import ramp, rotation_of, vertex_normals
from gpuface.training.optimise import TrainingRun
from gpuface.training.portraits import STORED_INTEROCULAR, STORED_PX, Portrait, portrait

HEADS = 16000  # at full effort, and no more than the corpus has faces
FACING_AWAY = 0.1  # the share of them that show no face
MAX_PHOTO_YAW, MAX_PHOTO_PITCH = 20, 22  # degrees; a photo must show both cheeks to lend its texture
OVERSAMPLING = 2
MAX_NECK_BEND = np.array([65, 35])  # degrees of yaw and pitch; the body, or the camera's place, makes up the rest
# The landmarks that the mesh is bent to meet. Lids and inner lips lie too close together to steer it.
_ANCHORS = [0, 2, 4, 6, 8, 10, 12, 14, 16, 17, 19, 21, 22, 24, 26, 27, 30, 31, 33, 35, 36, 39, 42, 45, 48, 51, 54, 57]
_ANCHOR_REACH_MM = 35
_EYES, _LOWER_FACE = slice(36, 48), [5, 6, 7, 8, 9, 10, 11, 29, 30]
_EYE_DEPTH_MM = -88
_HALF_TORSO_MM = np.array([[70, 95, 40], [220, 175, 20], [240, 500, -40]])
_CROWN_MM = np.array([0, -40, 10])


class _Looks(NamedTuple):
    skin: float
    hair: float
    has_long_hair: bool
    contrast: float  # of the face; a car's camera flattens bright skin until the nose and the chin vanish


class _Camera(NamedTuple):
    """Its lengths are interocular distances from the neck."""

    target: np.ndarray  # (3,) what lands in the middle of the picture, at the stored scale
    distance: float

    def pixels(self, points: np.ndarray, zoom: int = 1) -> np.ndarray:
        """Takes points (N, 3) to x, y and depth in a picture `zoom` times the stored size."""
        offsets = points - self.target
        nearness = self.distance / (self.distance + offsets[:, 2:].clip(min=-self.distance / 2))
        stored = offsets * nearness * STORED_INTEROCULAR + STORED_PX / 2
        return ((stored + 0.5) * zoom - 0.5).astype(np.float32)


class Bust:
    """The head with hair, a neck and a torso."""

    def __init__(self) -> None:
        self.head = head = mesh.load_head()
        x, y, z = head.vertices.T
        is_chest = y + 0.5 * z >= 100  # it is painted flat
        is_drawn = ~np.isin(head.part, (mesh.TEETH, mesh.MOUTH_INSIDE)) & ~is_chest
        self.triangles = head.triangles[is_drawn[head.triangles].all(1)]
        self.normals = vertex_normals(head.vertices, head.triangles)
        self.is_face = ramp(y + 0.45 * z, 55, 38) * ramp(z, -35, -55)
        self.is_mid_face = ramp(np.abs(x), 55, 40) * ramp(z, -70, -80) * ramp(y, 65, 50)

        self.hair_growth = head.with_hair(thickness_mm=1) - head.vertices
        shifts = product((-20, 0, 20), range(-32, 20, 7), (0, -15))  # sideways, down and forward
        self.hairlines = [mesh.hair_share(head.vertices - shift).astype(np.float32) for shift in shifts]
        self.meridians = np.arctan2(x, y + 170) * 60  # lines along which hair falls from a parting

        # Gaussian-process weights (V, anchors), which spread the anchors' movements smoothly over the mesh.
        anchors = head.landmarks[_ANCHORS]
        among_anchors = np.exp(-cdist(anchors, anchors) / _ANCHOR_REACH_MM)
        to_vertices = np.exp(-cdist(head.vertices, anchors) / _ANCHOR_REACH_MM)
        self.bending = (to_vertices @ np.linalg.inv(among_anchors)).astype(np.float32)

    def render(
        self, face: Portrait, angles: np.ndarray, backdrop: np.ndarray, cloth: np.ndarray, rng: np.random.Generator
    ) -> Portrait:
        """Shows a nearly frontal `face` at new `angles` (3,). `backdrop` and `cloth` are pictures of STORED_PX."""
        vertices, landmarks, photo = self._fitted(face)
        skin = float(np.median(photo[self.head.landmark_vertices[_LOWER_FACE]]))
        hair = skin * (rng.uniform(0.02, 0.25) if rng.random() < 0.8 else rng.uniform(0.3, 1.1))
        looks = _Looks(skin, hair, has_long_hair=rng.random() < 0.45, contrast=min(rng.uniform(0.3, 1.4), 1))
        vertices += rng.uniform(2, 22) * self.hair_growth
        relief = rng.uniform(0.6, 1.1)
        for shape in (vertices, landmarks):  # some faces are flatter than others
            shape[:, 2] += (relief - 1) * np.minimum(shape[:, 2] - _EYE_DEPTH_MM, 0)

        rotation = rotation_of(*angles)
        yaw_bend, pitch_bend = (angles[:2] * rng.uniform(0.4, 1, 2)).clip(-MAX_NECK_BEND, MAX_NECK_BEND)
        body = rotation @ rotation_of(yaw_bend, pitch_bend, rng.normal(0, 8)).T
        points = self._from_neck(self.head.turned(vertices, body.T @ rotation), body)
        landmarks = self._from_neck(landmarks, rotation)
        middle = (landmarks.min(0) + landmarks.max(0)) / 2
        camera = _Camera(np.r_[middle[:2], landmarks[_EYES, 2].mean()], distance=1 / rng.uniform(0.02, 0.15))

        canvas = self._torso(backdrop, cloth, body, camera)
        if looks.has_long_hair:
            self._paint_long_hair(canvas, rotation, camera, looks.hair, rng)
        self._paint_chest(canvas, body, camera, looks.skin, rng)
        shades = self._shades(photo, face.rotation, looks, rng) * self._light(points, looks, rng)
        mesh.draw_triangles(canvas[..., None], camera.pixels(points, OVERSAMPLING), shades[:, None], self.triangles)
        picture = cv2.convertScaleAbs(cv2.resize(canvas, (STORED_PX, STORED_PX), interpolation=cv2.INTER_AREA))
        gaps = np.full(3, np.nan)
        return Portrait(picture, camera.pixels(landmarks)[:, :2], rotation, STORED_INTEROCULAR, gaps, face.row)

    def _from_neck(self, millimetres: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """Turns points (N, 3) about the neck, and gives them in interocular distances."""
        return (millimetres - mesh.NECK_MM) @ rotation.T / self.head.interocular

    def _fitted(self, face: Portrait) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Bends the mesh (V, 3) and landmarks (68, 3) to the photo. Also returns its shade (V,) at each vertex."""
        head = self.head
        to_photo = (face.axes / head.interocular).astype(np.float32)  # (2, 3)
        misses = face.landmarks - head.landmarks @ to_photo.T
        offset = misses[17:].mean(0)
        # A photo says nothing of depth, so each landmark moves only across the line of sight.
        moves = ((misses - offset) @ np.linalg.pinv(to_photo).T).astype(np.float32)
        vertices = head.vertices + self.bending @ moves[_ANCHORS]
        x, y = (vertices @ to_photo.T + offset).astype(np.float32).T
        shades = cv2.remap(face.picture, x[None], y[None], cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
        return vertices, head.landmarks + moves, shades[0].astype(np.float32)

    def _shades(
        self, photo: np.ndarray, photo_rotation: np.ndarray, looks: _Looks, rng: np.random.Generator
    ) -> np.ndarray:
        """Shades each vertex (V,) by the photo where it saw the face, and as plain skin or hair elsewhere."""
        x, y, z = self.head.vertices.T
        shades = np.full(len(x), looks.skin * min(rng.uniform(0.7, 1.3), 1), np.float32)

        def paint(shade: np.ndarray, share: np.ndarray) -> None:
            shades[:] += share * (shade - shades)

        faced_the_camera = ramp(-self.normals @ photo_rotation[2], 0.05, 0.4)
        flattened = looks.skin + looks.contrast * (photo - looks.skin)
        paint(flattened, self.is_face * np.maximum(faced_the_camera, self.is_mid_face))

        waves = np.sin(self.meridians * rng.uniform(0.3, 1.5)) * rng.uniform(0, 0.3)
        grain = rng.standard_normal(len(x), np.float32) * rng.uniform(0, 0.3)
        strands = looks.hair * (1 + waves + grain)
        is_bald = not looks.has_long_hair and rng.random() < 0.1
        if not is_bald:
            paint(strands, self.hairlines[rng.integers(len(self.hairlines))])
        if looks.has_long_hair:  # over the ears, and over the temples from a parting
            parting = rng.normal(0, 15)
            paint(strands, ramp(np.abs(x) + 0.3 * z - rng.uniform(36, 55), 0, 6))
            paint(strands, ramp(np.abs(x - parting) - 0.9 * y - rng.uniform(105, 135), 0, 10))
        return shades

    def _light(self, points: np.ndarray, looks: _Looks, rng: np.random.Generator) -> np.ndarray:
        """Returns how brightly a random lamp lights each vertex (V,), as a factor."""
        lamp = np.array([rng.normal(0, 0.5), rng.normal(-0.2, 0.5), -1], np.float32)
        lit = (vertex_normals(points, self.triangles) @ lamp / np.linalg.norm(lamp)).clip(0)
        return 1 + looks.contrast**2 * rng.uniform(0, 0.8) * (lit - 0.85)

    def _torso(self, backdrop: np.ndarray, cloth: np.ndarray, body: np.ndarray, camera: _Camera) -> np.ndarray:
        """Makes the oversampled picture that the rest is painted on."""
        shape = (OVERSAMPLING * STORED_PX,) * 2
        is_torso = np.zeros(shape, np.uint8)
        cv2.fillPoly(is_torso, [self._outline(_HALF_TORSO_MM, body, camera)], 1)
        return np.where(is_torso, cv2.resize(cloth, shape), cv2.resize(backdrop, shape)).astype(np.float32)

    def _paint_chest(
        self, canvas: np.ndarray, body: np.ndarray, camera: _Camera, skin: float, rng: np.random.Generator
    ) -> None:
        """Paints an open collar, whose outline is easily taken for a jaw's."""
        if rng.random() < 0.25:
            return
        half_width, length, roundness = rng.uniform((45, 40, 0.4), (70, 170, 1))
        down = np.linspace(0, 1, 8)
        half = np.column_stack([half_width * (1 - down**1.5) ** roundness, 90 + length * down, -10 - 70 * down])
        cv2.fillPoly(canvas, [self._outline(half, body, camera)], skin * rng.uniform(0.85, 1.1))

    def _paint_long_hair(
        self, canvas: np.ndarray, rotation: np.ndarray, camera: _Camera, hair: float, rng: np.random.Generator
    ) -> None:
        """Long hair hangs straight down from the crown, however the head is turned."""
        x, y, _ = camera.pixels(self._from_neck(_CROWN_MM[None], rotation), OVERSAMPLING)[0].tolist()
        pixels_per_mm = OVERSAMPLING * STORED_INTEROCULAR / self.head.interocular
        width, length = pixels_per_mm * rng.uniform((180, 230), (240, 440))
        top = y - 110 * pixels_per_mm
        cv2.ellipse(canvas, ((x, top + length / 2), (width, length), 0), hair, -1)

    def _outline(self, right_half: np.ndarray, body: np.ndarray, camera: _Camera) -> np.ndarray:
        """Returns the canvas pixels of a symmetric shape on the body."""
        whole = np.r_[right_half, right_half[::-1] * (-1, 1, 1)]
        return camera.pixels(self._from_neck(whole, body), OVERSAMPLING)[:, :2].astype(np.int32)


class RenderedHeads(NamedTuple):
    faces: list[Portrait]
    facing_away: list[np.ndarray]  # pictures of a crown or the back of a head


def rendered_heads(corpus: Corpus, run: TrainingRun) -> RenderedHeads:
    """Renders them once for each corpus of a training run, and keeps them with its checkpoints."""
    path = run.checkpoints / f"rendered-{len(corpus)}.npz"
    if not path.exists():
        heads = _render(corpus, run)
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            np.savez(file, **{name: [getattr(head, name) for head in heads] for name in Portrait._fields})  # type: ignore[arg-type]
    with np.load(path) as columns:
        heads = [Portrait(*fields) for fields in zip(*(columns[name] for name in Portrait._fields), strict=True)]
    away = int(FACING_AWAY * len(heads))
    return RenderedHeads(heads[away:], [head.picture for head in heads[:away]])


def _render(corpus: Corpus, run: TrainingRun) -> list[Portrait]:
    """Renders the heads. Those that face away come first."""
    yaw, pitch, _ = np.abs(corpus.angles).T
    frontal = np.flatnonzero(corpus.fine & (yaw < MAX_PHOTO_YAW) & (pitch < MAX_PHOTO_PITCH))
    if not len(frontal):
        return []
    rng, bust = np.random.default_rng(run.seed), Bust()
    count = min(round(HEADS * min(run.effort, 1)), len(corpus))
    rows = np.resize(rng.permutation(frontal), count)
    heads: list[Portrait] = []
    for row in run.progress.track(rows, description="rendered heads"):
        is_away = len(heads) < int(FACING_AWAY * count)
        angles = _facing_away(rng) if is_away else _facing_camera(rng)
        backdrop, cloth = (corpus.background(STORED_PX, rng) * rng.uniform(0.2, 1) ** 2 for _ in range(2))
        shut_eyes, yawn = (0.6, 0) if angles[1] > 30 else (0.1, 0.25)  # from above, lowered lids hide the eyes
        heads.append(bust.render(portrait(corpus, row, rng, shut_eyes, yawn, nod=0), angles, backdrop, cloth, rng))
    return heads


def _facing_camera(rng: np.random.Generator) -> np.ndarray:
    """Draws three angles. Some are mild, or a network would read a steep pitch from the rendered look alone."""
    kind = rng.random()
    if kind < 0.52:
        return np.array([rng.normal(0, 22), rng.uniform(25, 70), 0])
    if kind < 0.6:
        return np.array([rng.normal(0, 22), rng.uniform(-50, -20), 0])
    if kind < 0.8:  # a look over the shoulder
        return np.array([rng.choice((-1, 1)) * rng.uniform(60, 115), rng.uniform(-20, 30), 0])
    return np.array([rng.uniform(-65, 65), rng.uniform(-25, 30), 0])


def _facing_away(rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.5:
        return np.array([rng.normal(0, 22), rng.uniform(92, 120), 0])
    return np.array([rng.uniform(140, 220), rng.uniform(-10, 30), 0])
