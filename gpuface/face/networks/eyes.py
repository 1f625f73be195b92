"""One network reads both eyes of a face: their gaps, whether they are shut, cast down or hidden, and their gaze.

It works in each eye's own frame: upright with the head, with x toward the nose, so the left eye is mirrored.
A direction is the x and y of a unit vector that points toward the camera's side of the face.
Every value depends on one picture alone. What the eyes do over time is for `behaviour` to decide.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.core.model import Model
from gpuface.core.types import Parts
from gpuface.face.shape import Fit
from gpuface.kernels.crop import placement_at, warp
from gpuface.kernels.layers import Convolution, Linear

HEIGHT, WIDTH = 32, 40  # pixels of an eye's patch, which takes in the brow and the bridge of the nose
PATCH_INTEROCULAR = 48.0  # patch pixels per interocular distance
# Interocular distances from the middle of the eye's corners to the patch's centre: up, and toward the nose.
PATCH_RISE, PATCH_INSET = 0.05, 0.085
USUAL_GAP, USUAL_GAP_ERROR, USUAL_GAZE_ERROR = 0.1, 0.015, 0.1
EYE_ROWS, EYE_COLUMNS = slice(15, 25), slice(8, 24)  # of a patch: the eye itself
FEATURES = 128
OUTPUTS = 9  # a model of format 2 lacks the last, which is for eyes cast down
MAX_SHADE = 7.0  # either way; a glint in a flat patch would leave 8 bits too coarse for the rest


EYE_SCALE = 0.05  # the paper's N: the error, in interocular distances, that leaves little confidence
# Added to the log odds of a shut eye. Real ones are less plain than drawn ones, but an open eye in profile is a slit.
FRONTAL_LOGITS, PROFILE_LOGITS = 0.5, -5.0
DOWN_LOGITS = -1.0  # most lowered lids in photos are cast down, but in a car more of them are shut
DIM, BRIGHT = 65.0, 85.0  # mean gray levels of the darker eye's patch
DIM_LOGITS = -2.6  # in dim light a squint is a dark line too, so a plainly shut eye needs more evidence
STEEPNESS = 1.5  # how fast a gap falls to 0 around even odds
MIN_GAP_ERRORS = 1.5  # a smaller gap than so many expected errors is not measured: only a shut eye has it
CLEAR_LENSES, DARK_LOGITS = 2.0, 4.2  # beyond this darkness, each doubling adds so much to the odds of a hidden eye
MAX_GAP_ERROR = 0.03  # expected, in interocular distances: beyond it an eye is too dark or blurred to answer
LENS_GAIN = 0.25  # most glasses are for short sight, and behind them an eye turns less than its line of sight does
GOOD_GAZE = math.radians(10)


class EyeReading(NamedTuple):
    gap: Tensor  # (B, 2) right and left, in interocular distances
    gap_error: Tensor  # (B, 2) expected, in the same unit
    shut_logit: Tensor  # (B, 2) against open
    down_logit: Tensor  # (B, 2) cast down against open; minus infinity from a reader that does not know it
    hidden_logit: Tensor  # (B, 2)
    gaze: Tensor  # (B, 2) a direction in the right eye's frame, as it looks through any lens
    gaze_error: Tensor  # (B,) expected, in radians
    glasses_logit: Tensor  # (B,)


class EyeReader(nn.Module):
    def __init__(self, outputs: int = OUTPUTS) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            Convolution(1, 16, 4, stride=2),
            Convolution(16, 32, 3, stride=2),
            Convolution(32, 48, 3),
            Convolution(48, 64, 3, stride=2),
            Convolution(64, 64, 3),
        )
        self.describe = nn.Sequential(Linear(64 * (HEIGHT // 8) * (WIDTH // 8), FEATURES))
        self.answer = nn.Sequential(
            Linear(2 * (FEATURES + 2) + 2, 192), Linear(192, 128), Linear(128, outputs, last=True)
        )

    @classmethod
    def of(cls, model: Model) -> "EyeReader":
        return model.fill(cls(len(model.tensors["eye_reader.answer.2.bias"])), "eye_reader")

    def forward(self, patches: Tensor, facing: Tensor) -> EyeReading:
        """Patches (B, 2, 32, 40) of 0 to 255, and the direction (B, 2) of the head in the right eye's frame."""
        own = self._features(patches.flatten(0, 1)).unflatten(0, (-1, 2))
        # Each eye is judged beside the other, so one in deep shadow can lean on its twin and a clear wink stands.
        other = own.flip(1)
        facing = 4 * for_both_eyes(facing).to(own.dtype)
        answers = self.answer(torch.cat([own, other, facing], 2))
        gap, gap_error, shut_logit, hidden_logit, gaze_x, gaze_y, gaze_error, glasses_logit, *down = answers.unbind(2)
        gaze = torch.stack([gaze_x[:, 0] - gaze_x[:, 1], gaze_y.sum(1)], 1) / 8
        return EyeReading(
            gap=USUAL_GAP * (1 + 0.5 * gap),
            gap_error=USUAL_GAP_ERROR * gap_error.clamp(-4, 4).exp(),
            shut_logit=shut_logit,
            down_logit=down[0] if down else torch.full_like(gap, -torch.inf),
            hidden_logit=hidden_logit,
            gaze=gaze,
            gaze_error=USUAL_GAZE_ERROR * gaze_error.mean(1).clamp(-4, 4).exp(),
            glasses_logit=glasses_logit.mean(1),
        )

    def _features(self, patches: Tensor) -> Tensor:
        """Describes single eyes' patches (N, 32, 40) by their features and exposure (N, FEATURES + 2)."""
        brightness = (patches + 23).log1p_()  # so that an edge in shadow counts nearly as much as one in the light
        mean = brightness.mean((1, 2), keepdim=True)
        centred = brightness.sub_(mean)
        contrast = centred.norm(dim=(1, 2), keepdim=True) / (HEIGHT * WIDTH) ** 0.5 + 0.02
        maps = self.convolutions(centred.mul_(2 / contrast).clamp_(-MAX_SHADE, MAX_SHADE)[..., None])
        features = self.describe(maps.flatten(1))
        exposure = torch.cat([2 * (mean - 4.5), 2 * (contrast.log() + 1.5)], 1)[..., 0]
        return torch.cat([features, exposure.to(features.dtype)], 1)


