"""What the stages hand to each other: small tables with a named array for each quantity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpuface.core.columns import BOX_INTEROCULARS, LANDMARKS

Array = Any  # a NumPy array, or a tensor while it is inside Stage 2
DEPTH_WEIGHT = 1.5  # head sizes of distance that a size ratio of e counts for


class Rows:
    """A dataclass whose fields are equally long. It is indexed as one array would be."""

    def arrays(self) -> list[Array]:
        return list(vars(self).values())

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(*map(function, self.arrays()))

    def __len__(self) -> int:
        return len(self.arrays()[0])

    def __getitem__(self, rows: Any) -> Self:
        return self.map(lambda array: array[rows])

    def __setitem__(self, rows: Any, new: Self) -> None:
        for array, values in zip(self.arrays(), new.arrays(), strict=True):
            array[rows] = values

    def copy(self) -> Self:
        return self.map(lambda array: array.copy())

    def followed_by(self, *others: Self) -> Self:
        fields = zip(self.arrays(), *(other.arrays() for other in others), strict=True)
        return type(self)(*(_concatenate(*arrays) for arrays in fields))


def _concatenate(first: Array, *others: Array) -> Array:
    return first.followed_by(*others) if isinstance(first, Rows) else np.concatenate([first, *others])


def extents(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The top left and the bottom right corner (N, 2) of each row's points (N, P, 2)."""
    by_point = np.ascontiguousarray(points.transpose(1, 2, 0))  # NumPy is ten times as slow across a middle axis
    return by_point.min(0).T, by_point.max(0).T


def _unknown(*shape: int) -> np.ndarray:
    return np.full(shape, np.nan, np.float32)


@dataclass
class Heads(Rows):
    """Where heads are, in pixels; NaN for one that is not known."""

    centre: Array  # (N, 2) x and y
    size: Array  # (N,) BOX_INTEROCULARS distances between the eyes

    @classmethod
    def unknown(cls, count: int) -> Self:
        return cls(np.full((count, 2), np.nan), np.full(count, np.nan))

    @property
    def known(self) -> np.ndarray:
        return np.isfinite(self.size)

    def distance_to(self, other: "Heads") -> np.ndarray:
        """Measures in head sizes, row by row. A difference in size counts too, as it is one in depth."""
        shift = np.linalg.norm(self.centre - other.centre, axis=-1) / np.sqrt(self.size * other.size)
        return np.hypot(shift, DEPTH_WEIGHT * np.log(self.size / other.size))

    def distance_to_nearest(self, others: "Heads") -> np.ndarray:
        """Returns each head's distance (N,) to the nearest of the others, or infinity if there are none."""
        return self[:, None].distance_to(others).min(1, initial=np.inf)

    def median(self) -> Self:
        """Returns the median head, as one row."""
        return self.map(lambda array: np.median(array, 0, keepdims=True))

    def scaled(self, factor: float) -> Self:
        """Returns the same heads in a picture that is `factor` times as large."""
        return type(self)((self.centre + 0.5) * factor - 0.5, self.size * factor)


@dataclass
class Faces(Rows):
    """Stage 2's fit, in pixels of the frames that it was given; NaN where there is none."""

    landmarks: Array  # (N, 68, 2)
    rotation: Array  # (N, 3, 3)
    interocular: Array  # (N,)
    angles: Array  # (N, 3) the rotation's yaw, pitch and roll in degrees
    centre: Array  # (N, 2) of the landmarks' extent
    tilt: Array  # (N,) radians clockwise in the picture
    probability: Array  # (N,) that this is a face at all
    landmark_confidence: Array  # (N,)
    pose_confidence: Array  # (N,)
    pose_error_deg: Array  # (N,)
    angle_confidences: Array  # (N, 3)

    @classmethod
    def unknown(cls, count: int) -> Self:
        return cls(
            landmarks=_unknown(count, LANDMARKS, 2),
            rotation=_unknown(count, 3, 3),
            interocular=_unknown(count),
            angles=_unknown(count, 3),
            centre=_unknown(count, 2),
            tilt=_unknown(count),
            probability=_unknown(count),
            landmark_confidence=_unknown(count),
            pose_confidence=_unknown(count),
            pose_error_deg=_unknown(count),
            angle_confidences=_unknown(count, 3),
        )

    @property
    def known(self) -> np.ndarray:
        return np.isfinite(self.probability)

    @property
    def heads(self) -> Heads:
        return Heads(self.centre.astype(float), (BOX_INTEROCULARS * self.interocular).astype(float))

    @property
    def pitch(self) -> np.ndarray:
        return self.angles[:, 1]

    @property
    def facing_right(self) -> np.ndarray:
        """Runs (N,) from -1 for a profile toward the picture's left to 1 for one toward its right."""
        return -self.rotation[:, 0, 2]


@dataclass
class Parts(Rows):
    """What is read from the eyes and the mouth; NaN for what is hidden."""

    gaps: Array  # (N, 3) right eye, left eye and mouth, in interocular distances
    gap_confidences: Array  # (N, 3)
    raw_gaps: Array  # (N, 2) of the eyes, before those that are plainly shut go to 0
    shut_log_odds: Array  # (N, 2)
    down_log_odds: Array  # (N, 2) that an eye is cast down
    glasses: Array  # (N,) a probability
    dimness: Array  # (N,) of the light on the eyes, from 0 to 1
    gaze: Array  # (N, 2) yaw and pitch in degrees from the camera
    gaze_confidence: Array  # (N,)

    @classmethod
    def unknown(cls, count: int) -> Self:
        return cls(
            gaps=_unknown(count, 3),
            gap_confidences=_unknown(count, 3),
            raw_gaps=_unknown(count, 2),
            shut_log_odds=_unknown(count, 2),
            down_log_odds=_unknown(count, 2),
            glasses=_unknown(count),
            dimness=_unknown(count),
            gaze=_unknown(count, 2),
            gaze_confidence=_unknown(count),
        )
