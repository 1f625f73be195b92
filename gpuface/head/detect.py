"""Detecting faces, and eliminating the spurious ones (Smith et al., Steps 1.1 and 1.2).

One detector is OpenCV's Viola-Jones. The other is a small network, for the dark, turned and covered faces that it
misses. Both look around a known seat, or everywhere at one size. DBSCAN and a Mahalanobis gate then keep the driver's.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.core.columns import BOX_INTEROCULARS
from gpuface.core.config import HeadSettings
from gpuface.core.model import Model
from gpuface.core.types import Heads
from gpuface.head.people import SAME_PLACE, Detections
from gpuface.kernels.crop import placement_at, warp
from gpuface.kernels.layers import Convolution
from gpuface.kernels.running import Batcher

STRIDE = 8  # pixels between answers
FACE_PX = 26.0  # the head size that the network sees best; it also takes faces √2 larger or smaller

# Where the head lies in each cascade's box, in box widths: right of and below its centre, and its size.
# These are the medians over training faces.
CASCADES = {"frontalface_alt2": (0.0, 0.15, 0.95), "profileface": (-0.06, 0.14, 0.87)}
SIZE_STEP = 1.1  # with coarser steps, a driver under a fringe gathers too few hits
MIN_NEIGHBOURS = 2  # other windows that must agree with a hit


class FaceFinder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Convolution(1, 16, 5, stride=2),
            Convolution(16, 32, 3, stride=2),
            Convolution(32, 32, 3),
            Convolution(32, 64, 3, stride=2),
            Convolution(64, 48, 3),
            Convolution(48, 4, 1, last=True),
        )

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Float (B, H, W) -> face logits (B, H/8, W/8) and the head (B, H/8, W/8, 3) that each place stands for."""
        # The logarithm makes edges independent of exposure.
        answers = self.layers((pictures / 8).log1p_().mul_(4)[..., None])
        heads = [places(answers) + STRIDE * answers[..., 1:3], FACE_PX * answers[..., 3:].exp()]
        return answers[..., 0], torch.cat(heads, -1)

    def best(self, pictures: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Returns each picture's `count` strongest peaks: probabilities (B, count) and heads (B, count, 3)."""
        logits, heads = self(pictures)
        peaks = logits.sigmoid() * (logits == F.max_pool2d(logits[:, None], 3, stride=1, padding=1)[:, 0])
        scores, where = peaks.flatten(1).topk(min(count, peaks[0].numel()))
        return scores, heads.flatten(1, 2).gather(1, where[..., None].expand(-1, -1, 3))


def places(answers: Tensor) -> Tensor:
    """Returns the pixel (H, W, 2) at the centre of each of the answers (B, H, W, ...)."""
    down, across = (torch.arange(n, device=answers.device) * STRIDE for n in answers.shape[1:3])
    return torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)


class Sizes(NamedTuple):
    """The heads that are tried, in pixels."""

    smallest: int
    largest: int


def viola_jones(pictures: np.ndarray, sizes: Sizes) -> Detections:
    """Finds the heads in uint8 pictures (B, H, W)."""
    rows = [(frame, *found) for frame, picture in enumerate(pictures) for found in _search(picture, sizes)]
    frame, x, y, size, score = np.array(rows, float).reshape(-1, 5).T
    return Detections(frame.astype(int), Heads(np.c_[x, y], size), score)


def _search(picture: np.ndarray, sizes: Sizes) -> Iterator[tuple[float, float, float, float]]:
    """Yields each head's x, y, size and score."""
    limits = {"minSize": (sizes.smallest,) * 2, "maxSize": (sizes.largest,) * 2}
    for name, mirrored in (("frontalface_alt2", False), ("profileface", False), ("profileface", True)):
        shown = cv2.flip(picture, 1) if mirrored else picture
        boxes, hits = _cascade(name).detectMultiScale2(shown, SIZE_STEP, MIN_NEIGHBOURS, **limits)
        right, down, size = CASCADES[name]
        for (left, top, width, _), count in zip(boxes, hits, strict=True):
            x = left - 0.5 + width * (0.5 + right)
            y = top - 0.5 + width * (0.5 + down)
            yield picture.shape[1] - 1 - x if mirrored else x, y, width * size, count / (count + 4)


@cache
def _cascade(name: str) -> Any:
    return cv2.CascadeClassifier(f"{cv2.data.haarcascades}haarcascade_{name}.xml")  # type: ignore[attr-defined]


