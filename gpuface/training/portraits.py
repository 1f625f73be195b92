"""One labelled picture of a face, and the changes to it that keep its labels true.

Photo collections lack shut eyes, wide yawns and deep nods, so real faces are stretched into them: each pixel of the new
picture takes its row or column from the old one. Then `degrade` does what a cheap camera in a dark car would.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from gpuface.core.geometry import MIRRORED
from gpuface.training.corpus import Corpus
from gpuface.training.head import load_head

# The size of pictures made in advance, of rendered heads and of things that look like faces.
STORED_PX, STORED_INTEROCULAR = 128, 30.0
MAX_ROLL_FOR_EXPRESSIONS = 15  # degrees; they stretch the picture's columns
# Landmarks along the upper and the lower edge of each opening, left to right.
EYE_EDGES = (([36, 37, 38, 39], [36, 41, 40, 39]), ([42, 43, 44, 45], [42, 47, 46, 45]))
LIP_EDGES = ([60, 61, 62, 63, 64], [60, 67, 66, 65, 64])
_LEFT_CORNER, _UPPER_LIP, _RIGHT_CORNER, _LOWER_LIP, _CHIN = 60, 62, 64, 66, 8  # as seen in the picture
_FIELD_CELLS = 32  # across a nod's field of movement
_SKIN_SPACING = 0.27  # interocular distances between the points that make that field

_LEVELS = np.arange(256, dtype=np.float32) / 255
_NOISE = np.random.default_rng(0).standard_normal((512, 512), dtype=np.float32)
_LIGHT_GRID = np.linspace(0, 1, 16, dtype=np.float32)  # light varies slowly, so it is worked out coarsely
_USUAL_INTEROCULAR = 30  # pixels; blurs are given for a face of this size


class Portrait(NamedTuple):
    picture: np.ndarray  # (H, W) uint8
    landmarks: np.ndarray  # (68, 2) pixels
    rotation: np.ndarray  # (3, 3)
    interocular: float  # pixels, as if frontal
    gaps: np.ndarray  # (3,) right eye, left eye and mouth, in interocular distances; NaN where unknown
    row: int  # in the corpus

    @property
    def centre(self) -> np.ndarray:
        return (self.landmarks.min(0) + self.landmarks.max(0)) / 2

    @property
    def axes(self) -> np.ndarray:
        """The matrix (2, 3) that takes an offset on the head, in interocular distances, to pixels."""
        return self.rotation[:2] * self.interocular

    @property
    def skin(self) -> float:
        """The gray of the nose and the chin."""
        chin = (self.landmarks[[56, 57, 58]] + self.landmarks[[9, 8, 7]]) / 2
        height, width = self.picture.shape
        x, y = np.r_[self.landmarks[28:30], chin].astype(int).clip(0, (width - 1, height - 1)).T
        return float(np.median(self.picture[y, x]))

    def mirrored(self) -> "Portrait":
        last_column = self.picture.shape[1] - 1
        return self._replace(
            picture=cv2.flip(self.picture, 1),
            landmarks=self.landmarks[list(MIRRORED)] * (-1, 1) + (last_column, 0),
            rotation=self.rotation * np.outer((-1, 1, 1), (-1, 1, 1)),
            gaps=self.gaps[[1, 0, 2]],
        )


def portrait(corpus: Corpus, row: int, rng: np.random.Generator, shut_eyes: float, yawn: float, nod: float) -> Portrait:
    """Gives a face of the corpus lowered lids, a yawn and a nod, each with the chance that is given."""
    picture, interocular = corpus.faces[row].image, float(corpus.interocular[row])
    face = Portrait(picture, corpus.landmarks[row], corpus.rotations[row], interocular, corpus.gaps[row], row)
    _, pitch, roll = corpus.angles[row]
    if corpus.fine[row] and abs(roll) < MAX_ROLL_FOR_EXPRESSIONS:
        if rng.random() < shut_eyes:
            face = lower_lids(face, rng)
        if rng.random() < yawn and face.gaps[2] >= 0:
            face = drop_jaw(face, rng)
    if rng.random() < nod:
        # A head mostly goes on the way it already leans, which gives the rarest angles.
        direction = 1 if rng.normal(pitch - 2, 8) > 0 else -1
        face = tip_down(face, direction * rng.uniform(6, 26))
    return face


def lower_lids(face: Portrait, rng: np.random.Generator) -> Portrait:
    """Draws the upper lids down over the eyes."""
    picture, landmarks, interocular = face.picture, face.landmarks, face.interocular
    closure = 1.0 if rng.random() < 0.7 else rng.uniform(0.3, 0.8)
    # The lashes are the dark line just above the lid's edge, and travel with it. The skin above them stretches.
    lashes, skin, overlap = interocular * rng.uniform((0.02, 0.09, 0), (0.05, 0.16, 0.035))
    rows, columns = _rows_and_columns(picture)
    source_rows, moved = rows + np.zeros(picture.shape), landmarks.copy()
    for upper_points, lower_points in EYE_EDGES:
        upper, lower = (_edge(landmarks[points], columns) for points in (upper_points, lower_points))
        gap = np.maximum(lower - upper, 0)
        drop = closure * gap
        if closure == 1:  # a shut lid lies over the lower one
            drop = drop + overlap * np.sqrt(gap / max(gap.max(), 1e-3))
        stretched = np.clip((rows - (upper - skin)) / (skin - lashes + drop), 0, 1)
        on_the_lid = np.clip(upper + drop + 1 - rows, 0, 1)
        source_rows -= drop * stretched * on_the_lid
        moved[upper_points, 1] += closure * (landmarks[lower_points, 1] - landmarks[upper_points, 1])
    gaps = face.gaps * np.array([1 - closure, 1 - closure, 1], np.float32)
    return face._replace(picture=_resample(picture, source_rows, columns), landmarks=moved, gaps=gaps)


def drop_jaw(face: Portrait, rng: np.random.Generator) -> Portrait:
    """Pulls the mouth open, in a picture that is taller by as much."""
    interocular = face.interocular
    drop = rng.uniform(0.1, 0.85) * interocular
    picture, landmarks = _purse_lips(face, rng.uniform(0, 0.5))
    picture = cv2.copyMakeBorder(picture, 0, int(drop), 0, 0, cv2.BORDER_REPLICATE)
    rows, columns = _rows_and_columns(picture)

    # For each column: where the lips part, how far the jaw drops, and how tall the hole is.
    upper, lower = (_edge(landmarks[points], columns) for points in LIP_EDGES)
    split = upper + (lower - upper) * rng.uniform(0.3, 0.7)
    half_width = max(abs(landmarks[_RIGHT_CORNER, 0] - landmarks[_LEFT_CORNER, 0]) / 2, 1) * rng.uniform(0.75, 1)
    middle = landmarks[[_LEFT_CORNER, _UPPER_LIP, _RIGHT_CORNER, _LOWER_LIP], 0].mean()
    across = (columns - middle) / half_width
    roundness = np.sqrt(np.clip(1 - across**2, 0, 1))
    jaw = drop * np.exp(-0.5 * (across * half_width / (1.3 * interocular)) ** 2)
    hole = roundness * jaw

    # Above and below the hole, the cheeks stretch to make up the rest of the jaw's drop.
    reach = 0.45 * interocular
    old_knots = np.stack([split - reach, split, split + 1e-3, split + reach])  # (4, W)
    shifts = np.stack([0 * jaw, (jaw - hole) / 2, (jaw + hole) / 2, jaw])
    knots = old_knots + shifts
    passed = np.clip((rows - knots[:-1, None]) / np.diff(knots, axis=0)[:, None], 0, 1)  # (3, H, W), of each stretch
    stretched = _resample(picture, rows - (passed * np.diff(shifts, axis=0)[:, None]).sum(0), columns)

    hole_top, hole_bottom = knots[1], knots[2]
    inside = np.clip(np.minimum(rows - hole_top, hole_bottom - rows) / rng.uniform(1, 3), 0, 1)
    depth = np.clip((rows - hole_top) / np.maximum(hole, 1), 0, 1)
    tongue = rng.uniform(0, 0.7) * depth ** rng.uniform(1, 4) * roundness
    interior = picture.mean() * (rng.uniform(0.02, 0.4) + tongue)
    opened = stretched * (1 - inside) + interior * inside

    moved = landmarks.copy()
    for point, (x, y) in enumerate(landmarks):
        column = min(max(round(x), 0), len(columns) - 1)
        moved[point, 1] += np.interp(y, old_knots[:, column], shifts[:, column])
    fall = moved[:, 1] - landmarks[:, 1]
    gaps = face.gaps + np.array([0, 0, float(fall[_LOWER_LIP] - fall[_UPPER_LIP]) / interocular], np.float32)
    return face._replace(picture=opened.clip(0, 255).astype(np.uint8), landmarks=moved, gaps=gaps)


def _purse_lips(face: Portrait, amount: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the picture and its landmarks. A yawning mouth is narrower than the smiles that photos show."""
    picture, landmarks, interocular = face.picture, face.landmarks, face.interocular
    middle_x, middle_y = landmarks[48:].mean(0)

    def pull(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        across, down = (x - middle_x) / (0.45 * interocular), (y - middle_y) / (0.3 * interocular)
        return amount * (x - middle_x) * np.exp(-0.5 * across**2) * np.exp(-0.5 * down**2)

    moved = landmarks.copy()
    for _ in range(5):  # the pull is known where a point arrives, so it is found by iteration
        moved[:, 0] = landmarks[:, 0] - pull(*moved.T)
    rows, columns = _rows_and_columns(picture)
    return _resample(picture, rows, columns + pull(columns, rows)), moved


def tip_down(face: Portrait, degrees: float) -> Portrait:
    """Turns the head about the picture's x axis, by the depths of an average one."""
    picture, landmarks, rotation, interocular = face.picture, face.landmarks, face.rotation, face.interocular
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    tip = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    centre = landmarks[17:].mean(0)
    marks, skin = (points @ rotation.T * interocular for points in _average_head())
    marks[:, :2] = landmarks - centre
    marks_drop = (marks @ tip.T - marks)[:, 1]
    tipped_skin = skin @ tip.T
    in_front = np.exp(-tipped_skin[:, 2] / (0.3 * interocular))
    field = _spread((tipped_skin - skin)[:, 1], tipped_skin[:, :2] + centre, in_front, picture.shape, interocular)

    height, width = picture.shape
    moved = landmarks + np.outer(marks_drop, (0, 1))
    column, row = moved.round().astype(int).clip(0, (width - 1, height - 1)).T
    # A point in view moves with the pixels around it; one behind the head, with the bone.
    moved[:, 1] += (field[row, column] - marks_drop).clip(-0.05 * interocular, 0.05 * interocular)
    rows, columns = _rows_and_columns(picture)
    return face._replace(picture=_resample(picture, rows - field, columns), landmarks=moved, rotation=tip @ rotation)


def _spread(
    values: np.ndarray, places: np.ndarray, weights: np.ndarray, shape: tuple[int, ...], interocular: float
) -> np.ndarray:
    """Makes a smooth picture of `shape` from `values` (N,) at `places` (N, 2), by means under Gaussian bells."""
    height, width = shape
    cell_centres = (np.arange(_FIELD_CELLS)[:, None] + 0.5) / _FIELD_CELLS
    squares = [
        np.square((cell_centres * size - 0.5 - at).astype(np.float32) / interocular)
        for size, at in ((height, places[:, 1]), (width, places[:, 0]))
    ]
    sums = np.zeros((2, _FIELD_CELLS, _FIELD_CELLS))
    for reach, share in ((0.1, 1), (0.45, 1e-4)):  # the wide bell carries the hair and the background along
        down, across = (np.exp(np.maximum(square * np.float32(-0.5 / reach**2), -30)) for square in squares)
        sums += share * np.stack([down * (weights * values), down * weights]) @ across.T
    weighted_values, total_weights = sums
    return cv2.resize(weighted_values / total_weights, (width, height))


@cache
def _average_head() -> tuple[np.ndarray, np.ndarray]:
    """Landmarks (68, 3) and some points (V, 3) of the skin, in interocular distances from the middle of the face."""
    head = load_head()
    centre = head.landmarks[17:].mean(0)
    marks, skin = ((points - centre) / head.interocular for points in (head.landmarks, head.vertices))
    skin = skin[skin[:, 1] < marks[_CHIN, 1]]  # the neck does not tip
    _, one_per_cell = np.unique((skin / _SKIN_SPACING).round(), axis=0, return_index=True)
    return marks, skin[one_per_cell]


def _rows_and_columns(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row numbers (H, 1) and the column numbers (W,)."""
    height, width = picture.shape
    return np.arange(height)[:, None], np.arange(width)


def _edge(points: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The height, in each column, of the line through `points` (N, 2)."""
    x, y = points.T
    return np.interp(columns, np.maximum.accumulate(x), y)


def _resample(picture: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each new pixel is taken from its place in `rows` and `columns`, which broadcast to the picture's shape."""
    y, x = (np.ascontiguousarray(places, np.float32) for places in np.broadcast_arrays(rows, columns))
    return cv2.remap(picture, x, y, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)


def degrade(picture: np.ndarray, interocular: float, harsh: bool, rng: np.random.Generator) -> np.ndarray:
    """Adds side light, blur, noise and compression to a square uint8 picture. They are mild unless `harsh`."""
    strength = 1.0 if harsh else 0.3
    gamma = np.exp(rng.uniform(-0.6, 0.7) * (0.3 + 0.7 * strength))
    light = cv2.LUT(picture, _LEVELS ** np.float32(gamma))
    if rng.random() < 0.8:
        light *= _side_light(len(picture), interocular, strength, rng)
    light = _blurred(light, interocular / _USUAL_INTEROCULAR, strength, rng)
    result = _exposed(light, harsh, strength, rng)
    if not harsh and rng.random() >= 0.4:
        return result
    quality = int(rng.uniform(15, 70) if harsh else rng.uniform(35, 95))
    _, jpeg = cv2.imencode(".jpg", result, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))


def infrared_lamp(face: Portrait, rng: np.random.Generator) -> np.ndarray:
    """Lights a face as a camera's own infrared lamp does: pale, waxy skin, and darkness around it."""
    picture, interocular, size = face.picture, face.interocular, len(face.picture)
    knee = rng.uniform(0.5, 2) * (face.skin + 10) / 255  # the camera flattens all that is brighter
    light = cv2.LUT(picture, np.tanh(_LEVELS / np.float32(knee)))
    across, down = ((_LIGHT_GRID * size - at) / interocular for at in face.centre)
    distance = np.hypot(across, 0.7 * down[:, None])
    falloff = 1 / (1 + (distance / rng.uniform(1.3, 4)) ** 4)
    light *= cv2.resize(falloff.astype(np.float32), (size, size))
    lit = cv2.convertScaleAbs(light, alpha=rng.uniform(140, 255))
    has_noise_filter = interocular > 24 and rng.random() < 0.4
    return cv2.medianBlur(lit, 3) if has_noise_filter else lit


def _side_light(size: int, interocular: float, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Returns the share of the light that is left (size, size), with a shadow's edge somewhere across the face."""
    direction = rng.uniform(0, 2 * np.pi)
    steps = (_LIGHT_GRID - 0.5) * size / interocular
    along = steps * np.cos(direction) + steps[:, None] * np.sin(direction)
    edge, sharpness = rng.uniform(-0.6, 0.6), rng.uniform(0.4, 3)
    shade = 0.5 + 0.5 * np.tanh((along - edge) * sharpness)
    depth = rng.uniform(0, 0.92) * strength
    return cv2.resize((1 - depth * shade).astype(np.float32), (size, size))


def _blurred(light: np.ndarray, zoom: float, strength: float, rng: np.random.Generator) -> np.ndarray:
    defocus = rng.uniform(0, 1.6) * strength * zoom
    if defocus > 0.3:
        light = cv2.GaussianBlur(light, (0, 0), defocus)
    if rng.random() < 0.2 * strength:
        motion = max(int(rng.uniform(2, 6) * zoom), 1) | 1
        light = cv2.blur(light, (motion, 1) if rng.random() < 0.6 else (1, motion))
    return light


def _exposed(light: np.ndarray, harsh: bool, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Turns light from 0 to 1 into a noisy uint8 picture."""
    if not harsh:
        gain = rng.uniform(0.5, 1.3)
    elif rng.random() < 0.75:
        gain = np.exp(rng.uniform(np.log(0.18), 0))
    else:
        gain = rng.uniform(1, 2.8)
    size = len(light)
    x, y = rng.integers(len(_NOISE) - size, size=2)
    noise = rng.uniform(0, 6) * strength * min(0.4 + gain, 1)
    black_level = rng.uniform(-5, 25) * strength
    return cv2.addWeighted(light, 255 * gain, _NOISE[y : y + size, x : x + size], noise, black_level, dtype=cv2.CV_8U)
