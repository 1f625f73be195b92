"""The five features, as batched tensor code that is the same on a CPU and a GPU.

`angles` lie between six landmarks. The others are histograms of gradients (HOG) in a region of the face: that between
the landmarks, or that of its skin, whose colour is learnt from each picture.
"""

import math
from collections.abc import Iterable
from itertools import islice

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.pose_features.model import DIRECTIONS, Feature, has_face
from gpuface.video.in_memory import LUMA

PATCH = 128  # pixels across the surroundings of a face
PATCH_FACES = 2.8  # a patch's side, in distances between the outer eye corners
BATCH = 64
REGION = 32  # samples across a region

SKIN_CELL = 4  # patch pixels per side of the cells that are classified
SKIN_TOLERANCE = 0.035  # in chromaticity
MIN_BRIGHTNESS = 0.3  # of the skin's brightness; below it, colour is mostly noise
SKIN_REACH = 12  # cells that the region may grow from the landmarks
GRAY_SPREAD = 0.5  # gray levels


def landmark_angles(points: Tensor) -> Tensor:
    """Returns signed angles (..., 8) in degrees between the `points` (..., 6, 2)."""
    outer_left, inner_left, inner_right, outer_right, tip, base = points.unbind(-2)
    eye_line = outer_right - outer_left
    x, y = eye_line.unbind(-1)
    # The slope wraps round at 225°, where no head lies whichever way up the camera is.
    slope = (torch.atan2(y, x) + 0.75 * math.pi) % math.tau - 0.75 * math.pi
    angles = [
        slope,
        _angle_between(eye_line, tip - outer_left),
        _angle_between(-eye_line, tip - outer_right),
        _angle_between(eye_line, base - outer_left),
        _angle_between(-eye_line, base - outer_right),
        _angle_between(inner_left - tip, inner_right - tip),
        _angle_between(inner_left - base, inner_right - base),
        _angle_between(tip - outer_left, base - outer_right),  # the diagonals, which the tip's depth sets apart
    ]
    return torch.stack(angles, -1).rad2deg()


def _angle_between(first: Tensor, second: Tensor) -> Tensor:
    ax, ay = first.unbind(-1)
    bx, by = second.unbind(-1)
    return torch.atan2(ax * by - ay * bx, ax * bx + ay * by)


def delayed_angles(points: np.ndarray, frames: np.ndarray, delay: int, device: torch.device) -> Tensor:
    """Returns the `angles` feature (T, 8 × delay) of `points` (T, 6, 2) at rising `frames`; NaN where the points are.

    The present frame's angles come first. A frame that is missing is stood in for by the next one there is.
    """
    seen = np.flatnonzero(has_face(points))
    angles = landmark_angles(torch.from_numpy(points[seen]).to(device))
    earlier = np.searchsorted(frames[seen], frames[seen, None] - np.arange(delay))
    line = angles.index_select(0, torch.from_numpy(earlier.ravel()).to(device)).view(len(seen), delay * angles.shape[1])
    every_row = line.new_full((len(points), line.shape[1]), torch.nan)
    return every_row.index_copy_(0, torch.from_numpy(seen).to(device), line)


def describe(
    features: list[Feature], faces: Iterable[tuple[np.ndarray, np.ndarray]], device: torch.device
) -> tuple[dict[str, Tensor], np.ndarray]:
    """Returns the HOG `features` (N, size) of pictures with their points (6, 2), and which of them are gray (N,)."""
    parts = {feature.name: [torch.empty(0, feature.size, device=device)] for feature in features}
    gray = [torch.empty(0, dtype=torch.bool, device=device)]
    cuts = (cut_patch(*face) for face in faces)
    while batch := list(islice(cuts, BATCH)):
        patches = torch.from_numpy(np.stack([patch for patch, _ in batch])).to(device)
        points = torch.from_numpy(np.stack([marks for _, marks in batch])).to(device)
        gray.append(is_gray(patches.expand(-1, 3, -1, -1)))
        for name, values in picture_features(features, patches, points).items():
            parts[name].append(values)
    return {name: torch.cat(values) for name, values in parts.items()}, torch.cat(gray).cpu().numpy()


