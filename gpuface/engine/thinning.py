"""Following the driver in every Nth frame. Between two like faces, the face is taken to have moved evenly."""

import numpy as np

from gpuface.core.types import Faces
from gpuface.engine.follow import Follower
from gpuface.engine.followed import MIN_TRACKED_PROBABILITY, Followed, confirmed_faces, refitted_faces
from gpuface.engine.survey import Survey
from gpuface.face.stage import FaceStage
from gpuface.face.steps import AnyRows
from gpuface.video import Window

# Two faces farther apart than any of these have a frame between them fitted after all.
MAX_MOVE = 0.15  # interocular distances, by any landmark
MAX_TURN_DEG = 10.0
MAX_SPANS = 1.5  # of the usual time between fits; more is missing video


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
