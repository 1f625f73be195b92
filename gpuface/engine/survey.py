"""A few frames spread over a clip settle its view's turn, place and scale, and where the driver sits."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuface.core.columns import BOX_INTEROCULARS
from gpuface.core.config import Config
from gpuface.core.errors import VideoError
from gpuface.core.types import Heads
from gpuface.face.stage import FaceStage
from gpuface.head.detect import FACE_PX, Detector, largest_at
from gpuface.head.people import CLOSE_RIVALRY, MIN_SECOND_SIZE_RATIO, SAME_PLACE, Detections, Seating
from gpuface.head.track import is_motionless
from gpuface.video import Video, View
from gpuface.video.picture import Pixels

MIN_DETECTOR_SCORE = 0.2  # low, as a driver who is missed here leaves the clip to a passenger
MIN_PROBABILITY = 0.9  # of a face, by Stage 2
MIN_UNEXPECTED_PROBABILITY = 0.99  # the same where none is expected: away from the seat, or in a turned view
SURE_ODDS = 1000  # that something is a face, at which its certainty is 1 and no mirror image is tried
MOTIONLESS_SHARE = 0.1  # of its score that a motionless detection keeps; not 0, as a clip may be one still picture
MIN_SUPPORT_SHARE = 0.5  # without refinement: a head rest taken for a face has less of the faces' support than this

SAMPLE_EVERY_S = 30.0  # in the first round
MIN_SAMPLES, MAX_SAMPLES = 9, 32  # in the first round
MORE_SAMPLES = 4  # times as many in each further round
MAX_ROUNDS = 4
DENSE_S = 2.5  # between samples, at which another round would find nobody new
MIN_SIGHTINGS = 4  # of the driver, to end the survey
MIN_CERTAINTY = 0.06  # of the driver, to end it; a head rest that Viola-Jones takes for a face has less
SIMILAR_PRESENCE = 0.6  # of the driver in two video streams, which then probably come from one camera
MAX_BYTES_AT_ONCE = 24 << 20  # of samples
MIN_INTEROCULAR = 25.0  # pixels; frames are halved as long as this much is left
ROOM = 3.5  # head sizes kept around the seats


@dataclass(frozen=True)
class Area:
    """Where the centre of the driver's head may be."""

    top_left: np.ndarray  # (2,)
    bottom_right: np.ndarray  # (2,)

    def holds(self, heads: Heads) -> np.ndarray:
        return ((heads.centre >= self.top_left) & (heads.centre <= self.bottom_right)).all(1)


def search(
    frames: Tensor, detector: Detector, stage: FaceStage, allowed: Area, min_probability: float = MIN_PROBABILITY
) -> Detections:
    """Finds the faces in uint8 frames (N, H, W), each with its certainty as its score.

    It goes from large faces to small ones, and stops at those too small to rival a face that keeps showing.
    """
    pyramid = pyramid_of(frames)
    everyone = Detections.none()
    for octave in reversed(range(len(pyramid) - 1)):
        far_larger = everyone[MIN_SECOND_SIZE_RATIO * everyone.heads.size > largest_at(octave)]
        if len(np.unique(far_larger.frame)) > 0.75 * len(frames) and stage.settings.refine:
            break
        level = octave + detector.halvings
        found = new_candidates(detector.everywhere(pyramid[level]).scaled(2**level), everyone)
        found = found[allowed.holds(found.heads)]
        if not len(found):
            continue
        finer = max(octave - 1, 0)
        judged = _judged(found.scaled(0.5**finer), pyramid[finer], stage, min_probability).scaled(2**finer)
        everyone = everyone.followed_by(judged).distinct()
    if stage.settings.refine:
        return everyone
    usual_score = np.quantile(np.r_[everyone.score, 0], 0.9)
    return everyone[everyone.score > MIN_SUPPORT_SHARE * usual_score]


def pyramid_of(pictures: Pixels) -> list[Pixels]:
    """Returns pictures (..., H, W), and their halvings for as long as a face could show in one."""
    pyramid = [pictures]
    while min(pyramid[-1].shape[-2:]) >= 1.5 * FACE_PX:
        pyramid.append(_halved(pyramid[-1]))
    return pyramid


