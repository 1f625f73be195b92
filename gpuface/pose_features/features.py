"""The features as batched tensor code, the same on a CPU and a GPU.

The colour features first find the face's region by its skin, whose colour is learnt from each picture.

From a clip's pictures to their features, and from those to a pose model's angles in the frame table.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from av import VideoFrame
from torch import Tensor

from gpuface.core.columns import ANGLES, Columns
from gpuface.core.errors import VideoError
from gpuface.core.pictures import numbered_frames, read_picture
from gpuface.pose_features.model import (
    DIRECTIONS,
    NOSE_BASE,
    NOSE_TIP,
    OUTER_LEFT,
    OUTER_RIGHT,
    Feature,
    PoseModel,
    gray_error,
    has_face,
    six_points,
)
from gpuface.pose_features.perceptron import predict
from gpuface.video import Video, open_video
from gpuface.video.file import VideoFile
from gpuface.video.in_memory import LUMA

SKIN_CELL = 4  # patch pixels per side of the cells that are classified
SKIN_TOLERANCE = 0.035  # in chromaticity
MIN_BRIGHTNESS = 0.3  # of the skin's brightness; below it, colour is mostly noise
SKIN_REACH = 12  # cells that the region may grow from the landmarks
GRAY_SPREAD = 0.5  # gray levels

REGION = 32  # samples across a region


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
    """(B, 2, 2) corners of the rectangle that has the centre and spread of `skin_mask`."""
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


def landmark_angles(points: Tensor) -> Tensor:
    """(..., 6, 2) -> (..., 8) signed angles in degrees."""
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


def delay_line(values: Tensor, frames: Tensor, delay: int) -> Tensor:
    """One sequence's `values` (N, D) at rising `frames` (N,) -> (N, delay × D), the present frame's first.

    A frame that is missing, or lies before the sequence, is stood in for by the next one there is.
    """
    earlier = frames[:, None] - torch.arange(delay, device=frames.device)
    rows = torch.searchsorted(frames, earlier).flatten()
    return values.index_select(0, rows).view(len(values), delay * values.shape[1])


def picture_features(features: list[Feature], patches: Tensor, points: Tensor) -> dict[str, Tensor]:
    """(B, size) for each of the HOG `features`, from uint8 `patches` (B, 1 or 3, S, S) and `points` (B, 6, 2) there."""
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


PATCH = 128
PATCH_FACES = 2.8  # a patch's side, in distances between the outer eye corners
BATCH = 64


def delayed_angles(points: np.ndarray, frames: np.ndarray, delay: int, device: torch.device) -> Tensor:
    """The `angles` feature (T, 8 × delay) of `points` (T, 6, 2) at rising `frames`; NaN where the points are."""
    seen = np.flatnonzero(has_face(points))
    angles = landmark_angles(torch.from_numpy(points[seen]).to(device))
    line = delay_line(angles, torch.from_numpy(frames[seen]).to(device), delay)
    every_row = line.new_full((len(points), line.shape[1]), torch.nan)
    return every_row.index_copy_(0, torch.from_numpy(seen).to(device), line)


def clip_pictures(
    path: Path, colour: bool, fps: float | None = None, stream: int | None = None
) -> Iterator[np.ndarray]:
    """A clip's frames, numbered and turned as in its frame table: uint8 (H, W), or RGB (H, W, 3)."""
    if not colour:
        with open_video(path, "pyav", fps=fps, stream=stream) as video:
            yield from (picture for _, picture in video.frames())
    elif fps and path.is_dir():
        yield from _folder_in_colour(path, fps)
    else:
        yield from _file_in_colour(path, stream)


def _folder_in_colour(folder: Path, fps: float) -> Iterator[np.ndarray]:
    paths = numbered_frames(folder)
    first = min(paths)
    with open_video(folder, fps=fps) as video:
        for time_s, gray in video.frames():
            picture = read_picture(paths[first + round(time_s * fps)], colour=True)
            # One of another size was fitted to the clip's in gray, and so gets no colour features.
            yield picture if picture.shape[:2] == gray.shape else np.dstack([gray] * 3)


def _file_in_colour(path: Path, number: int | None) -> Iterator[np.ndarray]:
    with VideoFile(path, stream=number) as video:
        for _, frame, stream in video.decode():
            pixels = frame.to_ndarray(format="rgb24", threads=1)
            if not video.display.as_stored or (frame.width, frame.height) != video.display.stored:
                planes = [VideoFrame.from_ndarray(plane.copy(), "gray") for plane in pixels.transpose(2, 0, 1)]
                pixels = np.dstack([video.display.show(plane, stream).luma for plane in planes])
            yield pixels


