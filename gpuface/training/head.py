"""The ICT-FaceKit Light head (USC Institute for Creative Technologies, MIT), and how a mesh is drawn."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numba import njit
from safetensors.numpy import load_file
from scipy.spatial.transform import Rotation

from gpuface.core.geometry import LEFT_EYE, RIGHT_EYE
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

    def with_hair(self, thickness_mm: float) -> np.ndarray:
        """Returns the vertices (V, 3) with the scalp raised by the thickness of the hair."""
        outwards = self.vertices - np.array([0, -40, -10], np.float32)
        outwards /= np.linalg.norm(outwards, axis=1, keepdims=True)
        return self.vertices + thickness_mm * (hair_share(self.vertices) * (self.part == SKIN))[:, None] * outwards

    def turned(self, vertices: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """Turns the head's `vertices` (V, 3) on its neck by a `rotation` (3, 3)."""
        from_neck = vertices - NECK_MM
        return vertices + self.share_of_turn * (from_neck @ rotation.T - from_neck)


def ramp(values: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Rises smoothly from 0 at `start` to 1 at `stop`."""
    share = np.clip((values - start) / (stop - start), 0, 1)
    return share * share * (3 - 2 * share)


def rotation_of(yaw: float, pitch: float, roll: float) -> np.ndarray:
    """Returns the rotation (3, 3) for angles in degrees."""
    return Rotation.from_euler("YXZ", (yaw, pitch, roll), degrees=True).as_matrix().astype(np.float32)


def load_head(ict_path: Path | None = None) -> Head:
    """Loads the bundled head, or the same from the full model's `ict_facekit.npz`."""
    arrays = load_file(HEAD) if ict_path is None else reduced(ict_path)
    names = np.array(arrays.pop("expression_names").tobytes().decode().split())
    widened = {name: a.astype(np.float32 if a.dtype.kind == "f" else np.int64) for name, a in arrays.items()}
    return Head(**widened, expression_names=names)


def reduced(ict_path: Path) -> dict[str, np.ndarray]:
    """Cuts the arrays of the bundled file from the full model."""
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


def hair_share(vertices: np.ndarray) -> np.ndarray:
    """Returns 1 for each vertex (V,) on the scalp, and 0 on the face, ears and neck."""
    x, y, z = vertices.T
    around = np.degrees(np.arctan2(np.abs(x), -z - 10))
    hairline = np.interp(around, [0, 35, 55, 75, 84, 108, 125, 180], [-98, -94, -70, -22, -42, -38, 25, 50])
    return ramp(hairline - y + 2 * np.sin(x / 3), -5, 7)


@njit(cache=True)
def draw_triangles(image: np.ndarray, points: np.ndarray, colours: np.ndarray, triangles: np.ndarray) -> None:
    """Paints the nearest of `triangles` (T, 3) on `image` (H, W, C), blending the `colours` (V, C) of their corners.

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
