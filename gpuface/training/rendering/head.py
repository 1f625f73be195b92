"""The ICT-FaceKit Light head (USC Institute for Creative Technologies, MIT), cut down to what gpuface uses."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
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
        """(V, 1): how far each vertex follows the head. The neck bends, and the shoulders stay."""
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
    """(3, 3), from degrees."""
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