AROUND_SEAT = (72, 88)  # rows and columns searched with a head of FACE_PX in the middle
MIN_SCORE = 0.15
EDGE_PX = 12  # black beyond the frame, as in training, so that a face cut by its edge gets an answer
MAX_FACES = 4  # per picture
VIOLA_JONES_ZOOM = 2  # it misses faces as small as its window
VIOLA_JONES_PX = VIOLA_JONES_ZOOM * FACE_PX
AROUND_HEAD = (88, 84)  # rows and columns in which it looks again
SEAT_SIZES, AGAIN_SIZES, OCTAVE_SIZES = Sizes(35, 83), Sizes(46, 65), Sizes(39, 80)
FOREHEAD_PX = 16  # black above the frame, as its window takes in a forehead that the frame may cut off
_PIXELS_PER_ROW = 4096  # of a batch: the detector needs as much memory for these as Stage 2 for one face


def look_at(frames: Tensor, index: np.ndarray, heads: Heads, head_px: float, shape: tuple[int, int]) -> Tensor:
    """Cuts float pictures (B, *shape) around heads, which come out `head_px` wide. A pixel averages four samples."""
    heads = heads.map(lambda array: torch.as_tensor(array, dtype=torch.float32, device=frames.device))
    placement = placement_at(heads.centre, heads.size / (2 * head_px))
    fine = warp(frames, torch.as_tensor(index, device=frames.device), placement, 2 * shape[0], 2 * shape[1])
    rows = fine[:, ::2] + fine[:, 1::2]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)


def largest_at(octave: int) -> float:
    """Returns the size in pixels of the largest head that a search of this octave is sure to find."""
    return 2**0.5 * VIOLA_JONES_PX * 2**octave


