"""What is known of the driver in a window, and the tests by which a face joins it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpuface.core.types import Faces, Heads, Rows
from gpuface.face.stage import FaceStage
from gpuface.video import Window

MIN_NEW_PROBABILITY = 0.8  # of a face, for a detection
MIN_TRACKED_PROBABILITY = 0.55  # for a head that goes on from a confirmed one
MAX_JUMP = 0.6  # head sizes by which Stage 2 may move a head; farther is someone else
MAX_REFIT_JUMP = 0.15  # a frame that skipped the consensus is doubtful beyond this
MIN_REFIT_CONFIDENCE = 0.7  # or with less confidence in its pose


@dataclass
class Followed(Rows):
    """What is known of the driver in each of a window's frames."""

    heads: Heads
    confidence: np.ndarray  # of the head
    detected: np.ndarray  # bool
    faces: Faces

    @classmethod
    def unknown(cls, count: int) -> Self:
        return cls(
            heads=Heads.unknown(count),
            confidence=np.full(count, np.nan),
            detected=np.zeros(count, bool),
            faces=Faces.unknown(count),
        )

    def add(self, index: np.ndarray, faces: Faces) -> None:
        self.faces[index] = faces
        self.heads[index] = faces.heads
        self.confidence[index] = faces.probability

    def nearest_face(self, index: np.ndarray) -> np.ndarray:
        """For each frame, the nearest one that has a face."""
        with_face = np.flatnonzero(self.faces.known)
        midpoints = (with_face[1:] + with_face[:-1]) / 2
        return with_face[np.searchsorted(midpoints, index)]


def confirmed_faces(
    stage: FaceStage, window: Window, index: np.ndarray, guesses: Heads, min_probability: float
) -> tuple[np.ndarray, Faces]:
    """The frames in which Stage 2 finds a face near the guess, and those faces."""
    faces = stage.fit(window.pixels, index, guesses)
    is_face = faces.probability > min_probability
    stayed_close = faces.heads.distance_to(guesses) < MAX_JUMP
    accepted = is_face & stayed_close
    return index[accepted], faces[accepted]


def refitted_faces(
    stage: FaceStage, window: Window, followed: Followed, index: np.ndarray, places: Heads
) -> tuple[Faces, np.ndarray]:
    """By the second pass alone, from the nearest face's size and tilt. Also says which of them are beyond doubt."""
    nearest = followed.faces[followed.nearest_face(index)]
    guesses = Heads(places.centre, nearest.heads.size)
    faces = stage.refit(window.pixels, index, guesses, nearest.tilt)
    is_face = faces.probability > MIN_NEW_PROBABILITY
    stayed_close = faces.heads.distance_to(guesses) < MAX_REFIT_JUMP
    return faces, is_face & stayed_close & (faces.pose_confidence > MIN_REFIT_CONFIDENCE)
