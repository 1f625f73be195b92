"""Things in front of the eyes. Each function returns the picture and how much of each eye it hid, from 0 to 1."""

import math

import torch
from torch import Tensor

from gpuface.training.eyes.drawing import SIDES, XY, Dice, inside, mean_of, spot

GLARE_OPACITY = 0.45  # a reflection about this opaque hides what lies behind it


def glasses(picture: Tensor, places: XY, facing: XY, texture: Tensor, glare: float) -> tuple[Tensor, Tensor]:
    """A frame, its shadow, and reflections of anything from a faint veil to, in the share `glare` of them, a window."""
    dice = Dice(len(picture))
    depth = _depth_in_lens(places, facing, enlarged=0)
    rim_width = dice.log_uniform(0.006, 0.035)
    from_lamp = XY(places.x + SIDES * dice.normal(0.08), places.y - dice.uniform(-0.05, 0.2))
    shadow = inside(rim_width - _depth_in_lens(from_lamp, facing, enlarged=0).abs_(), softness=0.04)
    picture = picture * (1 - shadow * dice.chance(0.4) * dice.uniform(0.2, 0.7))

    lens = inside(depth)
    veil = texture * dice.log_uniform(0.03, 0.7) * picture.mean((1, 2, 3), keepdim=True)
    reflection = (lens * (veil + _reflection(places, texture, dice) * dice.chance(glare))).clamp_(max=1)
    picture *= 1 - lens * dice.uniform(0, 0.3)
    picture.lerp_(torch.ones(()), reflection)

    rim_shade = torch.where(dice.chance(0.7), dice.uniform(0, 0.5), dice.uniform(0.5, 1.8))
    rim = rim_shade * picture.mean((2, 3), keepdim=True) * (0.5 + texture)
    picture.lerp_(rim, _frame(places, facing, depth, rim_width, dice))
    hiding = (reflection / GLARE_OPACITY - 0.3).clamp_(0, 1)
    return picture, _share_of_eye(hiding, places)


def sunglasses(picture: Tensor, places: XY, facing: XY, texture: Tensor) -> tuple[Tensor, Tensor]:
    dice = Dice(len(picture))
    depth = _depth_in_lens(places, facing, enlarged=0.08)
    lens = inside(depth)
    mirrored = torch.where(dice.chance(0.25), dice.uniform(0.2, 0.8), dice.uniform(0, 0.2))
    picture = picture.lerp(texture * mirrored + dice.uniform(0, 0.15), lens * dice.uniform(0.75, 1))
    rim = inside(dice.log_uniform(0.005, 0.035) - depth.abs_())
    return picture.lerp_(dice.log_uniform(0.02, 0.8), rim), _share_of_eye(lens, places)


def obstacle(picture: Tensor, places: XY, _facing: XY, texture: Tensor) -> tuple[Tensor, Tensor]:
    """A hand, a phone, a hat's brim, a mask or the frame's edge: whatever lies beyond a bent line across the face."""
    dice = Dice(len(picture))
    x, y = SIDES * (places.x - 0.5), places.y  # from between the eyes
    is_level = dice.chance(0.5)
    up_or_down = math.pi / 2 * dice.normal(1).sign() + dice.normal(0.15)
    angle = torch.where(is_level, up_or_down, dice.uniform(0, 2 * math.pi))
    outward = x * angle.cos() + y * angle.sin()
    along = y * angle.cos() - x * angle.sin()
    start = torch.where(is_level, dice.uniform(-0.2, 0.3), dice.uniform(-0.6, 0.8))
    depth = outward - start + dice.normal(0.15) * along * along
    cover = inside(depth, softness=dice.log_uniform(0.02, 0.1))

    # The dark slit between two fingers is easily taken for a shut eye.
    across_fingers = torch.where(dice.chance(0.5), along, outward)
    slits = (across_fingers * dice.uniform(18, 30) + dice.uniform(0, 7)).cos_().clamp_(min=0).square_().square_()
    skin = picture.mean((1, 2, 3), keepdim=True) * dice.uniform(0.7, 1.6)
    hand = skin * (1 - slits * dice.uniform(0, 0.7)) * (0.85 + 0.3 * texture)
    thing = texture * dice.uniform(-0.3, 1.2).clamp_min(0)
    shadow = inside(depth + 0.05, softness=0.15) * dice.uniform(0, 0.6)
    picture = picture * (1 - shadow)
    return picture.lerp_(hand.where(dice.chance(0.45), thing), cover), _share_of_eye(cover, places)


def _frame(places: XY, facing: XY, depth: Tensor, rim_width: Tensor, dice: Dice) -> Tensor:
    """The opacity of the rims, which may be faint all round or below, and of the bridge between them."""
    upper, lower = (torch.where(dice.chance(faint), 0.25, 1) for faint in (0.15, 0.35))
    rims = inside(rim_width - depth.abs()) * upper * torch.where(places.y > facing.y / 4, lower, 1)
    from_middle = places.x - 0.5 - 0.22 * SIDES * facing.x
    below_bridge = places.y - 0.22 * facing.y - dice.uniform(-0.13, 0.02) - dice.uniform(0, 3) * from_middle.square()
    between_lenses = inside(-depth) * (places.x > 0.22 * SIDES * facing.x)
    bridge = inside(rim_width + dice.uniform(0.003, 0.02) - below_bridge.abs_()) * between_lenses
    return rims.maximum(bridge) * dice.uniform(0.5, 1)


def _depth_in_lens(places: XY, facing: XY, enlarged: float) -> Tensor:
    """A lens stands in front of its eye, and so shifts as the head turns."""
    dice = Dice(len(facing.x))
    forward = dice.uniform(0.15, 0.3)
    half_width = (dice.uniform(0.33, 0.46) + enlarged / 2) * (1 - facing.x.square()).clamp_min(0.05).sqrt()
    half_height = dice.uniform(0.16, 0.3) + enlarged
    centre = XY(forward * SIDES * facing.x - 0.04, forward * facing.y + dice.uniform(-0.02, 0.1))
    droop = dice.uniform(0, 0.15) * places.x
    across = ((places.x - centre.x) / half_width).square_()
    down = ((places.y - centre.y + droop) / half_height).square_()
    oval = (across + down).sqrt_()
    square = (across * across + down * down).sqrt_().sqrt_()
    return (1 - oval.lerp_(square, dice.uniform(0, 1.3))) * (half_width + half_height) / 2


def _reflection(places: XY, texture: Tensor, dice: Dice) -> Tensor:
    """The opacity of a window or a lamp, mirrored at about the same place in both lenses."""
    centre_x = SIDES * dice.normal(0.13) + dice.normal(0.05, eyes=2)
    centre_y = dice.normal(0.1) + dice.normal(0.02, eyes=2)
    width, height = dice.log_uniform(0.05, 0.7), dice.log_uniform(0.04, 0.5)
    outline = (dice.uniform(1, 5) * spot((places.x - centre_x) / width, (places.y - centre_y) / height)).clamp_(max=1)
    strength = dice.chance(0.75, eyes=2) * dice.log_uniform(0.15, 2)
    return outline * (texture + dice.uniform(0, 0.6)) * strength


def _share_of_eye(cover: Tensor, places: XY) -> Tensor:
    return mean_of(cover, spot(places.x / 0.22, (places.y + 0.015) / 0.11))