class Detector:
    def __init__(self, model: Model, settings: HeadSettings, device: torch.device) -> None:
        self.finder = model.fill(FaceFinder(), "finder").to(device) if settings.network else None
        self.halvings = 1 if settings.network else 0  # of a picture before it is searched
        self._batched = Batcher(device)

    def near(self, frames: Tensor, index: np.ndarray, seats: Heads, by_network: bool) -> Detections:
        """Finds faces of about a seat's size within about a head of it, given a seat for each frame in `index`."""
        if by_network:
            return self._around(frames, index, seats, FACE_PX, AROUND_SEAT, self._by_network)
        height, width = (VIOLA_JONES_ZOOM * side for side in AROUND_SEAT)
        search = partial(_by_viola_jones, sizes=SEAT_SIZES)
        return self._around(frames, index, seats, VIOLA_JONES_PX, (height, width), search)

    def again(self, frames: Tensor, index: np.ndarray, heads: Heads) -> Detections:
        """Runs Viola-Jones only where it found these heads a moment before or after, at a twentieth of the cost."""
        search = partial(_by_viola_jones, sizes=AGAIN_SIZES)
        return self._around(frames, index, heads, VIOLA_JONES_PX, AROUND_HEAD, search)

    def everywhere(self, pictures: Tensor) -> Detections:
        """Finds faces of one size in uint8 pictures (B, H, W). For octave N, halve them N + `halvings` times first."""
        if self.finder is None:
            found = _by_viola_jones(F.pad(pictures, (0, 0, FOREHEAD_PX, 0)), OCTAVE_SIZES)
            found.heads.centre -= (0, FOREHEAD_PX)
            return found
        pictures = F.pad(pictures, (0, EDGE_PX, 0, EDGE_PX))
        count = max(1, self._batched.size * _PIXELS_PER_ROW // pictures[0].numel())
        parts = []
        for start in range(0, len(pictures), count):
            found = self._by_network(pictures[start : start + count])
            parts.append(Detections(found.frame + start, found.heads, found.score))
        return Detections.none().followed_by(*parts)

    def _around(
        self,
        frames: Tensor,
        index: np.ndarray,
        places: Heads,
        head_px: float,
        shape: tuple[int, int],
        search: Callable[[Tensor], Detections],
    ) -> Detections:
        """Runs `search` on pictures of this shape, each centred on a place and scaled so that its head is `head_px`."""
        middle = (np.array(shape[::-1]) - 1) / 2
        parts = []
        for start in range(0, len(index), self._batched.size):
            rows = slice(start, start + self._batched.size)
            found = search(look_at(frames, index[rows], places[rows], head_px, shape))
            place = places[rows][found.frame]
            step = place.size / head_px
            heads = Heads(place.centre + (found.heads.centre - middle) * step[:, None], found.heads.size * step)
            parts.append(Detections(index[rows][found.frame], heads, found.score))
        return Detections.none().followed_by(*parts)

    def _by_network(self, pictures: Tensor) -> Detections:
        finder = self.finder
        assert finder
        peaks = self._batched(lambda some: finder.best(some.float(), MAX_FACES), pictures)
        scores, places = (part.cpu().numpy().astype(float) for part in peaks)
        frame, rank = np.nonzero(scores > MIN_SCORE)
        x, y, size = places[frame, rank].T
        return Detections(frame, Heads(np.c_[x, y], size), scores[frame, rank])


def _by_viola_jones(pictures: Tensor, sizes: Sizes) -> Detections:
    return viola_jones(pictures.byte().cpu().numpy(), sizes)


PAPER_HEAD_PX = 30 * BOX_INTEROCULARS  # the head size for which the paper gives its radius
PAPER_RATE = 15.0  # and its detections a second
CLUSTER_SHARE = 0.1  # of the frames with a detection, up to `cluster_points`
MIN_SPREAD = 0.05  # head sizes; a driver who sits still would otherwise have a gate of a pixel
MAX_STEP_S = 1.0  # between two detections of a head that moves
NOISE = -1  # the cluster number of a point that is in none


class Eliminated(NamedTuple):
    """The detections that are left. Together they hold at most one for each frame."""

    kept: Detections  # the driver's
    strays: Detections  # in the other frames, those that belong to nobody else


def dbscan(points: np.ndarray, radius: float, min_points: int) -> np.ndarray:
    """Returns cluster numbers (K,) for points (K, D). Importing scikit-learn's would add a second to each run."""
    near = np.sum([np.square(axis[:, None] - axis) for axis in points.T], 0) <= radius**2  # (K, K)
    is_core = near.sum(1) >= min_points
    labels = np.full(len(points), NOISE)
    while (seeds := np.flatnonzero(is_core & (labels == NOISE))).size:
        number = labels.max() + 1
        reached = seeds[:1]
        while reached.size:
            labels[reached] = number
            cores = reached[is_core[reached]]
            reached = np.flatnonzero(near[cores].any(0) & (labels == NOISE))
    return labels


def mahalanobis(heads: Heads, min_spread: float) -> np.ndarray:
    """Returns each head's distance from the mean of them all, in place and size."""
    points = np.c_[heads.centre, heads.size]
    centred = points - points.mean(0)
    covariance = centred.T @ centred / len(points) + min_spread**2 * np.eye(3)
    return np.sqrt((centred @ np.linalg.inv(covariance) * centred).sum(1))


def eliminate(found: Detections, seats: Heads, rate: float, settings: HeadSettings) -> Eliminated:
    """Keeps the clusters of detections at the driver's seats. `rate` is the number of frames searched each second."""
    if not len(found):
        return Eliminated(found, found)
    size = np.median(found.heads.size)
    labels = _clusters(found, size, rate, settings)
    likeness = found.score * np.exp(-np.square(found.heads.distance_to_nearest(seats)))
    clustered = labels != NOISE
    cluster_likeness = np.bincount(labels[clustered], likeness[clustered])

    is_driver = np.zeros(len(found), bool)
    is_other = np.zeros(len(found), bool)
    for number in np.argsort(-cluster_likeness, kind="stable"):
        rows = np.flatnonzero(labels == number)
        beside_driver = np.isin(found.frame[rows], found.frame[is_driver]).sum()
        if beside_driver > min(len(rows), is_driver.sum()) / 4:  # nobody is in two places at once
            is_other[rows] = True
        elif found.heads[rows].median().distance_to(seats).min() < SAME_PLACE:
            is_driver[rows] = mahalanobis(found.heads[rows], MIN_SPREAD * size) <= settings.mahalanobis
    is_stray = ~is_other & ~np.isin(found.frame, found.frame[is_driver])
    return Eliminated(*(_best_of_each_frame(found[rows], likeness[rows]) for rows in (is_driver, is_stray)))


def reachable(kept: Detections, strays: Detections, times: np.ndarray) -> Detections:
    """Returns the strays that the driver's detections lead to in small steps, as when the head leaves its cluster."""
    both = kept.followed_by(strays)
    is_soon = np.abs(times[strays.frame, None] - times[both.frame]) <= MAX_STEP_S  # (strays, both)
    is_step = is_soon & (strays.heads[:, None].distance_to(both.heads) < SAME_PLACE)
    is_reached = np.zeros(len(strays), bool)
    while True:
        is_next = is_step[:, np.r_[np.ones(len(kept), bool), is_reached]].any(1)
        if (is_next == is_reached).all():
            return strays[is_reached]
        is_reached = is_next


def _clusters(found: Detections, size: float, rate: float, settings: HeadSettings) -> np.ndarray:
    # Between sparser detections a head wanders farther, as the root of the time.
    wander = np.clip(PAPER_RATE / rate, 1, 4) ** 0.5
    radius = settings.cluster_radius_px * size / PAPER_HEAD_PX * wander
    frames = len(np.unique(found.frame))
    min_points = int(np.clip(CLUSTER_SHARE * frames, 2, max(settings.cluster_points, 2)))
    return dbscan(found.heads.centre, radius, min_points)


def _best_of_each_frame(found: Detections, likeness: np.ndarray) -> Detections:
    ranked = found[np.argsort(-likeness, kind="stable")]
    _, firsts = np.unique(ranked.frame, return_index=True)
    return ranked[firsts]
