"""Adaptive template tracking, forwards and backwards through all gaps at once (Smith et al., Step 1.3)."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.core.types import Heads, Rows
from gpuface.head.detect import look_at
from gpuface.head.people import Detections
from gpuface.kernels.running import has_twin

TEMPLATE = 16  # pixels across a head
MIN_REACH, MAX_REACH = 3, 7  # template pixels searched either way; the twin has lanes for no more
MIN_SCORE, FIRST_TREND = 0.5, 0.9
DROP = 0.25  # below the trend of its scores, at which a track is lost
TREND_RATE, TEMPLATE_RATE = 0.3, 0.5  # the newest frame's share in each
MAX_STEP_S = 1.0  # no track crosses a longer hole in the video
COMPARED_FRAMES = 9
MOTIONLESS = 0.99  # correlation of a place with itself at other times; a driver who sits still has about 0.97


@has_twin
def correlations(regions: Tensor, templates: Tensor) -> Tensor:
    """Normalised correlation of regions (B, 16 + 2r, 16 + 2r) with templates (B, 16, 16) -> (B, 2r + 1, 2r + 1)."""
    regions, templates = (part - part.mean((1, 2), keepdim=True) for part in (regions, templates))
    products = F.conv2d(regions[None], templates[:, None], groups=len(regions))[0] / TEMPLATE**2
    variance = F.avg_pool2d(regions.square(), TEMPLATE, stride=1) - F.avg_pool2d(regions, TEMPLATE, stride=1).square()
    # A flat patch is like nothing.
    return products / ((variance + 0.1) * (templates.square().mean((1, 2), keepdim=True) + 0.1)).sqrt()


def search_reach(heads: Heads) -> int:
    """Returns how many template pixels to search, from how far this driver moves between known heads."""
    frames = np.flatnonzero(heads.known)
    if len(frames) < 4:
        return MAX_REACH
    moves = np.diff(heads.centre[frames], axis=0) / heads.size[frames[1:], None] * TEMPLATE
    # A head moves in jerks, so one step may be far more than an even share of the way between two sightings.
    steps = moves / np.sqrt(np.diff(frames))[:, None]
    spread = np.sqrt(np.square(steps).mean(0)).max()
    return int(np.clip(np.ceil(2 + 4 * spread), MIN_REACH, MAX_REACH))


@dataclass
class _Tracks(Rows):
    frame: np.ndarray  # the last one reached
    direction: np.ndarray  # 1 forwards, -1 backwards
    start_s: np.ndarray
    trend: np.ndarray  # of the scores


def track(frames: Tensor, times: np.ndarray, heads: Heads, longest_s: float) -> tuple[Heads, np.ndarray]:
    """Fills in a window's unknown heads up to `longest_s` from a known one. Also gives the scores (T,) of those."""
    heads = heads.copy()
    scores = np.full(len(heads), np.nan)
    reach = search_reach(heads)
    is_free = np.r_[~heads.known, False]  # the last entry stands for both ends
    starts = np.tile(np.flatnonzero(heads.known), 2)
    tracks = _Tracks(starts, np.repeat([1, -1], len(starts) // 2), times[starts], np.full(len(starts), FIRST_TREND))
    tracks = tracks[is_free[tracks.frame + tracks.direction]]
    templates: Tensor | None = None
    while len(tracks):
        places = heads[tracks.frame]
        newest = look_at(frames, tracks.frame, places, TEMPLATE, (TEMPLATE, TEMPLATE))
        templates = newest if templates is None else templates.lerp(newest, TEMPLATE_RATE)
        step_s = np.abs(times[tracks.frame + tracks.direction] - times[tracks.frame])
        tracks.frame += tracks.direction

        regions = look_at(frames, tracks.frame, places, TEMPLATE, (TEMPLATE + 2 * reach,) * 2)
        shift, score = _subpixel_peak(correlations(regions, templates).cpu().numpy())
        places.centre += shift * places.size[:, None] / TEMPLATE
        alike = score > np.maximum(tracks.trend - DROP, MIN_SCORE)
        in_time = (np.abs(times[tracks.frame] - tracks.start_s) <= longest_s) & (step_s < MAX_STEP_S)
        in_frame = ((places.centre >= 0) & (places.centre < (frames.shape[2], frames.shape[1]))).all(1)
        held = np.flatnonzero(alike & in_time & in_frame)
        held = held[np.argsort(score[held], kind="stable")]  # where two tracks meet, the better is written last
        heads[tracks.frame[held]] = places[held]
        scores[tracks.frame[held]] = score[held]
        is_free[tracks.frame[held]] = False

        tracks.trend += TREND_RATE * (score - tracks.trend)
        going_on = held[is_free[tracks.frame[held] + tracks.direction[held]]]
        tracks = tracks[going_on]
        templates = templates[torch.as_tensor(going_on, device=frames.device)]
    return heads, scores


def _subpixel_peak(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds the peak of each map (B, N, N): its shift (B, 2) from the middle, between pixels, and its height (B,)."""
    rows, size = np.arange(len(maps)), maps.shape[1]
    y, x = np.unravel_index(maps.reshape(len(maps), -1).argmax(1), (size, size))
    height = maps[rows, y, x]
    before = np.c_[maps[rows, y, np.maximum(x - 1, 0)], maps[rows, np.maximum(y - 1, 0), x]]
    after = np.c_[maps[rows, y, np.minimum(x + 1, size - 1)], maps[rows, np.minimum(y + 1, size - 1), x]]
    between = (after - before) / np.maximum(4 * height[:, None] - 2 * (before + after), 1e-6)
    return np.c_[x, y] + between - size // 2, height


def is_motionless(frames: Tensor, found: Detections) -> np.ndarray:
    """Marks the detections (K,) that look the same in most of the frames, as a head rest does."""
    others = np.linspace(0, len(frames) - 1, COMPARED_FRAMES).round().astype(int)
    rows = np.repeat(np.arange(len(found)), COMPARED_FRAMES)
    shape = (TEMPLATE, TEMPLATE)
    now = look_at(frames, found.frame, found.heads, TEMPLATE, shape).repeat_interleave(COMPARED_FRAMES, 0)
    then = look_at(frames, np.tile(others, len(found)), found.heads[rows], TEMPLATE, shape)
    likeness = correlations(then, now).cpu().numpy().reshape(len(found), COMPARED_FRAMES)
    return np.median(likeness, 1) > MOTIONLESS
