"""The driver through one window: Stage 1 locates the head, and Stage 2 confirms and re-centres it in each frame."""

import numpy as np

from gpuface.core.config import Config
from gpuface.core.types import Heads
from gpuface.engine.followed import (
    MIN_NEW_PROBABILITY,
    MIN_TRACKED_PROBABILITY,
    Followed,
    confirmed_faces,
    refitted_faces,
)
from gpuface.engine.locate import Locator, Steps
from gpuface.engine.survey import Survey
from gpuface.face.stage import FaceStage
from gpuface.head.detect import Detector
from gpuface.head.track import MAX_STEP_S
from gpuface.video import Window

NEAR_PROFILE = 0.7  # sine of the turn
TURN_AWAY_S = 0.5  # how long a head takes from there to face away
TURNED_OUTWARD, TURNED_UPWARD = 0.25, 0.2  # head sizes by which its box has then moved
MAX_RETRIES = 10  # frames in a row


class Follower:
    def __init__(self, config: Config, detector: Detector, stage: FaceStage) -> None:
        self._locator = Locator(config, detector, stage)
        self._tracks = config.head.track
        self._stage = stage
        self._confirms = config.face.refine  # only the refinement can tell a face from something else
        self._consensus_every = config.face.consensus_every

    def follow(self, window: Window, survey: Survey) -> Followed:
        """Heads and faces for all of the window's frames, of which those of its core are complete."""
        followed, _ = self.find(window, survey)
        in_core = np.zeros(len(window.times), bool)
        in_core[window.core] = True
        index = np.flatnonzero(in_core & followed.heads.known & ~followed.faces.known)
        if not self._confirms:
            followed.faces[index] = self._stage.fit(window.pixels, index, followed.heads[index])
        elif followed.faces.known.any():
            if self._consensus_every > 1:
                index = self._refit(window, followed, index)
            followed.add(*confirmed_faces(self._stage, window, index, followed.heads[index], MIN_TRACKED_PROBABILITY))
            self._retry(window, followed, in_core)
            if not followed.faces.known[in_core].all():
                self._keep_faceless(window, followed)
        return followed

    def find(self, window: Window, survey: Survey) -> tuple[Followed, Steps]:
        """Stage 1 alone."""
        return self._locator.find(window, survey)

    def _refit(self, window: Window, followed: Followed, index: np.ndarray) -> np.ndarray:
        """The second pass alone, from the tracked place and the nearest face's tilt. Returns the frames left to do."""
        every = self._consensus_every
        frames_away = np.abs(index - followed.nearest_face(index))  # a detected frame has had the consensus
        is_due = (frames_away >= every) & (frames_away % every == 0)
        due, index = index[is_due], index[~is_due]
        faces, sure = refitted_faces(self._stage, window, followed, index, followed.heads[index])
        followed.add(index[sure], faces[sure])
        # Where the head is turned away, its return is found by going on from the next face.
        doubtful = ~sure & (faces.probability > MIN_TRACKED_PROBABILITY)
        return np.union1d(due, index[doubtful])

    def _retry(self, window: Window, followed: Followed, in_core: np.ndarray) -> None:
        """A frame without a face starts from its neighbour's, which the tracker may have lost in a quick move."""
        if not self._tracks:
            return
        adjoins = np.diff(window.times) < MAX_STEP_S
        is_new = followed.faces.known
        for _ in range(MAX_RETRIES):
            after_new = np.r_[False, is_new[:-1] & adjoins]
            before_new = np.r_[is_new[1:] & adjoins, False]
            index = np.flatnonzero((after_new | before_new) & in_core & ~followed.faces.known)
            neighbour = np.where(after_new[index], index - 1, index + 1)
            index, faces = confirmed_faces(self._stage, window, index, followed.heads[neighbour], MIN_NEW_PROBABILITY)
            if not len(index):
                break
            followed.add(index, faces)
            is_new = np.isin(np.arange(len(followed)), index)

    def _keep_faceless(self, window: Window, followed: Followed) -> None:
        """Tracks the heads without a face once more, now from the last face on each side."""
        faceless = np.flatnonzero(~followed.faces.known)
        followed.heads[faceless] = Heads.unknown(len(faceless))
        followed.confidence[faceless] = np.nan
        self._locator.track(window, followed)
        # On a head that turns on past profile, the template stays on the jaw and neck. The face is out at the edge.
        nearest = followed.nearest_face(faceless)
        facing = followed.faces.facing_right[nearest]
        side = np.where(np.abs(facing) > NEAR_PROFILE, np.sign(facing), 0)
        turned = np.minimum(np.abs(window.times[faceless] - window.times[nearest]) / TURN_AWAY_S, 1)
        shift = np.c_[side * TURNED_OUTWARD, -np.abs(side) * TURNED_UPWARD]
        followed.heads.centre[faceless] += shift * (turned * followed.heads.size[faceless])[:, None]
