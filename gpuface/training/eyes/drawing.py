"""Draws on a batch of eye pairs at once: random numbers, soft shapes, and the things that lie in front of eyes.

Pictures are (B, 2, H, W) from 0 to 1. A number for each face is (B, 1, 1, 1), and one for each eye (B, 2, 1, 1).
Places are in the eye's own frame, in interocular distances from the middle of its corners. What draws a thing returns
the picture, and how much of each eye the thing hides, from 0 to 1.
"""

import math
import string
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from gpuface.face.networks.eyes import HEIGHT, PATCH_INSET, PATCH_INTEROCULAR, PATCH_RISE, WIDTH

PIXEL = 1 / PATCH_INTEROCULAR
SIDES = torch.tensor([1.0, -1.0]).view(1, 2, 1, 1)  # turns a shift to the picture's right into each eye's frame
GLARE_OPACITY = 0.45  # a reflection about this opaque hides what lies behind it
SLIPPED, TINTED = 0.3, 0.1  # shares of the glasses
EDGE_MARGIN_PX = 4  # nearer to the frame's edge than this, a lid cannot be told from it
MIN_TINT, MAX_SUNGLASSES = 0.32, 0.18  # shares of the light that a lens passes


class XY(NamedTuple):
    """Places, shifts or directions."""

    x: Tensor
    y: Tensor

    def take(self, rows: Tensor) -> "XY":
        return XY(self.x[rows], self.y[rows])


PATCH_PLACES = XY(
    x=PIXEL * (torch.arange(WIDTH) - (WIDTH - 1) / 2) + PATCH_INSET,
    y=PIXEL * (torch.arange(HEIGHT) - (HEIGHT - 1) / 2)[:, None] - PATCH_RISE,
)


@dataclass(frozen=True)
class Dice:
    """Draws a number for each face, or with `eyes=2` for each eye, from torch's generator."""

    faces: int

    def uniform(self, low: float, high: float, eyes: int = 1) -> Tensor:
        return torch.empty(self.faces, eyes, 1, 1).uniform_(low, high)

    def log_uniform(self, low: float, high: float, eyes: int = 1) -> Tensor:
        return self.uniform(math.log(low), math.log(high), eyes).exp()

    def normal(self, deviation: float, eyes: int = 1) -> Tensor:
        return torch.empty(self.faces, eyes, 1, 1).normal_(0, deviation)

    def chance(self, share: float, eyes: int = 1) -> Tensor:
        return torch.rand(self.faces, eyes, 1, 1) < share

    def pick(self, bank: Tensor) -> Tensor:
        """One of `bank` (N, ...) for each face."""
        return bank[torch.randint(len(bank), (self.faces,))]


def per_eye(values: Tensor) -> Tensor:
    """Reshapes values (B, 2) to (B, 2, 1, 1)."""
    return values[..., None, None]


def per_face(directions: Tensor) -> XY:
    """Splits directions (B, 2) into x and y (B, 1, 1, 1)."""
    return XY(*directions[..., None, None].split(1, 1))


def inside(depth: Tensor, softness: Tensor | float = PIXEL) -> Tensor:
    """Rises from 0 to 1 across an edge, given how deep each place lies within it."""
    return (depth / softness).add_(0.5).clamp_(0, 1)


def spot(across: Tensor, down: Tensor) -> Tensor:
    """A smooth bump that is 1 at the origin and 0 from a distance of 1."""
    return (1 - across * across - down * down).clamp_(min=0).square_()


def mean_of(picture: Tensor, weights: Tensor) -> Tensor:
    """Returns the weighted mean of each eye's picture (B, 2, 1, 1)."""
    return (picture * weights).sum((-2, -1), keepdim=True) / weights.sum((-2, -1), keepdim=True).clamp_min(1e-6)


