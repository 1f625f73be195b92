"""Chooses new lids and a new gaze for photographed eyes: photos show few shut eyes, and most look at the camera."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuface.training.eyes.drawing import SIDES, XY, Dice, per_eye, per_face
from gpuface.training.eyes.photos import ARCH_AT_LANDMARKS, EyePhotos
from gpuface.training.losses import decided

EYEBALL_RADIUS = 0.15  # interocular distances that an iris moves, against the eye's corners, for each radian of gaze
UPPER_LID_FOLLOWS, LOWER_LID_FOLLOWS = 0.8, 0.25  # shares of the iris's vertical travel
MAX_TURN_X, MAX_TURN_Y = 0.7, 0.55  # of the eyes within the head
# Labelling models leave a gap between shut lids: the first label stands for none, and from the second on they are true.
ZERO_LABEL, TRUE_LABEL = 0.025, 0.058
MAX_SHUT_GAP = 0.012  # of lids that were moved, whose gap is known
MIN_GAZE_GAP = 0.028


class Borders(NamedTuple):
    """Where shut ends and open begins. Between the two, an eye is no lesson in either."""

    label: tuple[float, float]  # for an eye as it was photographed
    lid_raised: tuple[float, float]  # for a lid that was lowered: the share of the eye's own gap that is left
    min_open_gap: float  # for any lid that was moved


# Sharp pictures tell a squint from sleep. In soft ones, a lid that is nearly down looks shut.
STRICT = Borders(label=(0.025, 0.04), lid_raised=(0.15, 0.35), min_open_gap=0.018)
LENIENT = Borders(label=(0.05, 0.06), lid_raised=(0.4, 0.6), min_open_gap=0.028)
DROWSY = Borders(label=(0.055, 0.065), lid_raised=(0.5, 0.7), min_open_gap=0.035)  # a microsleep's lids need not meet


class Shares(NamedTuple):
    """Of the faces whose eyes are open in the photo."""

    drawn: float = 0.15  # get a drawn eyeball at an exact angle
    shifted: float = 0.3  # of the others: their own iris slides
    narrowed: float = 0.3  # of the drawn and shifted
    shut: float = 0.2
    drooping: float = 0.12
    winking: float = 0.12  # of the shut and drooping


class EyePose(NamedTuple):
    drawn: Tensor  # for each face: whether the eyeballs are drawn
    gaze: XY  # for each face; NaN where unknown
    iris_shift: XY  # of the photo's own iris
    upper: Tensor  # for each eye, as are the rest: the lids' new places, as in EyePhotos
    lower: Tensor
    closure: Tensor  # the share of its way down that the upper lid has gone
    gap: Tensor  # NaN where unknown
    shut: Tensor  # 1, 0, or NaN where unsure


def choose_pose(photos: EyePhotos, shares: Shares, borders: Borders) -> EyePose:
    dice = Dice(len(photos.row))
    label = per_eye(photos.gap)
    is_open = ~(label < TRUE_LABEL).any(1, keepdim=True)  # other photos are left as they are
    drawn = is_open & dice.chance(shares.drawn)
    moved = drawn | (is_open & dice.chance(shares.shifted))

    old_gaze = per_face(photos.gaze.nan_to_num())
    new_gaze = _new_gaze(old_gaze, per_face(photos.facing), drawn, dice)
    gaze = XY(new_gaze.x.where(moved, old_gaze.x), new_gaze.y.where(moved, old_gaze.y))
    iris_shift = XY(EYEBALL_RADIUS * SIDES * (gaze.x - old_gaze.x), EYEBALL_RADIUS * (gaze.y - old_gaze.y))

    narrowing = torch.where(dice.chance(shares.narrowed), dice.uniform(0.15, 0.8), dice.uniform(-0.35, 0.1))
    upper, lower = _open_lids(photos, iris_shift.y, narrowing * moved, borders, dice)
    open_gap = label + ARCH_AT_LANDMARKS * (lower - upper - per_eye(photos.lower - photos.upper))
    closure = _closure(shares, dice) * is_open
    lower = lower + closure * dice.uniform(-0.02, 0.025)
    upper = upper.lerp(lower, closure).minimum(lower)
    gap = open_gap * (1 - closure)

    shut = _is_shut(gap, 1 - closure, borders).where(is_open, 1 - decided(label, *borders.label))
    true_share = ((label - ZERO_LABEL) / (TRUE_LABEL - ZERO_LABEL)).clamp(0, 1)
    gap = gap * true_share
    is_labelled = drawn | per_face(photos.gaze).x.isfinite()
    has_gaze = is_labelled & (gap > MIN_GAZE_GAP).any(1, keepdim=True)
    gaze = XY(gaze.x.where(has_gaze, torch.nan), gaze.y.where(has_gaze, torch.nan))
    return EyePose(drawn, gaze, iris_shift, upper, lower, closure, gap, shut)


def _is_shut(gap: Tensor, lid_raised: Tensor, borders: Borders) -> Tensor:
    max_shut, min_open = borders.lid_raised
    is_shut = (gap < MAX_SHUT_GAP) | (lid_raised < max_shut)
    is_open = (gap > borders.min_open_gap) & (lid_raised > min_open)
    return torch.where(is_shut, 1, torch.where(is_open, 0, torch.nan))


def _new_gaze(old: XY, facing: XY, drawn: Tensor, dice: Dice) -> XY:
    """A drawn eye looks anywhere around the camera or where the head faces. A photo's own iris slides only a little."""
    x = torch.where(drawn, facing.x * dice.uniform(0, 1) + dice.normal(0.27), old.x + dice.uniform(-0.3, 0.3))
    y = torch.where(drawn, facing.y * dice.uniform(0, 1) + dice.normal(0.2), old.y + dice.uniform(-0.18, 0.22))
    x = x.clamp(facing.x - MAX_TURN_X, facing.x + MAX_TURN_X)
    y = y.clamp(facing.y - MAX_TURN_Y, facing.y + MAX_TURN_Y)
    return XY(x.clamp(-0.9, 0.9), y.clamp(-0.9, 0.9))


def _open_lids(
    photos: EyePhotos, iris_drop: Tensor, narrowing: Tensor, borders: Borders, dice: Dice
) -> tuple[Tensor, Tensor]:
    """The upper and lower lids follow the iris and close in by the share `narrowing`, but stay open."""
    upper = per_eye(photos.upper) + UPPER_LID_FOLLOWS * iris_drop * dice.uniform(0.7, 1.3)
    lower = per_eye(photos.lower) + LOWER_LID_FOLLOWS * iris_drop
    lost, from_above = narrowing * (lower - upper), dice.uniform(0.3, 0.8)
    upper = upper + lost * from_above
    lower = lower - lost * (1 - from_above)
    min_opening = per_eye(photos.lower - photos.upper).clamp(max=1.25 * borders.min_open_gap)
    return upper.minimum(lower - min_opening), lower


def _closure(shares: Shares, dice: Dice) -> Tensor:
    kind = dice.uniform(0, 1)
    drooping = dice.uniform(0.25, 0.95) * (kind < shares.shut + shares.drooping)
    closure = torch.where(kind < shares.shut, 1, drooping)
    one_eye = SIDES * dice.normal(1) > 0
    return closure.masked_fill(dice.chance(shares.winking) & one_eye, 0)
