"""A few frames spread over a clip settle its view's turn, place and scale, and where the driver sits."""

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from gpuface.core.columns import BOX_INTEROCULARS
from gpuface.core.config import Config
from gpuface.engine.search import MIN_PROBABILITY, MIN_UNEXPECTED_PROBABILITY, Area, search
from gpuface.face.stage import FaceStage
from gpuface.head.detect import Detector
from gpuface.head.detections import Detections
from gpuface.head.seating import Seating
from gpuface.video import Video, View

SAMPLE_EVERY_S = 30.0  # in the first round
MIN_SAMPLES, MAX_SAMPLES = 9, 32  # likewise
MORE_SAMPLES = 4  # times as many in each further round
MAX_ROUNDS = 4
DENSE_S = 2.5  # between samples, at which another round would find nobody new
MIN_SIGHTINGS = 4  # of the driver, to end the survey
MIN_CERTAINTY = 0.06  # likewise; a head rest that Viola-Jones takes for a face has less
CLOSE_RIVALRY = 0.4  # above this, the chance of the first round's few samples could decide who drives
MAX_BYTES_AT_ONCE = 24 << 20  # of samples
MIN_INTEROCULAR = 25.0  # pixels; frames are halved as long as this much is left
ROOM = 3.5  # head sizes kept around the seats


@dataclass(frozen=True)
class Survey:
    view: View
    seating: Seating  # in the view's pixels
    allowed: Area  # likewise

    def describe(self) -> dict[str, Any]:
        """In the shown frame's pixels."""
        view, seats = self.view, self.seating.seats
        sizes = seats.size[:, None] * view.shrink
        boxes = np.c_[view.to_frame(seats.centre) - sizes / 2, sizes, sizes]
        region = [view.x, view.y, view.width, view.height]
        return {"turn": view.turn, "region": region, "shrink": view.shrink, "seats": boxes.round(1).tolist()}


def survey(video: Video, config: Config, detector: Detector, stage: FaceStage) -> Survey:
    """Samples the clip more and more densely until it is clear who drives. Raises VideoError if two people might."""
    duration_s = video.info.duration_s or math.inf
    count = int(np.clip(duration_s / SAMPLE_EVERY_S, MIN_SAMPLES, MAX_SAMPLES))
    for round_number in range(MAX_ROUNDS):
        found = _survey_samples(video, count, config, detector, stage)
        is_seen = found.seating.sightings >= MIN_SIGHTINGS and found.seating.certainty > MIN_CERTAINTY
        if round_number == 0:
            is_done = is_seen and found.seating.rivalry < CLOSE_RIVALRY and not found.seating.glimpsed_larger
        else:
            is_done = is_seen or duration_s / count <= DENSE_S
        if is_done or count >= (video.info.frame_count or math.inf):
            break
        count *= MORE_SAMPLES
    found.seating.check_is_clear()
    return _narrowed(found)


def _survey_samples(video: Video, count: int, config: Config, detector: Detector, stage: FaceStage) -> Survey:
    """Of the turn in which a driver shows most often."""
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
        nobody = Seating(middle_x=(view.shape[1] - 1) / 2)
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
