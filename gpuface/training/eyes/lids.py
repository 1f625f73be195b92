"""Gives photographed eyes new lids and a new gaze, as few photos show shut eyes and most look at the camera.

The skin stretches with the lids. Between them shows the photo's own eyeball, or one drawn at an exact angle.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuface.training.corpus import Lids
from gpuface.training.eyes.drawing import PATCH_PLACES, PIXEL, SIDES, XY, Dice, inside, mean_of, per_eye, per_face, spot
from gpuface.training.eyes.photos import ARCH_AT_LANDMARKS, EyePhotos

EYEBALL_RADIUS = 0.15  # interocular distances that an iris moves, against the eye's corners, for each radian of gaze
UPPER_LID_FOLLOWS, LOWER_LID_FOLLOWS = 0.8, 0.25  # shares of the iris's vertical travel
MAX_TURN_X, MAX_TURN_Y = 0.7, 0.55  # of the eyes within the head
# Labelling models leave a gap between shut lids: the first label stands for none, and from the second on they are true.
ZERO_LABEL, TRUE_LABEL = 0.025, 0.058
MAX_SHUT_GAP = 0.012  # of lids that were moved, whose gap is known
MIN_GAZE_GAP = 0.028
MIN_LABEL_TO_SHUT = 0.042  # shutting a smaller gap may change nothing that shows
# Shares of the lowered lids that are shut. More would blur the line between shut and cast down, but under a bowed head
# all real ones are cast down, and a sleeper's head bows too.
LOWERED_TO_SHUT, BOWED_TO_SHUT = 0.12, 0.3
MAYBE_DOWN, PLAINLY_DOWN = 0.15, 0.33  # radians below the camera
# In interocular distances: how far the eyeball's pivot lies behind and above the middle of the eye's corners.
PIVOT_DEPTH, PIVOT_RISE = 0.11, 0.033
IRIS_RADIUS = 0.092
CORNEA_RADIUS = 0.55 * EYEBALL_RADIUS  # from the pivot to the centre of the cornea's curve, where a lamp is mirrored
CHEEK = spot(PATCH_PLACES.x / 0.25, (PATCH_PLACES.y - 0.16) / 0.1)


class Borders(NamedTuple):
    """Where shut ends and open begins. Between the two, an eye is no lesson in either."""

    min_open_label: float  # for an eye as it was photographed
    lid_raised: tuple[float, float]  # for a lid that was lowered: the share of the eye's own gap that is left
    min_open_gap: float  # for any lid that was moved
    shows_squints: bool = True  # false where a narrow open eye looks like a drooping one


# Sharp pictures tell a squint from sleep. In soft ones, a lid that is nearly down looks shut, as in a microsleep.
STRICT = Borders(0.033, lid_raised=(0.15, 0.35), min_open_gap=0.018)
LENIENT = Borders(0.04, lid_raised=(0.4, 0.6), min_open_gap=0.028)
DROWSY = Borders(0.055, lid_raised=(0.5, 0.7), min_open_gap=0.035, shows_squints=False)


class Shares(NamedTuple):
    """What is done to the faces whose eyes are open in the photo, as shares of them."""

    drawn: float = 0.15  # get a drawn eyeball at an exact angle
    shifted: float = 0.3  # of the others: their own iris slides
    narrowed: float = 0.3  # of the drawn and shifted
    cast_down: float = 0.06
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
    may_be: Tensor  # with a last axis of 3, as in EyePhotos
    is_lowered: Tensor  # for each face: by a look down, or already in the photo


def choose_pose(photos: EyePhotos, shares: Shares, borders: Borders) -> EyePose:
    dice = Dice(len(photos.row))
    label = per_eye(photos.gap)
    photo_is = photos.may_be[:, :, None, None].clone()  # (B, 2, 1, 1, 3)
    # An eye that is too narrow for this camera counts as lowered, or as no lesson if it is known to be open.
    is_slit, is_known_open = label < borders.min_open_label, ~photo_is[..., Lids.DOWN :].any(-1)
    photo_is[..., Lids.OPEN] &= ~is_slit | is_known_open
    photo_is |= (is_slit & is_known_open & (not borders.shows_squints))[..., None]
    is_open = ((label > TRUE_LABEL) & photo_is[..., Lids.OPEN]).all(1, keepdim=True)  # only these get a new gaze
    looks_down = is_open & dice.chance(shares.cast_down)
    drawn = is_open & dice.chance(shares.drawn)
    moved = drawn | looks_down | (is_open & dice.chance(shares.shifted))

    facing, old_gaze = per_face(photos.facing), per_face(photos.gaze.nan_to_num())
    new_gaze = _new_gaze(old_gaze, facing, drawn, dice)
    far_down = (facing.y.clamp_min(0) + dice.uniform(0.3, 0.6)).clamp(max=0.9)
    gaze = XY(new_gaze.x.where(moved, old_gaze.x), far_down.where(looks_down, new_gaze.y.where(moved, old_gaze.y)))
    iris_shift = XY(EYEBALL_RADIUS * SIDES * (gaze.x - old_gaze.x), EYEBALL_RADIUS * (gaze.y - old_gaze.y))

    narrowing = torch.where(dice.chance(shares.narrowed), dice.uniform(0.15, 0.8), dice.uniform(-0.35, 0.1))
    narrowing = dice.uniform(0, 0.5).where(looks_down, narrowing * moved)
    upper, lower = _open_lids(photos, iris_shift.y, narrowing, borders, dice)
    open_gap = label + ARCH_AT_LANDMARKS * (lower - upper - per_eye(photos.lower - photos.upper))

    # Real lids that are nearly down make the most lifelike shut ones, and differ from them in nothing else.
    closure = _closure(shares, dice)
    is_lowered = looks_down | ~is_open | ~photo_is[..., Lids.OPEN].all(1, keepdim=True)
    can_shut = (label > MIN_LABEL_TO_SHUT).all(1, keepdim=True) & ~looks_down
    share_to_shut = torch.where(facing.y > PLAINLY_DOWN, BOWED_TO_SHUT, LOWERED_TO_SHUT)
    closure = (can_shut & (dice.uniform(0, 1) < share_to_shut)).float().where(is_lowered, closure)
    lower = lower + closure * dice.uniform(-0.02, 0.025)
    upper = upper.lerp(lower, closure).minimum(lower)
    gap = open_gap * (1 - closure) * _true_share(label, photo_is)

    may_be = _what_moved_lids_may_be(gap, 1 - closure, gaze.y, borders).where(
        (moved | (closure > 0))[..., None], photo_is
    )
    is_labelled = drawn | per_face(photos.gaze).x.isfinite()
    has_gaze = is_labelled & ((gap > MIN_GAZE_GAP) | (looks_down & (closure == 0))).any(1, keepdim=True)
    gaze = XY(gaze.x.where(has_gaze, torch.nan), gaze.y.where(has_gaze, torch.nan))
    return EyePose(drawn, gaze, iris_shift, upper, lower, closure, gap, may_be, is_lowered)


def _true_share(label: Tensor, may_be: Tensor) -> Tensor:
    """The share of a labelled gap that is really there."""
    share = ((label - ZERO_LABEL) / (TRUE_LABEL - ZERO_LABEL)).clamp(0, 1)
    is_shut = ~may_be[..., Lids.OPEN] & ~may_be[..., Lids.DOWN]
    return share.where(may_be[..., Lids.SHUT], share.clamp_min(0.6)).masked_fill(is_shut, 0)


def _what_moved_lids_may_be(gap: Tensor, lid_raised: Tensor, gaze_down: Tensor, borders: Borders) -> Tensor:
    """Says which of the `Lids` each redrawn eye may be (B, 2, 1, 1, 3)."""
    max_shut, min_open = borders.lid_raised
    is_lowered = lid_raised < 1
    is_shut = is_lowered & ((gap < MAX_SHUT_GAP) | (lid_raised < max_shut))
    may_be_shut = is_lowered & ((gap < borders.min_open_gap) | (lid_raised < min_open))
    is_down = (gaze_down > PLAINLY_DOWN) & (gap < TRUE_LABEL)
    may_be_down = ~is_shut & (gaze_down > MAYBE_DOWN)
    return torch.stack([~is_shut & ~is_down, may_be_down, is_shut | may_be_shut], -1)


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


class EyeballView(NamedTuple):
    x: Tensor  # each pixel's place
    y: Tensor
    gaze_x: Tensor  # for each face
    gaze_y: Tensor
    facing: Tensor  # (B, 2)
    infrared: Tensor  # for each face
    skin_tone: Tensor  # for each eye
    below_upper_lid: Tensor  # for each pixel
    arch: Tensor  # for each pixel: 1 in the middle of the eye and 0 at its corners


def draw_eyeballs(view: EyeballView) -> Tensor:
    dice = Dice(len(view.x))
    facing = per_face(view.facing)
    gaze = XY(SIDES * view.gaze_x.nan_to_num(), view.gaze_y.nan_to_num())
    from_pivot = XY(
        view.x + (PIVOT_DEPTH * SIDES * facing.x + dice.normal(0.008)),
        view.y + (PIVOT_DEPTH * facing.y + PIVOT_RISE + dice.normal(0.005)),
    )
    # A turned iris is an ellipse.
    across = (from_pivot.x - EYEBALL_RADIUS * gaze.x) / (1 - gaze.x.square()).sqrt()
    down = (from_pivot.y - EYEBALL_RADIUS * gaze.y) / (1 - gaze.y.square()).sqrt()
    from_pupil = (across * across + down * down).sqrt_()

    sclera, iris, pupil = _shades(view, dice)
    radius = IRIS_RADIUS * dice.uniform(0.88, 1.1)
    softness = PIXEL * dice.uniform(1, 2)
    dark_rim = dice.uniform(0, 0.35) * (from_pupil / radius).clamp_(max=1).square_()
    eyeball = sclera * (1 - dice.uniform(0.1, 0.6) * (1 - view.arch))
    eyeball.lerp_(iris * (1 - dark_rim), inside(radius - from_pupil, softness))
    eyeball.lerp_(pupil, inside(dice.uniform(0.022, 0.055) - from_pupil, softness))
    lid_shadow = (1 - view.below_upper_lid / dice.uniform(0.03, 0.1)).clamp_(0, 1)
    eyeball *= 1 - lid_shadow * (dice.uniform(0.1, 0.8) * (1 - 0.5 * view.infrared))
    return eyeball + _glint(from_pivot, gaze, view.infrared, dice)


def _shades(view: EyeballView, dice: Dice) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the grays of sclera, iris and pupil. In infrared the sclera is as gray as skin, and any iris is pale."""
    in_daylight = view.skin_tone.sqrt() * dice.uniform(0.45, 1.05)
    sclera = torch.where(view.infrared, view.skin_tone * dice.uniform(0.6, 1.1), in_daylight)
    iris = sclera * torch.where(view.infrared, dice.uniform(0.4, 0.95), dice.log_uniform(0.1, 0.6))
    is_bright = view.infrared & dice.chance(0.08)  # the retina mirrors a lamp that is close to the lens
    pupil = torch.where(is_bright, sclera * dice.uniform(0.8, 1.6), iris * dice.uniform(0.15, 0.6))
    return sclera, iris, pupil