def glasses(picture: Tensor, places: XY, facing: XY, texture: Tensor, glare: float) -> tuple[Tensor, Tensor]:
    """Draws a frame, its shadow, and reflections: a faint veil, and in the share `glare` of the faces a window."""
    dice = Dice(len(picture))
    # When glasses slip or the head tips, the upper rim crosses the eye.
    on_glasses = XY(places.x, places.y - dice.chance(SLIPPED) * dice.uniform(0.03, 0.2))
    depth = _depth_in_lens(on_glasses, facing, enlarged=0)
    rim_width = dice.log_uniform(0.006, 0.042)
    from_lamp = XY(places.x + SIDES * dice.normal(0.08), places.y - dice.uniform(-0.05, 0.2))
    shadow = inside(rim_width - _depth_in_lens(from_lamp, facing, enlarged=0).abs_(), softness=0.04)
    picture = picture * (1 - shadow * dice.chance(0.4) * dice.uniform(0.2, 0.7))

    lens = inside(depth)
    veil = (texture + dice.uniform(0, 0.3)) * dice.log_uniform(0.04, 1) * picture.mean((1, 2, 3), keepdim=True)
    reflection = (lens * (veil + _reflection(places, texture, dice) * dice.chance(glare))).clamp_(max=1)
    tint = torch.where(dice.chance(TINTED), dice.uniform(MIN_TINT, 0.6), 1)
    picture *= 1 - lens * dice.uniform(0, 0.3) * (tint == 1)
    picture.lerp_(torch.ones(()), reflection).mul_(1 - lens * (1 - tint))

    rim_shade = torch.where(dice.chance(0.7), dice.uniform(0, 0.5), dice.uniform(0.5, 1.8))
    rim = rim_shade * picture.mean((2, 3), keepdim=True) * (0.5 + texture)
    picture.lerp_(rim, _frame(on_glasses, facing, depth, rim_width, dice))
    hiding = (reflection / GLARE_OPACITY - 0.3).clamp_(0, 1)
    return picture, _share_of_eye(hiding, places)


def _frame(places: XY, facing: XY, depth: Tensor, rim_width: Tensor, dice: Dice) -> Tensor:
    """The opacity of the rims, which may be faint all round or below, and of the bridge between them."""
    upper, lower = (torch.where(dice.chance(faint), 0.25, 1) for faint in (0.15, 0.35))
    rims = inside(rim_width - depth.abs()) * upper * torch.where(places.y > facing.y / 4, lower, 1)
    from_middle = places.x - 0.5 - 0.22 * SIDES * facing.x
    below_bridge = places.y - 0.22 * facing.y - dice.uniform(-0.13, 0.02) - dice.uniform(0, 3) * from_middle.square()
    between_lenses = inside(-depth) * (places.x > 0.22 * SIDES * facing.x)
    bridge = inside(rim_width + dice.uniform(0.003, 0.02) - below_bridge.abs_()) * between_lenses
    return rims.maximum(bridge) * dice.uniform(0.5, 1.3).clamp(max=1)


def _depth_in_lens(places: XY, facing: XY, enlarged: Tensor | float) -> Tensor:
    """A lens stands in front of its eye, and so shifts as the head turns."""
    dice = Dice(len(facing.x))
    forward = dice.uniform(0.15, 0.3)
    half_width = (dice.uniform(0.3, 0.46) + enlarged / 2) * (1 - facing.x.square()).clamp_min(0.05).sqrt()
    half_height = dice.uniform(0.14, 0.3) + enlarged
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