def _halved(pictures: Pixels) -> Pixels:
    if isinstance(pictures, Tensor) and pictures.is_cpu:  # the array's kernel is far faster than torch there
        return torch.from_numpy(_halved(pictures.numpy()))
    return View(0, 0, pictures.shape[-1], pictures.shape[-2], shrink=2).apply(pictures)


def new_candidates(found: Detections, known: Detections) -> Detections:
    """Returns the detections that are worth a fit, and are not of a face that is already known in their frame."""
    found = found[found.score > MIN_DETECTOR_SCORE].distinct()
    new, old = np.nonzero(found.frame[:, None] == known.frame)
    is_repeat = found.heads[new].distance_to(known.heads[old]) < SAME_PLACE
    return found[np.setdiff1d(np.arange(len(found)), new[is_repeat])]


def checked_in_a_mirror(
    probability: np.ndarray, frames: Tensor, index: np.ndarray, heads: Heads, stage: FaceStage
) -> np.ndarray:
    """Lowers each unsure face's probability to its mirror image's. A false face seldom looks like one both ways."""
    unsure = np.flatnonzero((probability > MIN_PROBABILITY) & (probability < 1 - 1 / SURE_ODDS))
    mirrored = Heads(heads.centre * (-1, 1) + (frames.shape[2] - 1, 0), heads.size)
    needed, own_frame = np.unique(index[unsure], return_inverse=True)
    images = stage.fit(frames[needed].flip(2), own_frame, mirrored[unsure])
    probability = probability.copy()
    probability[unsure] = np.minimum(probability[unsure], images.probability)
    return probability


def weighed_by_support(found: Detections, frames: Tensor, stage: FaceStage) -> Detections:
    """Rescores detections without the refinement. A false face gathers few landmark votes, or never moves."""
    support = stage.fit(frames, found.frame, found.heads).landmark_confidence
    liveliness = np.where(is_motionless(frames, found), MOTIONLESS_SHARE, 1)
    return Detections(found.frame, found.heads, found.score * support * liveliness)


def _judged(found: Detections, frames: Tensor, stage: FaceStage, min_probability: float) -> Detections:
    """Returns the detections that Stage 2 takes for faces, each with its certainty as its score."""
    if not stage.settings.refine:
        return weighed_by_support(found, frames, stage)
    faces = stage.fit(frames, found.frame, found.heads)
    probability = checked_in_a_mirror(faces.probability, frames, found.frame, found.heads, stage)
    odds = probability / np.maximum(1 - probability, 1 / SURE_ODDS)
    certainty = np.log1p(odds) / np.log1p(SURE_ODDS)
    return Detections(found.frame, faces.heads, certainty)[probability > min_probability]


@dataclass(frozen=True)
class Survey:
    """What holds for a whole clip: the part of the frame to analyse, and who sits where in it."""

    view: View
    seating: Seating  # in the view's pixels
    allowed: Area  # in the view's pixels

    def describe(self) -> dict[str, Any]:
        """Returns the view and the seats in the shown frame's pixels."""
        view, seats = self.view, self.seating.seats
        sizes = seats.size[:, None] * view.shrink
        boxes = np.c_[view.to_frame(seats.centre) - sizes / 2, sizes, sizes]
        region = [view.x, view.y, view.width, view.height]
        return {"turn": view.turn, "region": region, "shrink": view.shrink, "seats": boxes.round(1).tolist()}


def survey(video: Video, config: Config, detector: Detector, stage: FaceStage) -> Survey:
    """Samples the clip more and more densely until it is clear who drives. Raises VideoError if two people might."""
    for round_number, count in enumerate(_sample_counts(video)):
        found = _survey_samples(video, count, config, detector, stage)
        is_in_doubt = found.seating.rivalry >= CLOSE_RIVALRY or found.seating.glimpsed_larger
        if _shows_a_driver(found) and (round_number > 0 or not is_in_doubt):
            break
    found.seating.check_is_clear()
    return _narrowed(found)


def with_driver(streams: list[Video], config: Config, detector: Detector, stage: FaceStage) -> Video:
    """Of a file's video streams, largest first, returns the first that shows a driver about as often as any does."""
    for count in _sample_counts(streams[0]):
        presence = np.zeros(len(streams))
        for number, video in enumerate(streams):
            with suppress(VideoError):  # the config's view may fit only one of them
                found = _survey_samples(video, count, config, detector, stage)
                presence[number] = found.seating.presence
        if presence.max() * count >= MIN_SIGHTINGS:
            break
    return streams[int(np.argmax(presence >= SIMILAR_PRESENCE * presence.max()))]


