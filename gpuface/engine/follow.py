"""The driver through one window: Stage 1 locates the head, and Stage 2 confirms and re-centres it.

With `fit_every_s`, only some frames are fitted, and the face is taken to move evenly between two like ones.
"""

import numpy as np

from gpuface.core.config import Config
from gpuface.core.types import Faces, Heads
from gpuface.engine.locate import (
    MIN_NEW_PROBABILITY,
    MIN_TRACKED_PROBABILITY,
    Followed,
    Locator,
    Steps,
    confirmed_faces,
    refitted_faces,
)
from gpuface.engine.survey import Survey
from gpuface.face.stage import FaceStage
from gpuface.face.steps import AnyRows
from gpuface.head.detect import Detector
from gpuface.head.track import MAX_STEP_S
from gpuface.video import Window

NEAR_PROFILE = 0.7  # sine of the turn
TURN_AWAY_S = 0.5  # how long a head takes from there to face away
TURNED_OUTWARD, TURNED_UPWARD = 0.25, 0.2  # head sizes by which its box has then moved
MAX_RETRIES = 10  # frames in a row


# Two faces farther apart than any of these have a frame between them fitted after all.
MAX_MOVE = 0.15  # interocular distances, by any landmark
MAX_TURN_DEG = 10.0
MAX_SPANS = 1.5  # of the usual time between fits; more is missing video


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


def follow_thinned(follower: Follower, stage: FaceStage, window: Window, survey: Survey, every: int) -> Followed:
    """As `Follower.follow`."""
    count = len(window.times)
    kept = np.arange(0, count, every)
    # The frames on either side of the core are needed too, as the core's first and last may lie between.
    core = slice(window.core.start // every, (window.core.stop - 2) // every + 2)
    followed = Followed.unknown(count)
    followed[kept] = follower.follow(Window(window.pixels[::every], window.times[kept], core), survey)

    skipped = np.setdiff1d(np.arange(count)[window.core], kept)
    before = skipped // every * every
    after = np.minimum(before + every, kept[-1])
    span_s = window.times[after] - window.times[before]
    share = (window.times[skipped] - window.times[before]) / np.where(after > before, span_s, np.inf)
    usual_span_s = every * np.median(np.diff(window.times)) if count > 1 else 0
    adjoin = (after > before) & (span_s <= MAX_SPANS * usual_span_s)

    first, second = followed[before], followed[after]
    has_head = adjoin & first.heads.known & second.heads.known
    followed.heads[skipped[has_head]] = _between(first.heads, second.heads, share)[has_head]
    followed.confidence[skipped[has_head]] = np.minimum(first.confidence, second.confidence)[has_head]
    is_even = adjoin & _are_alike(first.faces, second.faces)
    followed.add(skipped[is_even], _between(first.faces, second.faces, share)[is_even])

    is_uneven = ~is_even & (first.faces.known | second.faces.known)
    guesses = followed.heads[np.select([has_head, first.faces.known], [skipped, before], after)]
    index, guesses = skipped[is_uneven], guesses[is_uneven]
    if stage.settings.consensus_every > 1:
        faces, sure = refitted_faces(stage, window, followed, index, guesses)
        followed.add(index[sure], faces[sure])
        index, guesses = index[~sure], guesses[~sure]
    followed.add(*confirmed_faces(stage, window, index, guesses, MIN_TRACKED_PROBABILITY))
    return followed


def _are_alike(first: Faces, second: Faces) -> np.ndarray:
    """False where either is unknown."""
    move = np.abs(first.landmarks - second.landmarks).max((1, 2)) / first.interocular
    turn = np.abs(first.angles - second.angles).max(1)
    return (move < MAX_MOVE) & (turn < MAX_TURN_DEG)


def _between(first: AnyRows, second: AnyRows, share: np.ndarray) -> AnyRows:
    fields = zip(first.arrays(), second.arrays(), strict=True)
    return type(first)(*((start.T + share * (stop - start).T).T for start, stop in fields))
