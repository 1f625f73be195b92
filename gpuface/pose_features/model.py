"""The five features' settings, and a trained pose model with its file. Importing this does not import torch."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuface.core.columns import ANGLES, Columns
from gpuface.core.errors import GpufaceError
from gpuface.core.model import read_weights, write_weights
from gpuface.core.release import check_version
from gpuface.pose_features import FEATURES

if TYPE_CHECKING:
    from gpuface.video import Video

LANDMARK_ANGLES = 8
DIRECTIONS = 16
HIDDEN = 24
MAX_GRID, MAX_DELAY = 8, 64

POINTS = (36, 39, 42, 45, 30, 33)  # of the 68: the eyes' corners from left to right, then the nose's tip and base
POINT_COLUMNS = tuple(f"{axis}_{index}" for index in POINTS for axis in "xy")

FORMAT_VERSION = 1  # fixes the features' definitions as well as the file's layout
METADATA_KEY = "gpuface_pose_model"
MAX_BYTES = 4 << 20


@dataclass(frozen=True)
class Feature:
    name: str
    grid: tuple[int, int] = (2, 2)  # rows and columns of cells, for mhog and cmhog
    delay: int = 9  # frames of landmark angles, the present one included

    def __post_init__(self) -> None:
        if self.name not in FEATURES:
            raise GpufaceError(f"feature is {self.name!r}, but must be one of {', '.join(FEATURES)}")
        if len(self.grid) != 2 or not all(isinstance(n, int) and 1 <= n <= MAX_GRID for n in self.grid):
            raise GpufaceError(f"the grid must have 1 to {MAX_GRID} rows and columns, not {self.grid}")
        if not isinstance(self.delay, int) or not 1 <= self.delay <= MAX_DELAY:
            raise GpufaceError(f"the delay must be 1 to {MAX_DELAY} frames, not {self.delay}")

    @property
    def needs_colour(self) -> bool:
        return self.name in ("chog", "cmhog")

    @property
    def cells(self) -> tuple[int, int]:
        return self.grid if self.name in ("mhog", "cmhog") else (1, 1)

    @property
    def size(self) -> int:
        return LANDMARK_ANGLES * self.delay if self.name == "angles" else DIRECTIONS * self.cells[0] * self.cells[1]


def parse_features(names: str, grid: str = "2x2", delay: int = 9) -> list[Feature]:
    """Reads text such as "hog, MHOG" and "4x4"."""
    cells = re.fullmatch(r"\s*(\d{1,3})\s*[x×]\s*(\d{1,3})\s*", grid.lower())
    if not cells:
        raise GpufaceError(f"grid is {grid!r}, but must be rows x columns, such as 4x4")
    listed = dict.fromkeys(names.lower().replace(",", " ").split() or [""])
    return [Feature(name, (int(cells[1]), int(cells[2])), delay) for name in listed]


def six_points(columns: Columns) -> np.ndarray:
    """Gathers the points (N, 6, 2) as float32, from columns named as in the frame table."""
    return np.stack([columns[name] for name in POINT_COLUMNS], 1, dtype=np.float32).reshape(-1, len(POINTS), 2)


def has_face(points: np.ndarray) -> np.ndarray:
    """Says which rows (N,) have all their points (N, 6, 2)."""
    return np.isfinite(points).all((1, 2))


@dataclass(frozen=True)
class PoseModel:
    feature: Feature
    angles: tuple[str, ...]
    weights: np.ndarray  # (angles, feature.size + 3, HIDDEN), as perceptron.predict reads them
    hash: str = ""  # of the file that it was loaded from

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
        return cls(feature, angles, weights, hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16])

    def add(self, windows: Iterable[Columns], video: "Video", device: Any) -> Iterator[Columns]:
        """Adds custom_yaw, custom_pitch and custom_roll to all of a clip's `windows`, in order."""
        from gpuface.pose_features.inputs import with_pose_columns  # only a run's workers load torch

        return with_pose_columns(self, windows, video, device)
