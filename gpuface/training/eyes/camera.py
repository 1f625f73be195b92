"""Lights a batch of eye patches anew, and films them: exposure, blur, sharpening, few pixels, noise and JPEG.

Random numbers and soft shapes for drawing a batch of eye pairs at once.

Pictures are (B, 2, H, W) from 0 to 1. A number for each face is (B, 1, 1, 1), and one for each eye (B, 2, 1, 1).
Places are in the eye's own frame, in interocular distances from the middle of its corners.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from scipy.interpolate import griddata
from scipy.ndimage import gaussian_filter, grey_closing
from torch import Tensor

from gpuface.face.networks.eyes import HEIGHT, PATCH_INSET, PATCH_INTEROCULAR, PATCH_RISE, WIDTH
from gpuface.training.rendering.head import SKIN, load_head

PIXEL = 1 / PATCH_INTEROCULAR
SIDES = torch.tensor([1.0, -1.0]).view(1, 2, 1, 1)  # turns a shift to the picture's right into each eye's frame


class XY(NamedTuple):
    """Places, shifts or directions."""

    x: Tensor
    y: Tensor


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


MAP_PX, MAP_REACH = 96, 1.5  # the height map's side, and half of it in interocular distances
SHADOW_STEPS = 12


SHADING_PX = 5.0  # a photo's own shading is what is left of it after a blur this wide


@cache
def _height_map() -> Tensor:
    """Maps (96, 96) how far an average face stands out beyond its eyes' corners, in interocular distances."""
    head = load_head()
    corners = head.landmarks[36:48:3]
    interocular = np.linalg.norm(corners[:2].mean(0) - corners[2:].mean(0))
    points = ((head.vertices + head.blink)[head.part == SKIN] - corners.mean(0)) / interocular
    front = points[points[:, 2] < 0.7]
    steps = ((np.arange(MAP_PX) + 0.5) / MAP_PX * 2 - 1) * MAP_REACH
    heights = griddata(front[:, :2], -front[:, 2], tuple(np.meshgrid(steps, steps)), fill_value=-0.7)
    filled = grey_closing(heights, 5)  # the slit between the lids would be drawn onto open eyes
    return torch.from_numpy(gaussian_filter(filled, 1.2)).float()


def heights(right: Tensor | float = 0, down: Tensor | float = 0) -> Tensor:
    """Returns the face's height under each pixel (N, 2, 32, 40), for patches moved by offsets (N, 1, 1, 1)."""
    x, y = torch.broadcast_tensors(SIDES * (PATCH_PLACES.x - 0.5) + right, PATCH_PLACES.y + down)
    grid = torch.stack([x, y], -1).flatten(0, 2)[None] / MAP_REACH
    return F.grid_sample(_height_map()[None, None], grid, padding_mode="border", align_corners=False).view(x.shape)


def lightings(count: int) -> Tensor:
    """Returns the share of a lamp's light that each pixel gets (count, 2, 32, 40), for lamps on all sides."""
    dice = Dice(count)
    # A cabin's light comes mostly from a side window or from above.
    sideways = np.pi * dice.chance(0.5) + dice.normal(0.45)
    around = torch.where(dice.chance(0.55), sideways, -np.pi / 2 + dice.normal(1))
    right, down = around.cos(), around.sin()
    off_axis = dice.uniform(0.5, 1.45)  # radians from the camera
    depth = dice.uniform(0.8, 1.7)  # some eyes lie deeper than others
    surface = heights()
    slope_x = depth * (heights(right=PIXEL) - heights(right=-PIXEL)) / (2 * PIXEL)
    slope_y = depth * (heights(down=PIXEL) - heights(down=-PIXEL)) / (2 * PIXEL)
    toward_lamp = off_axis.cos() - off_axis.sin() * (slope_x * right + slope_y * down)
    diffuse = (toward_lamp / (1 + slope_x.square() + slope_y.square()).sqrt()).clamp_min(0)
    lit, penumbra = torch.ones_like(diffuse), dice.uniform(0.1, 0.6)
    for distance in torch.linspace(0.05, 0.75, SHADOW_STEPS):
        rise = depth * (heights(distance * right, distance * down) - surface) / distance
        lit = lit.minimum(((1 / off_axis.tan() - rise) / penumbra + 0.5).clamp(0, 1))
    light = diffuse * lit
    return light / light.amax((1, 2, 3), keepdim=True).clamp_min(0.05)