def cut_patch(picture: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the surroundings (channels, PATCH, PATCH) of `points` (6, 2), and the points there."""
    eye_corners, nose_base = points[:4], points[5]
    across = np.linalg.norm(eye_corners[-1] - eye_corners[0])
    down = np.linalg.norm(nose_base - eye_corners.mean(0))
    face = float(max(across, 1.8 * down, 4))  # in profile the eyes close up, but their distance from the nose remains
    side = min(round(PATCH_FACES * face), 2 * max(picture.shape))
    corner = (points.mean(0) - side / 2).round()
    shift = np.column_stack([np.eye(2), -corner])
    square = cv2.warpAffine(picture, shift, (side, side), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    patch = cv2.resize(square, (PATCH, PATCH), interpolation=cv2.INTER_AREA if side > PATCH else cv2.INTER_LINEAR)
    moved = (points - corner + 0.5) * (PATCH / side) - 0.5
    return np.atleast_3d(patch).transpose(2, 0, 1), moved


def picture_features(features: list[Feature], patches: Tensor, points: Tensor) -> dict[str, Tensor]:
    """Returns each HOG feature (B, size) of uint8 `patches` (B, 1 or 3, S, S) with their `points` (B, 6, 2)."""
    pixels = patches.float()
    is_colour = pixels.shape[1] == 3
    gray = (pixels * pixels.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True) if is_colour else pixels
    landmark_box = torch.stack([points.amin(1), points.amax(1)], 1)
    votes = {
        by_colour: direction_votes(gray, skin_box(pixels, landmark_box) if by_colour else landmark_box)
        for by_colour in {feature.needs_colour for feature in features}
    }
    return {feature.name: histograms(votes[feature.needs_colour], feature.cells) for feature in features}


def direction_votes(gray: Tensor, box: Tensor) -> Tensor:
    """Gradients of `gray` (B, 1, S, S) inside the corners `box` (B, 2, 2) -> (B, DIRECTIONS, REGION, REGION).

    Each sample's strength is shared between the two nearest directions.
    """
    across = gray.diff(dim=3).unfold(2, 2, 1).mean(-1)
    down = gray.diff(dim=2).unfold(3, 2, 1).mean(-1)
    # Gradients are taken before the region is stretched to a square, which would turn them. They lie between pixels.
    low, high = (box * (2 / (gray.shape[-1] - 1)) - 1).view(-1, 2, 1, 1, 2).unbind(1)
    steps = (torch.arange(REGION, device=gray.device) + 0.5) / REGION
    grid = low + (high - low) * torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
    x, y = F.grid_sample(torch.cat([across, down], 1), grid, align_corners=False).split(1, 1)
    strength = torch.hypot(x, y)
    direction = torch.atan2(y, x) * (DIRECTIONS / math.tau)
    below = direction.floor()
    votes = gray.new_zeros(len(gray), DIRECTIONS, REGION, REGION)
    votes.scatter_(1, below.long() % DIRECTIONS, strength * (below + 1 - direction))
    return votes.scatter_(1, (below.long() + 1) % DIRECTIONS, strength * (direction - below))


def histograms(votes: Tensor, cells: tuple[int, int]) -> Tensor:
    """(B, DIRECTIONS, H, W) -> (B, rows × columns × DIRECTIONS), as roots of shares so that contrast drops out."""
    sums = F.adaptive_avg_pool2d(votes, cells).permute(0, 2, 3, 1).flatten(1)
    return (sums / sums.sum(1, keepdim=True).clamp_min(1e-6)).sqrt()


def skin_mask(pixels: Tensor, seed_box: Tensor) -> Tensor:
    """RGB `pixels` (B, 3, S, S) -> cells (B, h, w) in 0–1: the skin joined to the corners `seed_box` (B, 2, 2)."""
    cells = F.avg_pool2d(pixels, SKIN_CELL)
    brightness = cells.sum(1, keepdim=True)
    # Shares of red, green and blue stay the same in dim light and shade.
    chromaticity = (cells + 1) / (brightness + 3)
    places = _cell_centres(cells).view(1, 1, -1)
    low, high = seed_box.unsqueeze(-1).unbind(1)
    in_x, in_y = ((places >= low - SKIN_CELL / 2) & (places <= high + SKIN_CELL / 2)).unbind(1)
    seed = (in_y.unsqueeze(2) & in_x.unsqueeze(1)).unsqueeze(1)
    distance = (chromaticity - _median(chromaticity, seed)).square().sum(1, keepdim=True) / SKIN_TOLERANCE**2
    lit = (brightness / _median(brightness, seed).clamp_min(1) / MIN_BRIGHTNESS - 1).clamp(0, 1)
    likely = (1.5 * lit / (1 + distance.square()) - 0.5).clamp_min(0)
    joined = likely * seed
    for _ in range(SKIN_REACH):
        joined = likely.minimum(F.max_pool2d(joined, 3, 1, 1))
    return joined.squeeze(1)


def skin_box(pixels: Tensor, seed_box: Tensor) -> Tensor:
    """Returns the corners (B, 2, 2) of the rectangle that has the centre and spread of `skin_mask`."""
    mask = skin_mask(pixels, seed_box) + 1e-9
    profiles = torch.stack([mask.sum(1), mask.sum(2)], 1) / mask.sum((1, 2), keepdim=True)  # (B, 2, cells)
    places = _cell_centres(mask)
    centre = (profiles * places).sum(-1)
    variance = (profiles * (places - centre.unsqueeze(-1)).square()).sum(-1)
    half = (3 * variance).sqrt()  # of an even rectangle with that variance
    return torch.stack([centre - half, centre + half], 1)


def is_gray(patches: Tensor) -> Tensor:
    """(B, 3, S, S) -> (B,) bool. An even tint, as some infrared cameras give, counts as gray."""
    red, green, blue = F.avg_pool2d(patches.float(), SKIN_CELL).flatten(2).unbind(1)
    return torch.maximum((red - green).std(1), (blue - green).std(1)) < GRAY_SPREAD


def _median(cells: Tensor, seed: Tensor) -> Tensor:
    """(B, C, H, W) -> (B, C, 1, 1) within `seed`. A median passes over eyes, nostrils and glasses."""
    inside = cells.where(seed, torch.nan).flatten(2)
    return inside.nanquantile(0.5, 2).nan_to_num().view(len(cells), -1, 1, 1)


def _cell_centres(cells: Tensor) -> Tensor:
    return torch.arange(cells.shape[-1], device=cells.device) * SKIN_CELL + (SKIN_CELL - 1) / 2
