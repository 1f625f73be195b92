"""The ICT-FaceKit Light head (USC Institute for Creative Technologies, MIT), its colours, and how it is drawn.

The colours come from NASA's public-domain portrait of Eileen Collins in scikit-image.

A driver in a drawn cabin, seen by an orthographic camera, and the truth about each picture.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from numba import njit
from safetensors.numpy import load_file, save_file
from scipy.interpolate import RBFInterpolator
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from gpuface.core.columns import ANGLES, GAPS, GAZE, HEAD_BOX, LANDMARK_X, LANDMARK_Y, Columns
from gpuface.core.errors import GpufaceError
from gpuface.core.geometry import LEFT_EYE, RIGHT_EYE, angles_from_rotation, landmark_gaps
from gpuface.core.release import ASSETS

HEAD = ASSETS / "head.safetensors"
NECK_MM = np.array([0, 45, 5], np.float32)  # the head turns about this point
SKIN, MOUTH_INSIDE, EYE_SOCKET, TEETH, EYEBALL = range(5)
# Runs of ICT-FaceKit's vertices. Gums, tongue and irises are left out.
_PARTS = (
    (SKIN, 0, 11248), (MOUTH_INSIDE, 11248, 13294), (EYE_SOCKET, 13294, 14062),
    (TEETH, 17039, 21451), (EYEBALL, 21451, 22221), (EYEBALL, 23021, 23791),
)  # fmt: skip
_FRONT_TEETH_MM = -92
# The two movements kept for the whole mesh, as blends of ICT-FaceKit's expressions.
_MOVES = {
    "blink": {"eyeBlink_L": 1.0, "eyeBlink_R": 1.0},
    "yawn": {"jawOpen": 1.0, "mouthUpperUp_L": 0.25, "mouthUpperUp_R": 0.25},
}


# The portrait's 68 landmarks as x, y, model-labelled by MediaPipe Face Mesh.
_PORTRAIT_LANDMARKS = np.array([
    179, 102, 179, 114, 179, 126, 181, 138, 185, 148, 192, 159, 201, 168, 211, 175, 222, 177, 233, 175, 244, 170,
    253, 162, 261, 152, 266, 142, 268, 130, 270, 119, 271, 107, 187, 92, 192, 88, 201, 87, 209, 88, 217, 91, 234, 92,
    242, 91, 251, 90, 259, 92, 263, 97, 225, 101, 224, 109, 224, 117, 224, 125, 212, 129, 217, 131, 223, 133, 229, 132,
    235, 130, 195, 101, 200, 97, 207, 98, 212, 103, 207, 104, 200, 104, 237, 104, 243, 100, 250, 100, 255, 104,
    248, 106, 242, 106, 202, 139, 210, 139, 218, 139, 223, 140, 229, 139, 238, 140, 245, 140, 236, 150, 228, 154,
    222, 155, 217, 154, 209, 150, 204, 140, 214, 141, 223, 142, 232, 142, 243, 141, 231, 149, 222, 150, 214, 148,
], float).reshape(68, 2)  # fmt: skip
# The portrait's jaw, nostril and brow points lie elsewhere than ICT's, and its smile is wider.
_ANCHORS = [3, 5, 8, 11, 13, *range(17, 31), 33, *range(36, 60), 61, 62, 63, 65, 66, 67]
_SKIN, _HAIR, _LASHES, _SHIRT = (0.84, 0.68, 0.58), (0.24, 0.17, 0.10), (0.16, 0.10, 0.08), (0.16, 0.22, 0.34)
_SCLERA, _IRIS, _PUPIL = (0.8, 0.76, 0.72), (0.24, 0.15, 0.08), (0.03, 0.03, 0.03)


@dataclass(frozen=True)
class Head:
    """Millimetres; x right, y down, z away from the camera."""

    vertices: np.ndarray  # (V, 3)
    triangles: np.ndarray  # (T, 3)
    part: np.ndarray  # (V,) SKIN, MOUTH_INSIDE, ...
    blink: np.ndarray  # (V, 3) movement that shuts both eyes
    yawn: np.ndarray  # (V, 3) movement that opens the mouth wide
    landmark_vertices: np.ndarray  # (68,)
    identities: np.ndarray  # (50, 68, 3) one standard deviation of each mode, at the landmarks
    expressions: np.ndarray  # (55, 68, 3) each expression in full, at the landmarks
    expression_names: np.ndarray  # (55,)

    @property
    def landmarks(self) -> np.ndarray:
        return self.vertices[self.landmark_vertices]

    @property
    def interocular(self) -> float:
        return float(np.linalg.norm(self.landmarks[RIGHT_EYE].mean(0) - self.landmarks[LEFT_EYE].mean(0)))

    @cached_property
    def share_of_turn(self) -> np.ndarray:
        """How far each vertex (V, 1) follows the head. The neck bends, and the shoulders stay."""
        _, y, z = self.vertices.T
        return ramp(y + 0.45 * z, 115, 55)[:, None]

    def turned(self, vertices: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """`vertices` (V, 3) with the head turned on its neck by a `rotation` (3, 3)."""
        from_neck = vertices - NECK_MM
        return vertices + self.share_of_turn * (from_neck @ rotation.T - from_neck)


def ramp(values: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Smoothly from 0 at `start` to 1 at `stop`."""
    share = np.clip((values - start) / (stop - start), 0, 1)
    return share * share * (3 - 2 * share)


