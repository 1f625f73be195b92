"""The eyes of a corpus, cut out upright at one scale, with their lids' curves and their labels."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.face.networks import eyes
from gpuface.face.networks.eyes import LENS_GAIN, PATCH_INSET, PATCH_RISE, EyeReader, eye_placements
from gpuface.face.shape import Fit
from gpuface.kernels.crop import to_frame
from gpuface.training.corpus import Corpus, Lids
from gpuface.training.eyes.drawing import PATCH_PLACES, per_eye
from gpuface.training.optimise import decided

PHOTO_HEIGHT, PHOTO_WIDTH, INTEROCULAR_PX = 56, 64, 60.0  # room for a patch that is misplaced
# Each eye's landmarks: outer corner, inner corner, then two on the upper and two on the lower lid, outer first.
EYE_POINTS = [[36, 39, 37, 38, 41, 40], [45, 42, 44, 43, 46, 47]]
ARCH_AT_LANDMARKS = 8 / 9  # lid landmarks lie a third of the way from the eye's middle to its corners
# Labelling models leave a gap between shut lids. What their gap rules out: open, shut, and cast down.
MIN_OPEN_LABEL, MAX_SHUT_LABEL, MAX_DOWN_LABEL = 0.033, 0.05, 0.07
AT_ONCE = 512
DARK_LENSES, SUNGLASSES_LOGITS = 2.3, 2.5  # from this darkness, the odds of sunglasses are raised
UNSURE_GLASSES = 0.3
NEAR_CAMERA = 0.14  # radians: where the search for those who look at it starts
ROUNDS = 50
MIN_VARIANCE = 1e-4


class EyePhotos(NamedTuple):
    """A row for each picture of a face. Lengths are in interocular distances, in each eye's own frame."""

    pictures: Tensor  # (N, 2, 56, 64) uint8
    row: Tensor  # (N,) in the corpus
    half_width: Tensor  # (N, 2)
    slope: Tensor  # (N, 2) of the line through the corners
    upper: Tensor  # (N, 2) how far the middle of the upper lid lies below that line
    lower: Tensor  # (N, 2)
    gap: Tensor  # (N, 2) as labelled; NaN where not trusted
    facing: Tensor  # (N, 2) the head's direction
    gaze: Tensor  # (N, 2) a direction; NaN where not labelled
    may_be: Tensor  # (N, 2, 3) bool: which of the `Lids` each eye may be

    def take(self, chosen: Tensor) -> "EyePhotos":
        return EyePhotos(*(field[chosen] for field in self))

    def sample(self, x: Tensor, y: Tensor) -> Tensor:
        """The pictures at places (N, 2, H, W), from 0 to 1."""
        across = (x - PATCH_INSET) * (2 * INTEROCULAR_PX / PHOTO_WIDTH)
        down = (y + PATCH_RISE) * (2 * INTEROCULAR_PX / PHOTO_HEIGHT)
        grid = torch.stack([across, down], -1)
        pictures = self.pictures.flatten(0, 1)[:, None].float()
        sampled = F.grid_sample(pictures, grid.flatten(0, 1), padding_mode="border", align_corners=False)
        return sampled.view(x.shape).div_(255)


def cut_eyes(corpus: Corpus) -> EyePhotos:
    """Cuts out the eyes of the faces with a trusted gap. A close-up adds two more pictures, in gray and in red."""
    fit = Fit(*map(torch.from_numpy, (corpus.landmarks, corpus.rotations, corpus.interocular)))
    placements = eye_placements(fit, INTEROCULAR_PX).numpy()
    rows, pictures = [], []
    for row in np.flatnonzero(corpus.has_readable_eyes).tolist():
        rows.append(row)
        pictures.append(_cut(corpus.faces[row].image, placements[row]))
        if close_up := corpus.faces[row].close_up:
            placement = 2 * placements[row]
            placement[:, :, 2] += close_up.offset
            rows += [row, row]
            pictures += [_cut(close_up.gray, placement), _cut(close_up.red, placement)]

    points = _eye_points(fit)
    half_width = (points[:, :, 1, 0] - points[:, :, 0, 0]).clamp_min(0.1) / 2
    slope = (points[:, :, 1, 1] - points[:, :, 0, 1]) / (2 * half_width)
    below_corners = (points[..., 1] - slope[..., None] * points[..., 0]) / ARCH_AT_LANDMARKS
    upper = below_corners[..., 2:4].mean(2)
    lower = below_corners[..., 4:].mean(2).maximum(upper)
    angles = np.array([face.gaze for face in corpus.faces], np.float32)
    gaze = eyes.turned(eyes.direction_from_angles(torch.from_numpy(angles)), -fit.tilt())
    gaps = torch.from_numpy(corpus.gaps[:, :2])
    gaps = gaps.where(gaps.isfinite(), gaps.flip(1))  # a turned face's far eye has no label, but lids move together
    labels = (half_width, slope, upper, lower, gaps, eyes.head_direction(fit), gaze, _possible_lids(corpus, gaps))
    chosen = torch.tensor(rows, dtype=torch.long)
    stacked = torch.from_numpy(np.array(pictures, np.uint8).reshape(-1, 2, PHOTO_HEIGHT, PHOTO_WIDTH))
    return EyePhotos(stacked, chosen, *(label[chosen] for label in labels))