def relit(picture: Tensor, lighting: Tensor, side_lit: Tensor, infrared: Tensor) -> Tensor:
    """The faces that are `side_lit` get their `lighting`. A lamp beside the lens, as infrared has, casts no shadow."""
    dice = Dice(len(picture))
    old_light = blurred(picture, SHADING_PX) + 0.03
    old_light /= old_light.mean((1, 2, 3), keepdim=True)
    evened = infrared * dice.uniform(0.5, 0.95)
    picture = picture * old_light.log_().mul_(-evened).exp_()

    ambient = torch.where(side_lit, dice.log_uniform(0.03, 0.5), 1)
    light = (ambient + (1 - ambient) * lighting).sqrt_()  # gray levels go as about the root of the light
    return picture * light * dice.normal(0.1, eyes=2).exp()


class Camera(NamedTuple):
    interoculars_px: tuple[int, int]  # from, to
    blur: float  # the most, in patch pixels
    sharpened: float  # share of the faces
    exposure: tuple[float, float] = (0.2, 0.7)  # a patch's mean, as a share of white
    harsh: bool = False  # wrongly exposed, noisy and heavily compressed


def photograph(picture: Tensor, camera: Camera) -> Tensor:
    """Films pictures (B, 2, 32, 40) from 0 to 1 as uint8. The batch shares one resolution and JPEG quality."""
    dice = Dice(len(picture))
    small = _resampled(picture, camera, dice)
    gamma = dice.log_uniform(0.6, 1.8) if camera.harsh else dice.log_uniform(0.7, 1.35)
    small = small.clamp_(min=1e-3).log_().mul_(gamma).exp_()
    exposure = dice.log_uniform(*camera.exposure)
    small *= 255 * exposure / small.mean((1, 2, 3), keepdim=True).clamp_min(0.05)
    noise = dice.uniform(0, 5 if camera.harsh else 2) * (0.4 + exposure)
    black_level = dice.uniform(-5, 25)
    small += torch.randn_like(small) * noise + black_level
    quality = torch.randint(15, 70, ()) if camera.harsh else torch.randint(45, 100, ())
    compressed = _through_jpeg(small.clamp_(0, 255).byte(), int(quality))
    return F.interpolate(compressed.float(), (HEIGHT, WIDTH), mode="bilinear").round_().byte()


def _resampled(picture: Tensor, camera: Camera, dice: Dice) -> Tensor:
    fewest, most = camera.interoculars_px
    zoom = int(torch.randint(fewest, most + 1, ())) / PATCH_INTEROCULAR
    blur = camera.blur * dice.uniform(0, 1) ** 1.5 + 0.25 / zoom
    sharpening = dice.chance(camera.sharpened) * dice.uniform(0.2, 1.5)
    rows = _resampling(HEIGHT, round(zoom * HEIGHT), blur * dice.log_uniform(0.8, 1.25), sharpening)
    columns = _resampling(WIDTH, round(zoom * WIDTH), blur * dice.log_uniform(0.8, 1.5), sharpening)
    return rows @ picture @ columns.mT


def blurred(picture: Tensor, deviation_px: float) -> Tensor:
    rows, columns = (_resampling(side, side, torch.tensor(deviation_px), torch.zeros(())) for side in (HEIGHT, WIDTH))
    return rows @ picture @ columns.T


def _resampling(before: int, after: int, blur: Tensor, sharpening: Tensor) -> Tensor:
    """Returns each new pixel's weights (B, 1, after, before): a Gaussian, less a share of a wider one."""
    centres = (torch.arange(after) + 0.5) * before / after - 0.5
    squares = (centres[:, None] - torch.arange(before)).square()
    narrow, wide = ((-0.5 * squares / width.square()).clamp_(min=-30).softmax(-1) for width in (blur, blur + 0.7))
    return narrow + sharpening * (narrow - wide)


def _through_jpeg(patches: Tensor, quality: int) -> Tensor:
    # One row of patches, moved down by a random step, so that JPEG's blocks fall anywhere on an eye.
    top = int(torch.randint(8, ()))
    sheet = np.pad(patches.flatten(0, 1).transpose(0, 1).flatten(1).numpy(), ((top, 0), (0, 0)), "edge")
    _, data = cv2.imencode(".jpg", sheet, [cv2.IMWRITE_JPEG_QUALITY, quality])
    decoded = torch.from_numpy(np.asarray(cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)))[top:]
    return decoded.unflatten(1, (-1, patches.shape[3])).transpose(0, 1).reshape(patches.shape)