def cut_patch(picture: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (channels, PATCH, PATCH) surroundings of `points` (6, 2), and the points there."""
    eye_corners, nose_base = points[:NOSE_TIP], points[NOSE_BASE]
    across = np.linalg.norm(points[OUTER_RIGHT] - points[OUTER_LEFT])
    down = np.linalg.norm(nose_base - eye_corners.mean(0))
    face = float(max(across, 1.8 * down, 4))  # in profile the eyes close up, but their distance from the nose remains
    side = min(round(PATCH_FACES * face), 2 * max(picture.shape))
    corner = (points.mean(0) - side / 2).round()
    shift = np.column_stack([np.eye(2), -corner])
    square = cv2.warpAffine(picture, shift, (side, side), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    patch = cv2.resize(square, (PATCH, PATCH), interpolation=cv2.INTER_AREA if side > PATCH else cv2.INTER_LINEAR)
    moved = (points - corner + 0.5) * (PATCH / side) - 0.5
    return np.atleast_3d(patch).transpose(2, 0, 1), moved


def describe(
    features: list[Feature], faces: Iterable[tuple[np.ndarray, np.ndarray]], device: torch.device
) -> tuple[dict[str, Tensor], np.ndarray]:
    """The HOG `features` (N, size) of pairs of a picture and its points (6, 2), and which pictures are gray (N,)."""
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


class PoseColumns:
    """A pose model's file, as a batch takes it. Raises GpufaceError if the file is damaged."""

    def __init__(self, path: str | Path) -> None:
        self._model = PoseModel.load(path)
        self.hash = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]

    def add(self, windows: Iterable[Columns], video: Video, device: str | torch.device) -> Iterator[Columns]:
        assert video.path
        return with_pose_columns(self._model, video.path, windows, device, video.info.fps, video.info.stream)


def with_pose_columns(
    model: PoseModel,
    source: Path,
    windows: Iterable[Columns],
    device: str | torch.device,
    fps: float | None = None,
    stream: int | None = None,
) -> Iterator[Columns]:
    """All of a clip's `windows`, in order, each with custom_yaw, custom_pitch and custom_roll.

    They are NaN without a face, for an angle that the model lacks, and for a gray frame if it needs colour.
    `fps` is for a `source` that is a folder of frames.
    """
    device, feature = torch.device(device), model.feature
    weights = torch.from_numpy(model.weights).to(device)
    pictures = clip_pictures(Path(source), feature.needs_colour, fps, stream)  # opened at the first picture
    past = np.empty((0, 6, 2), np.float32)  # the points that the delay line still needs
    saw_a_face = answered = False
    for columns in windows:
        points = six_points(columns)
        if feature.name == "angles":
            line = np.concatenate([past, points])
            rows = np.flatnonzero(has_face(points))
            inputs = delayed_angles(line, np.arange(len(line)), feature.delay, device)[len(past) + rows]
            past = line[-feature.delay :]
        else:
            rows, inputs = _picture_inputs(feature, points, pictures, device)
        extra = {f"custom_{name}": np.full(len(points), np.nan, np.float32) for name in ANGLES}
        for name, predicted in zip(model.angles, predict(weights, inputs).cpu().numpy(), strict=True):
            extra[f"custom_{name}"][rows] = predicted
        saw_a_face |= bool(has_face(points).any())
        answered |= len(rows) > 0
        yield columns | extra
    if saw_a_face and not answered:
        raise VideoError(gray_error("the clip", f"the pose model's feature {feature.name}"))


def _picture_inputs(
    feature: Feature, points: np.ndarray, pictures: Iterator[np.ndarray], device: torch.device
) -> tuple[np.ndarray, Tensor]:
    """The rows of a window that the feature can describe, and its values for them."""
    seen = has_face(points)
    # The pictures come last, so that zip takes none from the next window.
    frames = zip(points, seen, pictures, strict=False)
    values, gray = describe([feature], ((picture, marks) for marks, is_seen, picture in frames if is_seen), device)
    if len(gray) != seen.sum():
        raise VideoError("the clip gave fewer frames when read again for the pose model")
    usable = np.flatnonzero(~(gray & feature.needs_colour))
    return np.flatnonzero(seen)[usable], values[feature.name][usable]
