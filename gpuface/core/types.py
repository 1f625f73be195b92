"""What the stages hand to each other: small tables with a named array for each quantity."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from gpuface.core.columns import BOX_INTEROCULARS, LANDMARKS

Array = Any  # a NumPy array, or a tensor while it is inside Stage 2
DEPTH_WEIGHT = 1.5  # head sizes of distance that a size ratio of e counts for


def per_row(*shape: int) -> Array:
    """Declares a field of `Rows` that has the shape (N, *shape)."""
    return field(metadata={"shape": shape})


class Rows:
    """A dataclass whose fields are equally long. It is indexed as one array would be."""

    @classmethod
    def unknown(cls, count: int) -> Self:
        """Returns that many rows of float32 NaN, if each field is declared with `per_row`."""
        shapes = [one.metadata["shape"] for one in fields(cls)]  # type: ignore[arg-type]
        return cls(*(np.full((count, *shape), np.nan, np.float32) for shape in shapes))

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
        by_field = zip(self.arrays(), *(other.arrays() for other in others), strict=True)
        return type(self)(*(_concatenate(*arrays) for arrays in by_field))


def _concatenate(first: Array, *others: Array) -> Array:
    return first.followed_by(*others) if isinstance(first, Rows) else np.concatenate([first, *others])


def extents(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The top left and the bottom right corner (N, 2) of each row's points (N, P, 2)."""
    by_point = np.ascontiguousarray(points.transpose(1, 2, 0))  # NumPy is ten times as slow across a middle axis
    return by_point.min(0).T, by_point.max(0).T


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

    landmarks: Array = per_row(LANDMARKS, 2)
    rotation: Array = per_row(3, 3)
    interocular: Array = per_row()
    angles: Array = per_row(3)  # the rotation's yaw, pitch and roll in degrees
    centre: Array = per_row(2)  # of the landmarks' extent
    tilt: Array = per_row()  # radians clockwise in the picture
    probability: Array = per_row()  # that this is a face at all
    landmark_confidence: Array = per_row()
    pose_confidence: Array = per_row()
    pose_error_deg: Array = per_row()
    angle_confidences: Array = per_row(3)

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

    gaps: Array = per_row(3)  # right eye, left eye and mouth, in interocular distances
    gap_confidences: Array = per_row(3)
    raw_gaps: Array = per_row(2)  # of the eyes, before those that are plainly shut go to 0
    shut_log_odds: Array = per_row(2)
    down_log_odds: Array = per_row(2)  # that an eye is cast down
    glasses: Array = per_row()  # a probability
    dimness: Array = per_row()  # of the light on the eyes, from 0 to 1
    gaze: Array = per_row(2)  # yaw and pitch in degrees from the camera
    gaze_confidence: Array = per_row()
