"""Following the driver through one window of frames.

Stage 1 detects the head in some frames and tracks it through the rest. Stage 2 then confirms and re-centres each head.
With `fit_every_s`, only some frames are fitted, and the face is taken to move evenly between two that are alike.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from gpuface.core.config import Config
from gpuface.core.types import Faces, Heads, Rows
from gpuface.engine.survey import MIN_UNEXPECTED_PROBABILITY, Area, Survey, search, weighed_by_support
from gpuface.face.stage import FaceStage
from gpuface.head.detect import Detector, eliminate, reachable
from gpuface.head.people import SAME_PLACE, Detections, Seating
from gpuface.head.track import MAX_STEP_S, track
from gpuface.video import Window

# Searching.
LOST_S = 4.0  # after this long without a detection, the whole view is searched
SEARCH_EVERY_S = 2.0  # between such searches
MIN_SEARCHES = 5  # in a short window, so that a face has to show more than once
VIOLA_JONES_EVERY_S = 20.0  # between its searches around the seat of a driver who is lost
WIDE_VIOLA_JONES_EVERY_S = 0.4  # the same where it is the only detector

# Confirming.
MIN_NEW_PROBABILITY = 0.8  # of a face, for a detection
MIN_TRACKED_PROBABILITY = 0.55  # the same for a head that goes on from a confirmed one
MAX_JUMP = 0.6  # head sizes by which Stage 2 may move a head; farther is someone else
MAX_REFIT_JUMP, MIN_REFIT_CONFIDENCE = 0.15, 0.7  # a frame that skipped the consensus is doubtful beyond these
MAX_RETRIES = 10  # frames in a row
MIN_KEPT_EVIDENCE, MIN_STRAY_EVIDENCE = 0.2, 0.5  # without refinement, as shares of the driver's usual support

# A head that turns away.
TRUSTED_CONFIDENCE = 0.85  # of a pose; an ear or hair that is taken for a face has less
MAX_YAW_STEP_DEG = 45.0  # from one face to the next
OPPOSITE_DEG = 120.0  # between two yaws, of which one is then a mirror image
TURN_AWAY_S = 0.5  # how long a head takes from near profile to facing away
NEAR_PROFILE = 0.7  # sine of the turn
TURNED_OUTWARD, TURNED_UPWARD = 0.1, 0.15  # head sizes by which the face's last visible part has then moved
MAX_SLIP = 0.5  # head sizes by which the template may slip over such a head
MAX_FACELESS_S = 5.0  # for which a head is tracked from a confirmed face, as a template may slip onto the seat

# If two faces differ by more than any of these, the frames between them are fitted after all.
MAX_MOVE = 0.15  # interocular distances, by any landmark
MAX_TURN_DEG = 10.0
MAX_SPANS = 1.5  # of the usual time between fits; more is missing video

AnyRows = TypeVar("AnyRows", bound=Rows)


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
        """Returns, for each frame, the nearest one that has a face."""
        return _nearest(np.flatnonzero(self.faces.known), index)

    def drop_false_faces(self, times: np.ndarray) -> None:
        """Forgets the faces that no turn of the head leads to, as when an ear is fitted while the face is lost.

        Faces in adjacent frames with like yaws form a run. A run with no trusted pose is false if it is the opposite
        profile to the nearest trusted face. If it is brief, a large step from that face or a weak verdict is enough.
        """
        frames = np.flatnonzero(self.faces.known)
        yaws = self.faces.angles[:, 0]
        is_first = (np.diff(frames, prepend=-2) > 1) | (np.abs(np.diff(yaws[frames], prepend=0)) > MAX_YAW_STEP_DEG)
        firsts, run = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        is_trusted = np.maximum.reduceat(self.faces.pose_confidence[frames], firsts) > TRUSTED_CONFIDENCE
        if not is_trusted.any():
            return
        step = np.minimum.reduceat(np.abs(yaws[frames] - yaws[_nearest(frames[is_trusted[run]], frames)]), firsts)
        is_brief = np.maximum.reduceat(times[frames], firsts) - times[frames[firsts]] < TURN_AWAY_S
        is_weak = np.maximum.reduceat(self.faces.probability[frames], firsts) < MIN_NEW_PROBABILITY
        is_false = (step > OPPOSITE_DEG) | (is_brief & ((step > MAX_YAW_STEP_DEG) | is_weak))
        false = frames[(is_false & ~is_trusted)[run]]
        self.faces[false] = Faces.unknown(len(false))
        self.detected[false] = False


class Steps(NamedTuple):
    """The heads that are left after each step of Stage 1."""

    detection: Detections
    elimination: Detections
    tracking: Detections


class Follower:
    def __init__(self, config: Config, detector: Detector, stage: FaceStage) -> None:
        self._settings = config.head
        self._detector = detector
        self._stage = stage
        self._confirms = config.face.refine  # only the refinement can tell a face from something else

    def follow(self, window: Window, survey: Survey, fps: float) -> Followed:
        """Returns heads and faces for all of the window's frames. Only those of its core are complete."""
        every = math.floor(self._stage.settings.fit_every_s * fps)
        if every > 1 and self._confirms:
            return self._fit_some(window, survey, every)
        return self._fit_all(window, survey)

    def find(self, window: Window, survey: Survey) -> tuple[Followed, Steps]:
        """Runs Stage 1 alone. Where the driver is lost for long, it searches the whole view and tries Viola-Jones."""
        seating = survey.seating
        found = self._detect_keys(window, seating)
        followed, kept = self._choose_driver(window, seating, survey.allowed, found)
        self._track(window, followed)

        # Without the refinement, a track has no time limit, and so may have slipped long ago.
        is_lost = _lost(window.times, followed.detected, is_held=followed.heads.known & self._confirms)
        if is_lost.any():
            seating = self._reseat(window, survey, is_lost)
            more = self._detect_again(window, survey.seating, seating, is_lost)
            if len(more):
                found = found.followed_by(more).distinct()
                followed, kept = self._choose_driver(window, seating, survey.allowed, found)
                self._track(window, followed)

        index = np.flatnonzero(followed.heads.known)
        tracked = Detections(index, followed.heads[index], followed.confidence[index])
        return followed, Steps(found, kept, tracked)

    def _track(self, window: Window, followed: Followed) -> None:
        if not self._settings.track:
            return
        longest_s = MAX_FACELESS_S if self._confirms else math.inf
        followed.heads, scores = track(window.pixels, window.times, followed.heads, longest_s)
        # A likeness to the frame before is weaker evidence than a face.
        followed.confidence = np.where(np.isnan(scores), followed.confidence, scores.clip(0, 1) / 2)

    def _detect_keys(self, window: Window, seating: Seating) -> Detections:
        """Detects in the frames that the config asks for. Viola-Jones searches all around the seat in only some."""
        keys = _every(window.times, self._settings.detect_every_s)
        if self._settings.network:
            return self._detect(window, seating, keys, by_network=True).distinct()
        wide = keys[_every(window.times[keys], WIDE_VIOLA_JONES_EVERY_S)]
        found = self._detect(window, seating, wide, by_network=False).distinct()
        between = np.setdiff1d(keys, wide)
        is_recent = np.abs(window.times[between, None] - window.times[found.frame]) < WIDE_VIOLA_JONES_EVERY_S
        frame, detection = np.nonzero(is_recent)
        guesses = Detections(between[frame], found.heads[detection], found.score[detection]).distinct()
        return found.followed_by(self._detector.again(window.pixels, guesses.frame, guesses.heads)).distinct()

    def _detect(self, window: Window, seating: Seating, index: np.ndarray, by_network: bool) -> Detections:
        rows, seats = seating.around(window.times[index])
        return self._detector.near(window.pixels, index[rows], seats, by_network)

    def _choose_driver(
        self, window: Window, seating: Seating, allowed: Area, found: Detections
    ) -> tuple[Followed, Detections]:
        """Returns the driver in the frames with a detection, and the detections that elimination kept."""
        times = window.times
        plausible = found[seating.could_drive(found.heads) & allowed.holds(found.heads)]
        rate = len(_every(times, self._settings.detect_every_s)) / max(np.ptp(times), 1e-3)
        kept, strays = eliminate(plausible, seating.seats, rate, self._settings)
        followed = Followed.unknown(len(times))
        if self._confirms:  # Stage 2 can tell a driver who leans over from a false detection
            offered = kept.followed_by(strays)
            index, faces = self._confirmed(window, offered.frame, offered.heads, MIN_NEW_PROBABILITY)
            seated = faces.heads.distance_to_nearest(seating.seats) < SAME_PLACE
            certain = faces.probability > MIN_UNEXPECTED_PROBABILITY
            accepted = seating.could_drive(faces.heads) & (seated | certain)
            followed.add(index[accepted], faces[accepted])
        elif len(kept):
            kept = self._well_supported(window, kept, reachable(kept, strays, times))
            followed.heads[kept.frame] = kept.heads
            followed.confidence[kept.frame] = kept.score
        followed.detected = followed.heads.known
        return followed, kept

    def _well_supported(self, window: Window, kept: Detections, strays: Detections) -> Detections:
        """Returns the detections that the landmark votes support well. It stands in for the refinement's verdict."""
        offered = kept.followed_by(strays)
        weighed = weighed_by_support(offered, window.pixels, self._stage)
        is_stray = np.arange(len(offered)) >= len(kept)
        needed = np.where(is_stray, MIN_STRAY_EVIDENCE, MIN_KEPT_EVIDENCE) * np.median(weighed.score[~is_stray])
        return offered[weighed.score > needed]

    def _reseat(self, window: Window, survey: Survey, is_lost: np.ndarray) -> Seating:
        """Returns the survey's seating, with whoever shows while the driver is lost."""
        index = _every(window.times, min(SEARCH_EVERY_S, np.ptp(window.times) / MIN_SEARCHES))

        def everyone_in(chosen: np.ndarray) -> Detections:
            rows = np.flatnonzero(chosen)
            if not len(rows):
                return Detections.none()
            found = search(window.pixels[index[rows]], self._detector, self._stage, survey.allowed)
            return replace(found, frame=rows[found.frame])

        found = everyone_in(is_lost[index])
        if survey.seating.is_stranger(found.heads).any():  # a passenger, if seen beside the driver at other times
            found = found.followed_by(everyone_in(~is_lost[index]))
        seating = survey.seating.with_sightings(window.times[index], found)
        if survey.seating.driver is None:
            seating.check_is_clear()
        return seating

    def _detect_again(self, window: Window, before: Seating, seating: Seating, is_lost: np.ndarray) -> Detections:
        settings, found = self._settings, Detections.none()
        keys = _every(window.times, settings.detect_every_s)
        _, old_seats = before.around(window.times[keys])
        _, seats = seating.around(window.times[keys])
        if not np.array_equal(seats.centre, old_seats.centre):
            found = self._detect_keys(window, seating)
        if settings.network and settings.viola_jones:
            index = _every(window.times, VIOLA_JONES_EVERY_S)
            found = found.followed_by(self._detect(window, seating, index[is_lost[index]], by_network=False))
        return found

    # Stage 2.

    def _fit_all(self, window: Window, survey: Survey) -> Followed:
        followed, _ = self.find(window, survey)
        in_core = np.zeros(len(window.times), bool)
        in_core[window.core] = True
        index = np.flatnonzero(in_core & followed.heads.known & ~followed.faces.known)
        if not self._confirms:
            followed.faces[index] = self._stage.fit(window.pixels, index, followed.heads[index])
        elif followed.faces.known.any():
            if self._stage.settings.consensus_every > 1:
                index = self._refit(window, followed, index)
            followed.add(*self._confirmed(window, index, followed.heads[index], MIN_TRACKED_PROBABILITY))
            self._retry(window, followed, in_core)
            if not followed.faces.known[in_core].all():
                self._keep_faceless(window, followed)
        return followed

    def _confirmed(
        self, window: Window, index: np.ndarray, guesses: Heads, min_probability: float
    ) -> tuple[np.ndarray, Faces]:
        """Returns the frames in which Stage 2 finds a face near the guess, and those faces."""
        faces = self._stage.fit(window.pixels, index, guesses)
        accepted = (faces.probability > min_probability) & (faces.heads.distance_to(guesses) < MAX_JUMP)
        return index[accepted], faces[accepted]

    def _refitted(
        self, window: Window, followed: Followed, index: np.ndarray, places: Heads
    ) -> tuple[Faces, np.ndarray]:
        """Runs the second pass alone, from the nearest face's size and tilt. Also says which faces are beyond doubt."""
        nearest = followed.faces[followed.nearest_face(index)]
        guesses = Heads(places.centre, nearest.heads.size)
        faces = self._stage.refit(window.pixels, index, guesses, nearest.tilt)
        is_face = faces.probability > MIN_NEW_PROBABILITY
        stayed_close = faces.heads.distance_to(guesses) < MAX_REFIT_JUMP
        return faces, is_face & stayed_close & (faces.pose_confidence > MIN_REFIT_CONFIDENCE)

    def _refit(self, window: Window, followed: Followed, index: np.ndarray) -> np.ndarray:
        """Fits the frames that may skip the consensus, and returns those that are left to do."""
        every = self._stage.settings.consensus_every
        frames_away = np.abs(index - followed.nearest_face(index))  # a detected frame has had the consensus
        is_due = (frames_away >= every) & (frames_away % every == 0)
        due, index = index[is_due], index[~is_due]
        faces, sure = self._refitted(window, followed, index, followed.heads[index])
        followed.add(index[sure], faces[sure])
        # Where the head is turned away, its return is found by going on from the next face.
        doubtful = ~sure & (faces.probability > MIN_TRACKED_PROBABILITY)
        return np.union1d(due, index[doubtful])

    def _retry(self, window: Window, followed: Followed, in_core: np.ndarray) -> None:
        """Starts each frame without a face from its neighbour's, which the tracker may have lost in a quick move."""
        followed.drop_false_faces(window.times)
        if not self._settings.track:
            return
        adjoins = np.diff(window.times) < MAX_STEP_S
        is_new = followed.faces.known
        for _ in range(MAX_RETRIES):
            after_new = np.r_[False, is_new[:-1] & adjoins]
            before_new = np.r_[is_new[1:] & adjoins, False]
            index = np.flatnonzero((after_new | before_new) & in_core & ~followed.faces.known)
            neighbour = np.where(after_new[index], index - 1, index + 1)
            index, faces = self._confirmed(window, index, followed.heads[neighbour], MIN_NEW_PROBABILITY)
            if not len(index):
                break
            followed.add(index, faces)
            is_new = np.isin(np.arange(len(followed)), index)
        followed.drop_false_faces(window.times)

    def _keep_faceless(self, window: Window, followed: Followed) -> None:
        """Tracks the heads without a face once more, now from the last face on each side."""
        faceless = np.flatnonzero(~followed.faces.known)
        followed.heads[faceless] = Heads.unknown(len(faceless))
        followed.confidence[faceless] = np.nan
        self._track(window, followed)

        # Past profile, the template slips onto the jaw and neck, while what shows of the face stays at the edge.
        turned = faceless[np.abs(followed.faces.facing_right[followed.nearest_face(faceless)]) > NEAR_PROFILE]
        nearest = followed.nearest_face(turned)
        last = followed.heads[nearest]
        moved = (followed.heads.centre[turned] - last.centre) / last.size[:, None]
        beyond_slip = 1 - MAX_SLIP / np.maximum(np.linalg.norm(moved, axis=1, keepdims=True), MAX_SLIP)
        progress = np.minimum(np.abs(window.times[turned] - window.times[nearest]) / TURN_AWAY_S, 1)[:, None]
        to_edge = np.c_[np.sign(followed.faces.facing_right[nearest]) * TURNED_OUTWARD, [-TURNED_UPWARD] * len(turned)]
        followed.heads.centre[turned] = last.centre + (beyond_slip * moved + progress * to_edge) * last.size[:, None]

    def _fit_some(self, window: Window, survey: Survey, every: int) -> Followed:
        """Fits one frame in `every`, and those between two fits only where the face does not move evenly."""
        count = len(window.times)
        kept = np.arange(0, count, every)
        # The frames on either side of the core are needed too, as the core's first and last may lie between.
        core = slice(window.core.start // every, (window.core.stop - 2) // every + 2)
        followed = Followed.unknown(count)
        followed[kept] = self._fit_all(Window(window.pixels[::every], window.times[kept], core), survey)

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
        if self._stage.settings.consensus_every > 1:
            faces, sure = self._refitted(window, followed, index, guesses)
            followed.add(index[sure], faces[sure])
            index, guesses = index[~sure], guesses[~sure]
        followed.add(*self._confirmed(window, index, guesses, MIN_TRACKED_PROBABILITY))
        followed.drop_false_faces(window.times)
        return followed


def _lost(times: np.ndarray, detected: np.ndarray, is_held: np.ndarray) -> np.ndarray:
    """Marks the frames (T,) of long stretches with no detection, or all of them if there is none.

    A head that the tracker holds through a whole stretch has only turned away.
    """
    stretch = np.cumsum(detected)  # each frame's number
    is_long = np.diff(np.r_[times[0], times[detected], times[-1]]) >= LOST_S
    has_hole = np.isin(stretch, stretch[~is_held])
    return ~detected & ((is_long[stretch] & has_hole) | ~detected.any())


def _nearest(candidates: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Returns, for each frame, the nearest of the rising `candidates`."""
    return candidates[np.searchsorted((candidates[1:] + candidates[:-1]) / 2, frames)]


def _every(times: np.ndarray, period_s: float) -> np.ndarray:
    """Returns the first frame of each period of the clip's own clock."""
    if not period_s:
        return np.arange(len(times))
    _, firsts = np.unique(np.floor(times / period_s + 1e-3), return_index=True)
    return firsts


def _are_alike(first: Faces, second: Faces) -> np.ndarray:
    """Two faces are never alike if either is unknown."""
    move = np.abs(first.landmarks - second.landmarks).max((1, 2)) / first.interocular
    turn = np.abs(first.angles - second.angles).max(1)
    return (move < MAX_MOVE) & (turn < MAX_TURN_DEG)


def _between(first: AnyRows, second: AnyRows, share: np.ndarray) -> AnyRows:
    fields = zip(first.arrays(), second.arrays(), strict=True)
    return type(first)(*((start.T + share * (stop - start).T).T for start, stop in fields))
