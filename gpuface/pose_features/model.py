"""A trained pose model, its file, and the six landmarks that it is built on. This does not import torch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from gpuface.core.columns import ANGLES, Columns
from gpuface.core.errors import GpufaceError
from gpuface.core.model import read_weights, write_weights
from gpuface.core.release import check_version
from gpuface.pose_features.settings import HIDDEN, Feature

POINTS = (36, 39, 42, 45, 30, 33)  # of the 68
OUTER_LEFT, INNER_LEFT, INNER_RIGHT, OUTER_RIGHT, NOSE_TIP, NOSE_BASE = range(6)  # eye corners, as in the picture
POINT_COLUMNS = tuple(f"{axis}_{index}" for index in POINTS for axis in "xy")

FORMAT_VERSION = 1  # fixes the features' definitions as well as the file's layout
METADATA_KEY = "gpuface_pose_model"
MAX_BYTES = 4 << 20


def six_points(columns: Columns) -> np.ndarray:
    """(N, 6, 2) float32, from columns named as in the frame table."""
    return np.stack([columns[name] for name in POINT_COLUMNS], 1, dtype=np.float32).reshape(-1, len(POINTS), 2)


def has_face(points: np.ndarray) -> np.ndarray:
    """(N, 6, 2) -> (N,) bool."""
    return np.isfinite(points).all((1, 2))


@dataclass(frozen=True)
class PoseModel:
    feature: Feature
    angles: tuple[str, ...]
    weights: np.ndarray  # (angles, feature.size + 3, HIDDEN), as perceptron.predict reads them

    def save(self, path: str | Path) -> None:
        about = {"format_version": FORMAT_VERSION, "feature": asdict(self.feature), "angles": self.angles}
        write_weights(Path(path), {"weights": self.weights}, METADATA_KEY, json.dumps(about))

    @classmethod
    def load(cls, path: str | Path) -> "PoseModel":
        arrays, metadata = read_weights(Path(path), "pose model", MAX_BYTES)
        damaged = GpufaceError(f"{path} is damaged, or not a model from `gpuface pose-features train`")
        try:
            about = json.loads(metadata[METADATA_KEY])
            check_version(f"pose model {path}", about["format_version"], FORMAT_VERSION)
            feature = Feature(about["feature"]["name"], tuple(about["feature"]["grid"]), about["feature"]["delay"])
            angles, weights = tuple(about["angles"]), arrays["weights"].astype(np.float32)
            known_angles = set(angles) & set(ANGLES)
        except (KeyError, TypeError, ValueError):
            raise damaged from None
        has_its_shape = weights.shape == (len(angles), feature.size + 3, HIDDEN)
        if not (0 < len(angles) == len(known_angles) and has_its_shape and np.isfinite(weights).all()):
            raise damaged
        return cls(feature, angles, weights)