def sunglasses(picture: Tensor, places: XY, facing: XY, texture: Tensor) -> tuple[Tensor, Tensor]:
    """Draws large lenses. Half are only tinted, so the reader must look for the eye and not for a dark shape."""
    dice = Dice(len(picture))
    depth = _depth_in_lens(places, facing, enlarged=0.08 * dice.uniform(0, 2).clamp(max=1))
    lens = inside(depth)
    mirrored = torch.where(dice.chance(0.25), dice.uniform(0.2, 0.8), dice.uniform(0, 0.2))
    dark = picture.lerp(texture * mirrored + dice.uniform(0, 0.15), lens * (1 - dice.uniform(0, MAX_SUNGLASSES)))
    is_tinted = dice.chance(0.5)
    picture = torch.where(is_tinted, picture * (1 - lens * (1 - dice.uniform(MIN_TINT, 0.55))), dark)
    rim = inside(dice.log_uniform(0.005, 0.035) - depth.abs_()) * dice.chance(0.8)
    return picture.lerp_(dice.log_uniform(0.02, 0.8), rim), _share_of_eye(lens, places) * ~is_tinted


def obstacle(picture: Tensor, places: XY, _facing: XY, texture: Tensor) -> tuple[Tensor, Tensor]:
    """Draws whatever lies beyond a bent line across the face: a hand, a phone, a brim, a mask or the frame's edge."""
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


class Overlays(NamedTuple):
    """What is put on a picture after the camera: burned-in text, and the black beyond the frame's edge."""

    shade: Tensor  # (K, 2, 32, 40) from 0 to 255
    opacity: Tensor
    hiding: Tensor  # above 1 where even part of it hides an eye

    @classmethod
    def drawn(cls, count: int, rng: np.random.Generator) -> "Overlays":
        layers = np.array([(_text if rng.random() < 0.5 else _frame_edge)(rng) for _ in range(count)], np.float32)
        right, left = torch.from_numpy(layers).chunk(2, 3)  # the two patches meet between the eyes
        return cls(*torch.stack([right, left.flip(3)], 2).unbind(1))

    def burn(self, patches: Tensor, places: XY) -> tuple[Tensor, Tensor]:
        chosen = torch.randint(len(self.shade), (len(patches),))
        burned = patches.float().lerp_(self.shade[chosen], self.opacity[chosen])
        return burned.round_().byte(), _share_of_eye(self.hiding[chosen], places)


def _text(rng: np.random.Generator) -> list[np.ndarray]:
    """A line of small, thin letters across the face, mostly white with a black border."""
    letters = np.zeros((64, 192), np.uint8)
    line = "".join(rng.choice(list(string.ascii_letters + 5 * string.digits + 4 * " :-/."), rng.integers(10, 40)))
    font = int(rng.choice([cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX]))
    cv2.putText(letters, line, (int(rng.integers(0, 70)), 36), font, rng.uniform(0.3, 0.5), 255, 1, cv2.LINE_AA)
    outline = cv2.dilate(letters, np.ones((3, 3))) if rng.random() < 0.8 else letters
    band = cv2.dilate(letters, np.ones((3, 7)))
    shade = letters / np.maximum(outline, 1) * rng.uniform(150, 255)
    if rng.random() < 0.15:
        shade = 255 - shade
    placement = cv2.getRotationMatrix2D((96, 32), rng.normal(0, 8), PATCH_INTEROCULAR / rng.uniform(24, 64))
    placement[:, 2] += np.array([WIDTH - 96, HEIGHT / 2 + rng.normal(2, 7) - 32])
    layers = (shade, outline / 255 * rng.uniform(0.8, 1), 1.5 * (band > 100))
    blur = rng.uniform(0.3, 0.9)
    return [cv2.GaussianBlur(cv2.warpAffine(layer, placement, (2 * WIDTH, HEIGHT)), (5, 5), blur) for layer in layers]


def _frame_edge(rng: np.random.Generator) -> list[np.ndarray]:
    angle = math.pi / 2 * rng.integers(4) + rng.normal(0, 0.2)
    y, x = np.mgrid[-HEIGHT // 2 : HEIGHT // 2, -WIDTH:WIDTH]
    outward = x * math.cos(angle) + y * math.sin(angle)
    beyond = outward - rng.uniform(-0.3, 1) * outward.max()
    return [np.zeros(beyond.shape), beyond.clip(0, 1), 2.5 * (beyond > -EDGE_MARGIN_PX)]