def rotation_of(yaw: float, pitch: float, roll: float) -> np.ndarray:
    """Returns the rotation (3, 3) for angles in degrees."""
    return Rotation.from_euler("YXZ", (yaw, pitch, roll), degrees=True).as_matrix().astype(np.float32)


def load_head(ict_path: Path | None = None) -> Head:
    """The bundled head, or the same from the full model's `ict_facekit.npz`."""
    arrays = load_file(HEAD) if ict_path is None else _reduce(ict_path)
    names = np.array(arrays.pop("expression_names").tobytes().decode().split())
    widened = {name: a.astype(np.float32 if a.dtype.kind == "f" else np.int64) for name, a in arrays.items()}
    return Head(**widened, expression_names=names)


def bundle_head(ict_path: Path) -> None:
    save_file(_reduce(ict_path), HEAD, {"format": "1", "source": "ICT-FaceKit Light (MIT): see head.LICENSE.md"})


def _reduce(ict_path: Path) -> dict[str, np.ndarray]:
    with np.load(ict_path) as file:
        ict = dict(file)
    names = list(ict["expression_names"])
    marks = ict["landmark_vertices"]
    part = np.full(len(ict["mean"]), -1, np.int8)
    for kind, start, stop in _PARTS:
        part[start:stop] = kind
    kept = (part >= 0) & ((part != TEETH) | (ict["mean"][:, 2] < _FRONT_TEETH_MM))
    renumbered = (kept.cumsum() - 1).astype(np.uint16)
    whole_triangles = ict["triangles"][kept[ict["triangles"]].all(1)]
    arrays = {
        "vertices": ict["mean"][kept].astype(np.float16),
        "triangles": renumbered[whole_triangles],
        "part": part[kept],
        "landmark_vertices": renumbered[marks],
        "identities": ict["identity"][:, marks],
        "expressions": ict["expression"][:, marks],
        "expression_names": np.frombuffer(" ".join(names).encode(), np.uint8),
    }
    for move, blend in _MOVES.items():
        movements = [weight * ict["expression"][names.index(name), kept] for name, weight in blend.items()]
        arrays[move] = np.sum(movements, 0)
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


@njit(cache=True)
def draw_triangles(image: np.ndarray, points: np.ndarray, colours: np.ndarray, triangles: np.ndarray) -> None:
    """Paint the nearest of `triangles` (T, 3) on `image` (H, W, C), blending the `colours` (V, C) of their corners.

    `points` (V, 3) are x and y in pixels, and depth.
    """
    height, width, channels = image.shape
    nearest = np.full((height, width), np.inf, np.float32)
    for t in range(len(triangles)):
        a, b, c = triangles[t]
        (ax, ay, az), (bx, by, bz), (cx, cy, cz) = points[a], points[b], points[c]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if area == 0:
            continue
        top, bottom = max(int(np.ceil(min(ay, by, cy))), 0), min(int(max(ay, by, cy)) + 1, height)
        left, right = max(int(np.ceil(min(ax, bx, cx))), 0), min(int(max(ax, bx, cx)) + 1, width)
        for y in range(top, bottom):
            for x in range(left, right):
                # Barycentric coordinates: each corner's share in this pixel.
                u = ((bx - x) * (cy - y) - (cx - x) * (by - y)) / area
                v = ((cx - x) * (ay - y) - (ax - x) * (cy - y)) / area
                w = 1 - u - v
                depth = u * az + v * bz + w * cz
                is_inside = min(u, v, w) > -1e-4
                if is_inside and depth < nearest[y, x]:
                    nearest[y, x] = depth
                    for i in range(channels):
                        image[y, x, i] = u * colours[a, i] + v * colours[b, i] + w * colours[c, i]


