"""Stage 1 in one window: detect, eliminate and track, with Stage 2 to confirm what is detected."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gpuface.core.config import Config
from gpuface.core.types import Faces, Heads, Rows
from gpuface.engine.survey import MIN_UNEXPECTED_PROBABILITY, Area, Survey, search, weighed_by_support
from gpuface.face.stage import FaceStage
from gpuface.head.cluster import eliminate, reachable
from gpuface.head.detect import Detector
from gpuface.head.people import SAME_PLACE, Detections, Seating
from gpuface.head.track import track
from gpuface.video import Window

MIN_NEW_PROBABILITY = 0.8  # of a face, for a detection
MIN_TRACKED_PROBABILITY = 0.55  # for a head that goes on from a confirmed one
MAX_JUMP = 0.6  # head sizes by which Stage 2 may move a head; farther is someone else
MAX_REFIT_JUMP = 0.15  # a frame that skipped the consensus is doubtful beyond this
MIN_REFIT_CONFIDENCE = 0.7  # or with less confidence in its pose


MIN_KEPT_EVIDENCE, MIN_STRAY_EVIDENCE = 0.2, 0.5  # without refinement, as shares of the driver's usual
MAX_FACELESS_S = 5.0  # that a head is tracked from a confirmed face; a template may slip onto the seat
LOST_S = 4.0  # without a detection, after which the dear searches run
SEARCH_EVERY_S = 2.0  # the whole view, for a driver who is lost
MIN_SEARCHES = 5  # in a short window, so that a face has to show more than once
VIOLA_JONES_EVERY_S = 20.0  # likewise, around the seat
WIDE_VIOLA_JONES_EVERY_S = 0.4  # where it is the only detector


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


class Steps(NamedTuple):
    """What is left after each step of Stage 1."""

    detection: Detections
    elimination: Detections
    tracking: Detections


class Locator:
    def __init__(self, config: Config, detector: Detector, stage: FaceStage) -> None:
        self._settings = config.head
        self._detector = detector
        self._stage = stage
        self._confirms = config.face.refine  # only the refinement can tell a face from something else

    def find(self, window: Window, survey: Survey) -> tuple[Followed, Steps]:
        """Stage 1. Where the driver is lost for long, the dear searches run: for a new place, and by Viola-Jones."""
        seating = survey.seating
        found = self._detect_keys(window, seating)
        followed, kept = self._choose_driver(window, seating, survey.allowed, found)
        self.track(window, followed)

        # Without the refinement, a track has no time limit, and so may have slipped long ago.
        is_lost = _lost(window.times, followed.detected, is_held=followed.heads.known & self._confirms)
        if is_lost.any():
            seating = self._reseat(window, survey, is_lost)
            more = self._detect_again(window, survey.seating, seating, is_lost)
            if len(more):
                found = found.followed_by(more).distinct()
                followed, kept = self._choose_driver(window, seating, survey.allowed, found)
                self.track(window, followed)

        index = np.flatnonzero(followed.heads.known)
        tracked = Detections(index, followed.heads[index], followed.confidence[index])
        return followed, Steps(found, kept, tracked)

    def track(self, window: Window, followed: Followed) -> None:
        if not self._settings.track:
            return
        longest_s = MAX_FACELESS_S if self._confirms else math.inf
        followed.heads, scores = track(window.pixels, window.times, followed.heads, longest_s)
        # A likeness to the frame before is weaker evidence than a face.
        followed.confidence = np.where(np.isnan(scores), followed.confidence, scores.clip(0, 1) / 2)

    def _detect_keys(self, window: Window, seating: Seating) -> Detections:
        """In the frames that the config asks for. Viola-Jones searches all around the seat only in some of them."""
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
        """The driver in the frames with a detection, and the detections that elimination kept."""
        times = window.times
        plausible = found[seating.could_drive(found.heads) & allowed.holds(found.heads)]
        rate = len(_every(times, self._settings.detect_every_s)) / max(np.ptp(times), 1e-3)
        kept, strays = eliminate(plausible, seating.seats, rate, self._settings)
        followed = Followed.unknown(len(times))
        if self._confirms:  # Stage 2 can tell a driver who leans over from a false detection
            offered = kept.followed_by(strays)
            index, faces = confirmed_faces(self._stage, window, offered.frame, offered.heads, MIN_NEW_PROBABILITY)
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
        """Without refinement: those that are well supported by the landmark votes."""
        offered = kept.followed_by(strays)
        weighed = weighed_by_support(offered, window.pixels, self._stage)
        is_stray = np.arange(len(offered)) >= len(kept)
        needed = np.where(is_stray, MIN_STRAY_EVIDENCE, MIN_KEPT_EVIDENCE) * np.median(weighed.score[~is_stray])
        return offered[weighed.score > needed]

    def _reseat(self, window: Window, survey: Survey, is_lost: np.ndarray) -> Seating:
        """The survey's seating, with whoever shows while the driver is lost."""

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


def _lost(times: np.ndarray, detected: np.ndarray, is_held: np.ndarray) -> np.ndarray:
    """Bool (T,): the frames of long stretches with no detection; all of them if there is none.

    A head that the tracker holds through a whole stretch has only turned away.
    """
    stretch = np.cumsum(detected)  # each frame's number
    is_long = np.diff(np.r_[times[0], times[detected], times[-1]]) >= LOST_S
    has_hole = np.isin(stretch, stretch[~is_held])
    return ~detected & ((is_long[stretch] & has_hole) | ~detected.any())


def _every(times: np.ndarray, period_s: float) -> np.ndarray:
    """The first frame of each period of the clip's own clock."""
    if not period_s:
        return np.arange(len(times))
    _, firsts = np.unique(np.floor(times / period_s + 1e-3), return_index=True)
    return firsts