def _glint(from_pivot: XY, gaze: XY, infrared: Tensor, dice: Dice) -> Tensor:
    scatter = torch.where(infrared, 0.008, 0.03)  # an infrared lamp sits beside the lens
    x = from_pivot.x - (CORNEA_RADIUS * gaze.x + SIDES * scatter * dice.normal(1))
    y = from_pivot.y - (CORNEA_RADIUS * gaze.y + scatter * dice.normal(1))
    size = dice.uniform(0.018, 0.036)
    shine = torch.where(infrared, dice.uniform(0.1, 1.2), dice.uniform(-0.6, 0.8)).clamp_min(0)
    return spot(x / size, y / size) * shine


class _Lids(NamedTuple):
    """Where each pixel lies on the eye."""

    across: Tensor  # -1 at the outer corner and 1 at the inner one
    arch: Tensor  # 1 in the middle and 0 at the corners: lids are parabolas
    corner_line: Tensor  # the y of the line through the corners
    down: Tensor  # from that line
    below_upper: Tensor  # from the new lids' edges
    above_lower: Tensor


def redraw(photos: EyePhotos, pose: EyePose, places: XY, infrared: Tensor, blinking: Tensor) -> Tensor:
    """Draws the new pose. `infrared` faces get pale irises and lashes, and `blinking` ones blurred lids."""
    dice = Dice(len(photos.row))
    across = places.x / per_eye(photos.half_width)
    arch = (1 - across * across).clamp_(min=0)
    corner_line = per_eye(photos.slope) * places.x
    down = places.y - corner_line
    lids = _Lids(across, arch, corner_line, down, down - arch * pose.upper, arch * pose.lower - down)

    skin = _stretched_skin(photos, pose, places, lids, dice)
    cheek_tone = mean_of(skin, CHEEK)
    # A lid that has come down is smooth, and infrared pales lashes and make-up.
    smoothed_shut = pose.closure * (infrared | dice.chance(0.55) & ~pose.is_lowered)
    smoothed_open = pose.drawn & (infrared | dice.chance(0.15)) | pose.is_lowered & infrared
    smoothing = smoothed_shut.maximum(smoothed_open) * dice.uniform(0.4, 1)
    around_eye = (2 * spot(across / 1.45, (down + 0.02) / dice.uniform(0.13, 0.22))).clamp_(max=1)
    lid_tone = mean_of(skin, around_eye).lerp(cheek_tone, dice.uniform(0.4, 1))
    skin.lerp_(lid_tone * dice.uniform(0.75, 1.1), around_eye * smoothing)

    eyeball = _shifted_eyeball(photos, pose, places, lids)
    drawn = pose.drawn.flatten()
    view = EyeballView(*places, *pose.gaze, photos.facing, infrared, cheek_tone, lids.below_upper, arch)
    eyeball[drawn] = draw_eyeballs(EyeballView(*(field[drawn] for field in view)))
    between_lids = (inside(lids.below_upper) + inside(lids.above_lower) - 1).clamp_(min=0)
    # A fast lid was still on its way down during the exposure, so the eye's lower part shows through it.
    swept = inside(lids.below_upper + arch * dice.uniform(0.03, 0.08), softness=0.04) * inside(lids.above_lower)
    ghost = swept * (blinking * pose.closure * dice.uniform(0.2, 0.7))
    return skin.lerp_(eyeball, between_lids.maximum(ghost)).mul_(1 - _lashes(pose, lids, smoothing, infrared, dice))