def _sample_counts(video: Video) -> Iterator[int]:
    """Yields the number of frames to look at in each round."""
    duration_s = video.info.duration_s or math.inf
    count = int(np.clip(duration_s / SAMPLE_EVERY_S, MIN_SAMPLES, MAX_SAMPLES))
    for round_number in range(MAX_ROUNDS):
        yield count
        if count >= (video.info.frame_count or math.inf) or (round_number > 0 and duration_s / count <= DENSE_S):
            return
        count *= MORE_SAMPLES


def _shows_a_driver(found: Survey) -> bool:
    return found.seating.sightings >= MIN_SIGHTINGS and found.seating.certainty > MIN_CERTAINTY


def _survey_samples(video: Video, count: int, config: Config, detector: Detector, stage: FaceStage) -> Survey:
    """Surveys `count` frames in each turn of the view, and returns the turn in which a driver shows most often."""
    whole = View(*config.view.region) if config.view.region else video.whole_frame
    video.check(whole)
    turns = (0, 90, 270, 180) if config.view.turn == "auto" else (config.view.turn,)
    sightings = {replace(whole, turn=turn): Detections.none() for turn in turns}
    times: list[float] = []
    samples = video.sample(count)
    at_once = max(MAX_BYTES_AT_ONCE // (video.info.width * video.info.height), 2)
    while some := list(islice(samples, at_once)):
        for view, earlier in sightings.items():
            frames = torch.from_numpy(np.stack([view.apply(picture) for _, picture in some]))
            # A wrong turn loses the whole clip, so it takes surer faces.
            min_probability = MIN_PROBABILITY if view.turn == turns[0] else MIN_UNEXPECTED_PROBABILITY
            found = search(frames, detector, stage, _allowed(view, config), min_probability)
            sightings[view] = earlier.followed_by(replace(found, frame=found.frame + len(times)))
            if len(np.unique(found.frame)) > len(some) / 2:
                break
        times += [time_s for time_s, _ in some]

    candidates = []
    for view, found in sightings.items():
        nobody = Seating(middle_x=(view.shape[1] - 1) / 2, confirmed=config.face.refine)
        seating = nobody.with_sightings(np.array(times), found)
        candidates.append(Survey(view, seating, _allowed(view, config)))
    return max(candidates, key=lambda candidate: candidate.seating.sightings)


def shrink_for(head_size: float) -> int:
    return 2 ** max(0, math.floor(math.log2(head_size / BOX_INTEROCULARS / MIN_INTEROCULAR)))


def _allowed(view: View, config: Config) -> Area:
    height, width = view.shape
    top_left, bottom_right = np.array([-0.5, -0.5]), np.array([width, height]) - 0.5
    if config.head.side != "auto":
        (bottom_right if config.head.side == "left" else top_left)[0] = (width - 1) / 2
    if config.head.region:
        corners = view.from_frame(np.cumsum(np.reshape(config.head.region, (2, 2)), 0) - 0.5)
        top_left, bottom_right = np.maximum(top_left, corners.min(0)), np.minimum(bottom_right, corners.max(0))
    return Area(top_left, bottom_right)


def _narrowed(wide: Survey) -> Survey:
    """Keeps the surroundings of the seats, at the scale that Stage 2 needs, so that large frames cost little."""
    old, seats = wide.view, wide.seating.seats
    if not len(seats):
        return wide
    centres, room = old.to_frame(seats.centre), ROOM * seats.size[:, None]
    top_left = np.maximum((centres - room).min(0), (old.x, old.y)).astype(int)
    bottom_right = np.minimum((centres + room).max(0), (old.x + old.width, old.y + old.height)).astype(int)
    (x, y), (width, height) = top_left.tolist(), (bottom_right - top_left).tolist()
    view = View(x, y, width, height, old.turn, shrink_for(seats.size.min()))

    def moved(points: np.ndarray) -> np.ndarray:
        return view.from_frame(old.to_frame(points))

    allowed = Area(moved(wide.allowed.top_left), moved(wide.allowed.bottom_right))
    return Survey(view, wide.seating.moved(moved, zoom=1 / view.shrink), allowed)
