"""What a car's camera does to a batch of eye patches: exposure, blur, sharpening, few pixels, noise and JPEG."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.face.networks.eye_reader import HEIGHT, PATCH_INTEROCULAR, WIDTH
from gpuface.training.eyes.drawing import Dice


class Camera(NamedTuple):
    interoculars_px: tuple[int, int]  # from, to
    blur: float  # the most, in patch pixels
    sharpened: float  # share of the faces
    exposure: tuple[float, float] = (0.2, 0.7)  # a patch's mean, as a share of white
    harsh: bool = False  # wrongly exposed, noisy and heavily compressed


def photograph(picture: Tensor, camera: Camera) -> Tensor:
    """(B, 2, 32, 40) from 0 to 1 -> uint8. The whole batch shares one resolution and one JPEG quality."""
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
    """(B, 1, after, before): each new pixel's weights, a Gaussian less a share of a wider one."""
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