def _stretched_skin(photos: EyePhotos, pose: EyePose, places: XY, lids: _Lids, dice: Dice) -> Tensor:
    """Lashes travel with the lid's edge, and the skin behind them stretches. Between the lids, their edges repeat."""
    upper_move = pose.upper - per_eye(photos.upper)
    lower_move = pose.lower - per_eye(photos.lower)
    lashes = dice.uniform(0.01, 0.04)
    fold = dice.uniform(0.06, 0.13) + 1.1 * upper_move.abs()
    upper_pull = (1 + (lids.below_upper + lashes) / fold).clamp_(0, 1)
    lower_pull = (1 + lids.above_lower / 0.16).clamp_(0, 1)
    on_upper_lid = lids.down.minimum(lids.arch * pose.upper) - upper_pull * lids.arch * upper_move
    lower_edge = lids.arch * pose.lower + 0.015 * pose.closure  # no trace of the iris may show under a shut lid
    on_lower_lid = lids.down.maximum(lower_edge) - lower_pull * lids.arch * lower_move
    source = on_upper_lid.where(lids.below_upper < lids.above_lower, on_lower_lid)
    return photos.sample(places.x, lids.corner_line + source)


def _shifted_eyeball(photos: EyePhotos, pose: EyePose, places: XY, lids: _Lids) -> Tensor:
    """Takes the photo's own eyeball from between its old lids. The corners stay put."""
    x = places.x - (1.4 * lids.arch).clamp_(max=1) * pose.iris_shift.x
    down = lids.down - lids.arch * pose.iris_shift.y
    down.clamp_(lids.arch * per_eye(photos.upper), lids.arch * per_eye(photos.lower))
    return photos.sample(x, lids.corner_line + down)


def _lashes(pose: EyePose, lids: _Lids, smoothing: Tensor, infrared: Tensor, dice: Dice) -> Tensor:
    """Returns how much the lashes darken each pixel. A shut eye's hang below the lid's edge, and look thicker."""
    thickened = torch.where(infrared, 0.65, 1 + dice.uniform(0, 0.8) * pose.closure)
    width = dice.log_uniform(0.018, 0.055) * thickened
    upper_line = spot(lids.across / 1.35, lids.below_upper / width + (0.4 - 0.7 * pose.closure)).sqrt_()
    lower_line = spot(lids.across / 1.3, (lids.above_lower + 0.005) / 0.022) * (
        smoothing * infrared * dice.uniform(0, 0.8)
    )
    # A photo keeps its own lashes unless it was painted over.
    repainted = (0.4 * pose.drawn + smoothing + pose.closure * dice.uniform(0, 0.7)).clamp(max=1)
    paled = torch.where(infrared & dice.chance(0.4), dice.uniform(0.35, 0.8), 1)
    return upper_line.maximum(lower_line) * (repainted * dice.uniform(0.35, 0.85) * paled)