def for_both_eyes(direction: Tensor) -> Tensor:
    """Gives a direction (B, 2) of the right eye's frame in each eye's own frame (B, 2, 2)."""
    x, y = direction.unbind(1)
    return torch.stack([x, y, -x, y], 1).unflatten(1, (2, 2))


def eye_placements(fit: Fit, interocular_px: float) -> Tensor:
    """Places patches (B, 2, 2, 3) of that scale by the eyes' corners, which stay put as the lids move."""
    tilt = fit.tilt()
    corners = fit.landmarks[:, 36:48:3].unflatten(1, (2, 2))
    middles = corners.mean(2)
    up = torch.stack([tilt.sin(), -tilt.cos()], 1) * fit.interocular[:, None]
    right = torch.stack([tilt.cos(), tilt.sin()], 1) * fit.interocular[:, None]
    centres = middles + PATCH_RISE * up[:, None] + PATCH_INSET * torch.stack([right, -right], 1)
    step = fit.interocular / interocular_px
    placements = placement_at(centres, step[:, None].expand(-1, 2), tilt[:, None].expand(-1, 2))
    placements[:, 1, :, 0].neg_()
    return placements


def eye_patches(frames: Tensor, index: Tensor, fit: Fit) -> Tensor:
    """uint8 frames (T, H, W) and each face's frame (B,) -> (B, 2, 32, 40)."""
    placements = eye_placements(fit, PATCH_INTEROCULAR).flatten(0, 1)
    index = index[:, None].expand(-1, 2).flatten()
    return warp(frames, index, placements, HEIGHT, WIDTH).unflatten(0, (-1, 2))


def lens_darkness(patches: Tensor, reading: EyeReading) -> Tensor:
    """Returns (B, 1): how many times as bright as the eye a patch's brightest row is, or 1 without glasses."""
    eye = patches[..., EYE_ROWS, EYE_COLUMNS].mean((2, 3))
    brightest_row = patches.mean(3).amax(2)
    return ((brightest_row + 10) / (eye + 10)).mean(1).where(reading.glasses_logit > 0, 1)[:, None]


def head_direction(fit: Fit) -> Tensor:
    """Returns where the head faces (B, 2), in the right eye's frame."""
    return turned(-fit.rotation[:, :2, 2], -fit.tilt())


def turned(direction: Tensor, radians: Tensor) -> Tensor:
    """Directions (B, 2), turned clockwise."""
    x, y = direction.unbind(1)
    cos, sin = radians.cos(), radians.sin()
    return torch.stack([cos * x - sin * y, sin * x + cos * y], 1)