def _possible_lids(corpus: Corpus, gaps: Tensor) -> Tensor:
    """Says which of the `Lids` each eye may be (N, 2, 3), by its label or its gap. A wide gap may always be open."""
    may_be = torch.stack([gaps > MIN_OPEN_LABEL, gaps < MAX_DOWN_LABEL, gaps < MAX_SHUT_LABEL], 2)
    for row, face in enumerate(corpus.faces):
        if face.lids is not None:
            may_be[row] = torch.arange(len(Lids)) == face.lids
    may_be[..., Lids.OPEN] |= gaps > MAX_DOWN_LABEL
    return may_be


def sharpness(photos: EyePhotos) -> Tensor:
    """Ranks the photos (N,) from 0 to 1, by their fine detail against their coarse."""
    ratios = []
    for part in photos.pictures.split(1024):
        inner = part[..., 16:44, 7:47].float()
        fine = inner.diff(n=2, dim=2).square().mean((1, 2, 3))
        ratios.append(fine / (inner.var((2, 3)).mean(1) + 100))
    return torch.cat(ratios).argsort().argsort() / max(len(photos.row) - 1, 1)


def _cut(image: np.ndarray, placements: np.ndarray) -> list[np.ndarray]:
    centre = np.array([PHOTO_WIDTH - 1, PHOTO_HEIGHT - 1]) / 2
    matrices = placements.copy()
    matrices[:, :, 2] -= placements[:, :, :2] @ centre
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return [
        cv2.warpAffine(image, m, (PHOTO_WIDTH, PHOTO_HEIGHT), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        for m in matrices
    ]


def _eye_points(fit: Fit) -> Tensor:
    """Returns EYE_POINTS (N, 2, 6, 2) in each eye's own frame."""
    placements = eye_placements(fit, 1.0).flatten(0, 1)
    inverses = torch.linalg.inv(placements[..., :2])
    backward = torch.cat([inverses, -inverses @ placements[..., 2:]], 2)
    points = to_frame(fit.landmarks[:, EYE_POINTS].flatten(0, 1), backward).unflatten(0, (-1, 2))
    return points + torch.tensor([PATCH_INSET, -PATCH_RISE])


class Eyewear(NamedTuple):
    """For each photo (N,): 1, 0, or NaN where unsure."""

    glasses: Tensor
    sunglasses: Tensor


@torch.no_grad()
def judge_eyewear(photos: EyePhotos, judge: EyeReader) -> Eyewear:
    """Model-labels which photos show glasses and sunglasses."""
    glasses, hidden = [], []
    for rows in torch.arange(len(photos.row)).split(AT_ONCE):
        x, y, _ = torch.broadcast_tensors(*PATCH_PLACES, per_eye(photos.gap[rows]))
        patches = 255 * photos.take(rows).sample(x, y)
        reading = judge(patches, photos.facing[rows])
        glasses.append(reading.glasses_logit)
        is_dark = eyes.lens_darkness(patches, reading) > DARK_LENSES
        hidden.append((reading.hidden_logit + SUNGLASSES_LOGITS * is_dark).mean(1))
    return Eyewear(decided(torch.cat(glasses), -2.5, 1), decided(torch.cat(hidden), -3, -0.5))


def apparent_gaze(photos: EyePhotos, glasses: Tensor, from_portraits: bool) -> Tensor:
    """Returns the gaze (N, 2) as it looks through any lens. Labels `from_portraits` are a model's; others are true."""
    gain = 1 + LENS_GAIN * glasses.nan_to_num(UNSURE_GLASSES)[:, None]
    if not from_portraits:
        return photos.facing.lerp(photos.gaze, 1 / gain)
    # A labelling model errs by a face's build. For those who look at the camera, the truth is known and can teach that.
    # Only sideways: up and down, its labels are too vague to tell a look at the camera from one beside it.
    at_camera = photos.facing * (1 - 1 / gain)
    is_labelled = photos.gaze.isfinite().all(1)
    chance = torch.zeros(len(glasses))
    chance[is_labelled] = chance_at_camera((photos.gaze - at_camera)[is_labelled], photos.facing[is_labelled])
    across, down = photos.gaze.unbind(1)
    return torch.stack([across.lerp(at_camera[:, 0], chance), down], 1)


def chance_at_camera(gaze: Tensor, facing: Tensor) -> Tensor:
    """Returns the chance (N,) that each gaze (N, 2) is at the camera, and not anywhere ahead, by a mixture model."""
    chance = (gaze.norm(dim=1) < NEAR_CAMERA).float()
    for _ in range(ROUNDS):
        chance = (_log_density(gaze, facing, chance) - _log_density(gaze, facing, 1 - chance)).sigmoid()
    return chance


def _log_density(gaze: Tensor, facing: Tensor, membership: Tensor) -> Tensor:
    """Returns each label's log density (N,) in a group whose gazes scatter normally about a line in `facing`."""
    weights = (membership + 1e-9)[:, None]
    weights = weights / weights.sum()
    gaze, facing = (each - (weights * each).sum(0) for each in (gaze, facing))
    slope = (weights * gaze * facing).sum(0) / ((weights * facing.square()).sum(0) + MIN_VARIANCE)
    squares = (gaze - slope * facing).square()
    variance = (weights * squares).sum(0) + MIN_VARIANCE
    return membership.mean().log() - (squares / variance + variance.log()).sum(1) / 2