@njit(cache=True)
def vertex_normals(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Returns unit normals (V, 3), each the area-weighted mean of those of the vertex's triangles."""
    normals = np.zeros_like(points)
    for t in range(len(triangles)):
        a, b, c = triangles[t]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            cross = (points[b, i] - points[a, i]) * (points[c, j] - points[a, j])
            cross -= (points[b, j] - points[a, j]) * (points[c, i] - points[a, i])
            for vertex in (a, b, c):
                normals[vertex, axis] += cross
    return normals / (np.sqrt((normals * normals).sum(1)) + 1e-9).reshape(-1, 1)


def hair_share(vertices: np.ndarray) -> np.ndarray:
    """Returns 1 for each vertex (V,) on the scalp, and 0 on the face, ears and neck."""
    x, y, z = vertices.T
    around = np.degrees(np.arctan2(np.abs(x), -z - 10))
    hairline = np.interp(around, [0, 35, 55, 75, 84, 108, 125, 180], [-98, -94, -70, -22, -42, -38, 25, 50])
    return ramp(hairline - y + 2 * np.sin(x / 3), -5, 7)


def vertex_colours(head: Head) -> np.ndarray:
    """Returns RGB colours (V, 3) from 0 to 1."""
    x, y, z = head.vertices.T
    colours = np.tile(_SKIN, (len(x), 1))

    def paint(colour: tuple | np.ndarray, share: np.ndarray) -> None:
        colours[:] += share[:, None] * (colour - colours)

    # Only the front is taken from the photo: towards its edge lie hair and backdrop.
    in_oval = ramp(np.hypot(x / 64, (y + 8) / 84), 1, 0.8)
    in_front, below_hair = ramp(z, -55, -70), ramp(y, -74, -66)
    paint(_portrait_colours(head), in_oval * in_front * below_hair)
    # The photo shows no eyelids, so they get plain skin, with lashes along their edge.
    paint(np.multiply(_SKIN, 0.86), 0.85 * ramp(head.blink[:, 1], 1, 3))
    for first in (36, 42):
        lashes = _distance_to_line(head.vertices, head.landmarks[first : first + 4])
        paint(_LASHES, ramp(lashes, 3.4, 1.4))
    for first in (17, 22):
        brow = _distance_to_line(head.vertices, head.landmarks[first : first + 5] + np.array([0, 3, 0]))
        paint(_HAIR, 0.6 * ramp(brow, 5.5, 1.5))
    strands = 1 + 0.25 * np.sin(np.arctan2(x, z + 20) * 37) + 0.2 * np.random.default_rng(0).standard_normal(len(x))
    paint(strands[:, None] * _HAIR, hair_share(head.vertices))
    paint(_SHIRT, ramp(y + 0.35 * z, 112, 126))

    paint((0.62, 0.36, 0.33), head.part == EYE_SOCKET)
    paint(np.outer(ramp(z, -90, -110), (0.35, 0.1, 0.1)) + np.array([0.1, 0.03, 0.03]), head.part == MOUTH_INSIDE)
    paint(np.outer(0.4 + 0.6 * ramp(z, -92, -106), (0.78, 0.75, 0.66)), head.part == TEETH)
    eyeball = head.part == EYEBALL
    left_eyeball = head.vertices[eyeball & (x > 0)]
    pupil_x, pupil_y, _ = left_eyeball[left_eyeball[:, 2].argmin()]
    from_pupil = np.hypot(np.abs(x) - pupil_x, y - pupil_y)
    lid_shadow = 0.6 + 0.4 * ramp(y - pupil_y, -5, 0)
    paint(np.outer(lid_shadow, _SCLERA), eyeball)
    paint(_IRIS, eyeball * ramp(from_pupil, 7, 5.8))
    paint(_PUPIL, eyeball * ramp(from_pupil, 3, 2))
    return colours.clip(0, 1).astype(np.float32)


def with_hair(head: Head, thickness_mm: float = 11) -> np.ndarray:
    """Returns the vertices (V, 3) with the scalp raised by the thickness of the hair."""
    outwards = head.vertices - np.array([0, -40, -10], np.float32)
    outwards /= np.linalg.norm(outwards, axis=1, keepdims=True)
    return head.vertices + thickness_mm * (hair_share(head.vertices) * (head.part == SKIN))[:, None] * outwards


def _portrait_colours(head: Head) -> np.ndarray:
    try:
        from skimage.data import astronaut
    except ImportError:
        raise GpufaceError("rendering needs scikit-image: pip install scikit-image") from None
    parted = (head.vertices + 0.25 * head.yawn)[:, :2]  # lips apart, as in the photo
    warp = RBFInterpolator(parted[head.landmark_vertices[_ANCHORS]], _PORTRAIT_LANDMARKS[_ANCHORS], smoothing=3)
    where = warp(parted).T[::-1]
    planes = astronaut().transpose(2, 0, 1) / 255
    return np.column_stack([map_coordinates(plane, where, order=1, mode="nearest") for plane in planes])


def _distance_to_line(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    return KDTree(np.linspace(corners[:-1], corners[1:], 12).reshape(-1, 3)).query(points)[0]


OVERSAMPLING = 2
SHUT = 0.5  # of a full blink; beyond it there is no gaze
LID_DROP_PER_DEG = 0.011  # of a full blink: the upper lids follow eyes that look down


@dataclass(frozen=True)
class Moment:
    angles: tuple[float, float, float] = (0, 0, 0)  # yaw, pitch, roll in degrees
    blink: float = 0  # 1 is shut
    yawn: float = 0  # 1 is wide open
    shift: tuple[float, float] = (0, 0)  # pixels
    light: tuple[float, float, float] = (0.25, -0.4, -1)  # towards the lamp
    exposure: float = 1
    noise: float = 2  # standard deviation in gray levels
    eyes: tuple[float, float] = (0, 0)  # yaw and pitch of the eyes within the head, in degrees


class Scene:
    def __init__(self, width: int = 480, height: int = 360, interocular_px: float = 35, seed: int = 0):
        self.size, self.interocular_px = (width, height), interocular_px
        self.head = load_head()
        self.vertices, self.colours = with_hair(self.head), vertex_colours(self.head)
        self.scale = interocular_px / self.head.interocular  # pixels per mm
        self.origin = np.array([0.52 * width, 0.44 * height])
        self.eyeballs = [(self.head.part == EYEBALL) & (side * self.vertices[:, 0] > 0) for side in (-1, 1)]
        self.random = np.random.default_rng(seed)
        self.cabin = self._draw_cabin()

    def render(self, moment: Moment) -> np.ndarray:
        """Returns an RGB picture (H, W, 3) of uint8."""
        points = self._place(moment)
        normals = vertex_normals(points, self.head.triangles)
        lit = 0.5 + 0.55 * (normals @ moment.light / np.linalg.norm(moment.light)).clip(0)
        image = self.cabin.copy()
        draw_triangles(image, (points + 0.5) * OVERSAMPLING - 0.5, self.colours * lit[:, None], self.head.triangles)
        image = cv2.resize(image, self.size, interpolation=cv2.INTER_AREA)
        image = cv2.GaussianBlur(image, (3, 3), 0.5)
        grain = moment.noise * self.random.standard_normal((*image.shape[:2], 1), np.float32)
        return (255 * moment.exposure * image + grain).round().clip(0, 255).astype(np.uint8)

    def truth(self, moments: list[Moment]) -> Columns:
        """The frame table's measurements for `moments`. Landmarks are ICT-FaceKit's own 68 vertices."""
        marks = np.stack([self._place(moment)[self.head.landmark_vertices] for moment in moments])  # (T, 68, 3)
        x, y = marks[..., 0], marks[..., 1]
        heads = np.stack([rotation_of(*moment.angles) for moment in moments])  # (T, 3, 3)
        eyes = np.stack([rotation_of(*moment.eyes, 0) for moment in moments])
        gaze = angles_from_rotation(torch.from_numpy(heads @ eyes))[:, :2].numpy()
        gaze[[moment.blink > SHUT for moment in moments]] = np.nan
        frontal = torch.from_numpy(marks @ heads)[..., :2]
        groups = {
            HEAD_BOX: np.column_stack([x.min(1), y.min(1), np.ptp(x, axis=1), np.ptp(y, axis=1)]),
            ANGLES: np.array([moment.angles for moment in moments]),
            ("interocular_px",): np.full((len(moments), 1), self.interocular_px),
            GAPS: landmark_gaps(frontal).numpy() / self.interocular_px,
            GAZE: gaze,
            LANDMARK_X: x,
            LANDMARK_Y: y,
        }
        return {name: values[:, i].astype(float) for names, values in groups.items() for i, name in enumerate(names)}

    def _place(self, moment: Moment) -> np.ndarray:
        """Returns the vertices (V, 3) in pixels."""
        eye_yaw, eye_pitch = moment.eyes
        lids = max(moment.blink, LID_DROP_PER_DEG * eye_pitch)
        vertices = self.vertices + lids * self.head.blink + moment.yawn * self.head.yawn
        for eyeball in self.eyeballs:
            centre = (vertices[eyeball].min(0) + vertices[eyeball].max(0)) / 2
            vertices[eyeball] = centre + (vertices[eyeball] - centre) @ rotation_of(eye_yaw, eye_pitch, 0).T
        points = self.head.turned(vertices, rotation_of(*moment.angles)) * self.scale
        return points + np.array([*(self.origin + moment.shift), 0])

    def _draw_cabin(self) -> np.ndarray:
        """What lies behind the head, laid out in millimetres around it. Nothing has the colour of skin."""
        width, height = (OVERSAMPLING * side for side in self.size)
        image = np.full((height, width, 3), (0.30, 0.31, 0.33), np.float32)

        def fill(colour: tuple[float, float, float], *corners: float) -> None:
            outline = OVERSAMPLING * (np.reshape(corners, (-1, 2)) * self.scale + self.origin)
            for _ in range(3):  # round the corners by cutting them
                ahead = np.roll(outline, -1, 0) - outline
                outline = np.stack([outline + 0.15 * ahead, outline + 0.85 * ahead], 1).reshape(-1, 2)
            cv2.fillPoly(image, [outline.round().astype(np.int32)], colour)

        fill((0.46, 0.47, 0.48), -700, -400, 700, -400, 560, -205, -560, -205)  # roof
        fill((0.66, 0.76, 0.84), -520, -180, -175, -175, -150, 30, -560, 40)  # rear window
        fill((0.33, 0.45, 0.34), -540, -20, -400, -60, -290, -15, -165, -45, -155, 28, -550, 38)  # trees
        fill((0.74, 0.82, 0.88), 235, -180, 560, -230, 600, 160, 270, 90)  # side window
        fill((0.42, 0.52, 0.44), 262, 20, 380, -10, 590, 40, 598, 155, 272, 88)
        fill((0.17, 0.18, 0.20), -600, 70, -190, 65, -170, 500, -620, 500)  # back seat
        fill((0.12, 0.12, 0.14), -105, -125, 135, -125, 150, 85, -120, 85)  # head rest
        fill((0.14, 0.14, 0.16), -200, 110, 230, 110, 300, 600, -270, 600)  # seat
        cv2.GaussianBlur(image, (0, 0), 2 * OVERSAMPLING, dst=image)
        fill((0.16, 0.22, 0.34), -60, 105, 60, 105, 215, 175, 275, 600, -275, 600, -215, 175)  # shoulders
        fill((0.07, 0.07, 0.08), 130, 130, 180, 150, -90, 600, -160, 600)  # belt
        blotches = self.random.standard_normal((18, 24), np.float32)
        mottle = cv2.resize(blotches, (width, height), interpolation=cv2.INTER_CUBIC)
        return image * (1 + 0.05 * mottle[..., None])


def write_clip(path: Path, frames: Iterable[np.ndarray], fps: int, quality: int = 23) -> None:
    """RGB `frames` as H.264 with a key frame each second; `quality` is x264's CRF."""
    with av.open(str(path.resolve()), "w") as container:
        # With AVX-512, x264 otherwise writes another file each time.
        repeatable = {"threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", fps, {"crf": str(quality), "g": str(fps)} | repeatable)
        for index, frame in enumerate(frames):
            if index == 0:
                stream.height, stream.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