def direction_from_angles(angles: Tensor) -> Tensor:
    """Yaw and pitch (B, 2) in degrees -> a direction (B, 2) in the picture."""
    yaw, pitch = angles.deg2rad().unbind(1)
    return torch.stack([-yaw.sin() * pitch.cos(), pitch.sin()], 1)


def angles_from_direction(direction: Tensor) -> Tensor:
    """A direction (B, 2) in the picture -> yaw and pitch (B, 2) in degrees."""
    x, y = direction.unbind(1)
    toward_camera = (1 - x.square() - y.square()).clamp_min(0).sqrt()
    return torch.stack([torch.atan2(-x, toward_camera), y.clamp(-1, 1).asin()], 1).rad2deg()


class EyeMeter(nn.Module):
    def __init__(self, model: Model, exemplar_weight: float) -> None:
        super().__init__()
        self.reader = EyeReader.of(model)
        self.exemplar_weight = exemplar_weight

    def forward(self, frames: Tensor, index: Tensor, fit: Fit, exemplar_gaps: Tensor, out_of_view: Tensor) -> Parts:
        """Returns parts without the mouth. `exemplar_gaps` and `out_of_view` are (B, 2)."""
        return self.read(eye_patches(frames, index, fit), head_direction(fit), fit.tilt(), exemplar_gaps, out_of_view)

    def read(self, patches: Tensor, facing: Tensor, tilt: Tensor, exemplar_gaps: Tensor, out_of_view: Tensor) -> Parts:
        reading = self.reader(patches, facing)
        glasses = reading.glasses_logit.sigmoid()
        dark_logits = DARK_LOGITS * (lens_darkness(patches, reading) / CLEAR_LENSES).log2().relu()
        is_hidden = out_of_view | (reading.hidden_logit + dark_logits > 0)
        has_no_gap = is_hidden | (reading.gap_error > MAX_GAP_ERROR)
        dimness = ((BRIGHT - patches.mean((2, 3)).amin(1)) / (BRIGHT - DIM)).clamp(0, 1)

        lowered = FRONTAL_LOGITS + (PROFILE_LOGITS - FRONTAL_LOGITS) * facing[:, :1].square()
        shut_logit, down_logit = reading.shut_logit + lowered, reading.down_logit + lowered + DOWN_LOGITS
        shut_log_odds = shut_logit - F.softplus(down_logit)
        down_log_odds = (down_logit - F.softplus(shut_logit)).nan_to_num(neginf=torch.nan)
        plainly_shut = (STEEPNESS * (shut_log_odds + DIM_LOGITS * dimness[:, None])).sigmoid()
        raw_gaps = reading.gap.maximum(MIN_GAP_ERRORS * reading.gap_error).lerp(exemplar_gaps, self.exemplar_weight)
        raw_gaps = raw_gaps.masked_fill(has_no_gap, torch.nan)
        confidences = gap_confidence(reading.hidden_logit, reading.gap_error, EYE_SCALE)

        line_of_sight = facing.lerp(reading.gaze, 1 + LENS_GAIN * glasses[:, None])
        has_no_gaze = (is_hidden | (plainly_shut > 0.5)).all(1)
        return Parts(
            gaps=raw_gaps * (1 - plainly_shut),
            gap_confidences=confidences.masked_fill(has_no_gap, torch.nan),
            raw_gaps=raw_gaps,
            shut_log_odds=shut_log_odds.masked_fill(is_hidden, torch.nan),
            down_log_odds=down_log_odds.masked_fill(is_hidden, torch.nan),
            glasses=glasses,
            dimness=dimness,
            gaze=angles_from_direction(turned(line_of_sight, tilt)).masked_fill(has_no_gaze[:, None], torch.nan),
            gaze_confidence=_chance_within(GOOD_GAZE, reading.gaze_error).masked_fill(has_no_gaze, torch.nan),
        )


def only_gaps(gaps: Tensor, confidences: Tensor) -> Parts:
    """Wraps the gaps of a method that gives no other evidence."""
    pair = torch.full_like(gaps[:, :2], torch.nan)
    single = pair[:, 0]
    return Parts(gaps, confidences, pair, pair, pair, single, single, gaze=pair, gaze_confidence=single)


def gap_confidence(hidden_logit: Tensor, error: Tensor, scale: float) -> Tensor:
    """Falls with the chance that the part is covered, and with the gap's expected error."""
    return (-hidden_logit).sigmoid() * (-error / scale).exp()


def _chance_within(limit: float, mean_error: Tensor) -> Tensor:
    """That an error in two dimensions, normal in each, is no longer than `limit`."""
    return 1 - (-math.pi / 4 * (limit / mean_error).square()).exp()
