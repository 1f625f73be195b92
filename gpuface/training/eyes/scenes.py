"""Makes training patches for the eye reader: photographed eyes, posed anew, lit, covered and filmed."""

from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from scipy.interpolate import griddata
from scipy.ndimage import gaussian_filter, grey_closing
from torch import Tensor

from gpuface.face.networks.eyes import HEIGHT, PATCH_INTEROCULAR, WIDTH
from gpuface.training.corpus import Lids
from gpuface.training.eyes import drawing
from gpuface.training.eyes.drawing import PATCH_PLACES, PIXEL, SIDES, XY, Dice, Overlays, per_face, spot
from gpuface.training.eyes.lids import LENIENT, TRUE_LABEL, Borders, Shares, choose_pose, redraw
from gpuface.training.eyes.photos import EyePhotos, Eyewear, sharpness
from gpuface.training.head import SKIN, load_head

GROUP = 64  # faces that are drawn at once and share a camera
LIGHTINGS, OVERLAYS = 512, 2048
USUAL_SUNGLASSES = 0.09
MAX_BOOST = 5  # of the photos with lowered lids, or a small corpus's few would be learned by heart
MAX_COVER_SEEN, MIN_COVER_HIDDEN = 0.25, 0.6
HEAD_POSE_ERROR = 0.05  # radians
MAP_PX, MAP_REACH = 96, 1.5  # the height map's side, and half of it in interocular distances
SHADOW_STEPS = 12
SHADING_PX = 5.0  # a photo's own shading is what is left of it after a blur this wide


class Camera(NamedTuple):
    interoculars_px: tuple[int, int]  # from, to
    blur: float  # the most, in patch pixels
    sharpened: float  # share of the faces
    exposure: tuple[float, float] = (0.2, 0.7)  # a patch's mean, as a share of white
    harsh: bool = False  # wrongly exposed, noisy and heavily compressed


class EyeRecipe(NamedTuple):
    """A kind of footage. The numbers are shares of the faces."""

    camera: Camera
    lids: Shares
    borders: Borders = LENIENT
    sharp_photos: bool = False
    infrared: float = 0.1
    nod: float = 0.15
    blinking: float = 0  # of the shut eyes: caught in motion
    glasses: float = 0.22
    glare: float = 0.5  # of the glasses
    sunglasses: float = USUAL_SUNGLASSES
    obstacle: float = 0.11
    overlay: float = 0.07
    side_light: float = 0.15
    lowered: float = 0.15  # drawn from the photos whose lids are lowered


class EyeScenes(NamedTuple):
    """Each even row and the one after it are made from the same photo."""

    patches: Tensor  # (B, 2, 32, 40) uint8
    facing: Tensor  # (B, 2) the head's direction, as wrong as a fitted one is
    gaze: Tensor  # (B, 2) a direction, as it looks through any lens; here and below, NaN where unknown
    gap: Tensor  # (B, 2)
    may_be: Tensor  # (B, 2, 3) bool: which of the `Lids` each eye may be
    hidden: Tensor  # (B, 2) 1 or 0
    glasses: Tensor  # (B,) 1 or 0


class EyeSceneMaker:
    def __init__(self, photos: EyePhotos, eyewear: Eyewear, textures: Tensor) -> None:
        """`textures` are uint8 squares (K, S, S) of face-free photos, a little larger than a patch."""
        self.photos, self.eyewear = photos, eyewear
        self.how_often, self.sharpness = _how_often(photos), sharpness(photos)
        self._cumulative = cache(self._cumulative_chances)
        self.overlays = Overlays.drawn(OVERLAYS, np.random.default_rng(torch.initial_seed()))
        self.lightings = lightings(LIGHTINGS)
        self.heights = 0.65 * heights().clamp(-0.1, 0.3)  # an iris lies less far forward than a shut lid
        # A reflection looks much the same in both lenses.
        self.textures = torch.stack([textures[:, :HEIGHT, :WIDTH], textures[:, :HEIGHT, -WIDTH:].flip(2)], 1)

    def draw(self, recipe: EyeRecipe) -> EyeScenes:
        dice = Dice(GROUP)
        cumulative = self._cumulative(recipe)
        chosen = torch.searchsorted(cumulative, torch.rand(GROUP // 2)).clamp(max=len(cumulative) - 1)
        chosen = chosen.repeat_interleave(2)
        photos = self.photos.take(chosen)
        pose = choose_pose(photos, recipe.lids, recipe.borders)

        own_glasses = self.eyewear.glasses[chosen]
        gets_glasses = (torch.rand(GROUP) < recipe.glasses) & (own_glasses != 1)
        places = _misplaced(dice, in_glasses=gets_glasses | (own_glasses == 1))
        size, in_photo = _reshaped(places, per_face(photos.facing), dice)
        nod = dice.chance(recipe.nod) * dice.uniform(-0.45, 0.35)
        squeeze = torch.where(dice.chance(0.2), dice.uniform(0.7, 1), dice.log_uniform(0.94, 1.06))
        # Tipping the head moves each place by its height, and the gaze with it.
        in_photo = XY(in_photo.x, (in_photo.y - nod * self.heights) / squeeze)
        tipped = torch.cat([torch.zeros_like(nod), nod], 1).flatten(1)
        facing = photos.facing + tipped
        gaze = torch.cat(pose.gaze, 1).flatten(1) + tipped

        infrared = dice.chance(recipe.infrared)
        picture = redraw(photos, pose, in_photo, infrared, blinking=dice.chance(recipe.blinking))
        picture = relit(picture, dice.pick(self.lightings), dice.chance(recipe.side_light), infrared)
        gets_sunglasses = torch.rand(GROUP) < recipe.sunglasses
        cover = torch.zeros(GROUP, 2)  # how much of each eye is hidden
        for draw, has_it in (
            (partial(drawing.glasses, glare=recipe.glare), gets_glasses),
            (drawing.sunglasses, gets_sunglasses),
            (drawing.obstacle, torch.rand(GROUP) < recipe.obstacle),
        ):
            rows = has_it.nonzero()[:, 0]
            texture = Dice(len(rows)).pick(self.textures) / 255
            picture[rows], own_cover = draw(picture[rows], places.take(rows), per_face(facing[rows]), texture)
            cover[rows] = cover[rows].maximum(own_cover.flatten(1))
        patches = photograph(picture, recipe.camera)
        rows = (torch.rand(GROUP) < recipe.overlay).nonzero()[:, 0]
        patches[rows], overlaid = self.overlays.burn(patches[rows], places.take(rows))
        cover[rows] = cover[rows].maximum(overlaid.flatten(1))

        is_clear = cover < MAX_COVER_SEEN
        hidden = torch.where(is_clear, self.eyewear.sunglasses[chosen, None], torch.nan)
        hidden = hidden.masked_fill(cover > MIN_COVER_HIDDEN, 1)
        is_seen = hidden == 0
        return EyeScenes(
            patches=patches,
            facing=facing + HEAD_POSE_ERROR * torch.randn(GROUP, 2),
            gaze=gaze.where(is_seen.any(1, keepdim=True), torch.nan),
            gap=(pose.gap * squeeze * size).flatten(1).where(is_seen, torch.nan),
            may_be=pose.may_be.view(GROUP, 2, -1) | (hidden == 1)[..., None],
            hidden=hidden,
            glasses=own_glasses.masked_fill(gets_glasses | gets_sunglasses, 1).where(is_clear.any(1), torch.nan),
        )

    def _cumulative_chances(self, recipe: EyeRecipe) -> Tensor:
        weights = self.how_often * (0.02 + self.sharpness**3 if recipe.sharp_photos else 0.4 + self.sharpness)
        # Photographed sunglasses are as rare as drawn ones: at night, blank lenses more likely have shut lids behind.
        weights = weights * torch.where(self.eyewear.sunglasses == 1, min(recipe.sunglasses / USUAL_SUNGLASSES, 1), 1)
        is_lowered = (self.photos.gap < TRUE_LABEL).any(1) | ~self.photos.may_be[..., Lids.OPEN].all(1)
        boost = recipe.lowered / (1 - recipe.lowered) * weights[~is_lowered].sum() / weights[is_lowered].sum()
        weights = (weights * boost.clamp(1 / MAX_BOOST, MAX_BOOST).where(is_lowered, 1)).double()
        return weights.cumsum(0) / weights.sum()


def _how_often(photos: EyePhotos) -> Tensor:
    """Shut eyes, and eyes or heads that are turned far, are rare in photos, and what matters in a car."""
    is_known = (photos.may_be.sum(2) == 1).all(1)
    is_shut = is_known & photos.may_be[:, 0, Lids.SHUT]
    eyes_turned = (photos.gaze - photos.facing).norm(dim=1).nan_to_num().clamp(max=0.6)
    head_turned = photos.facing[:, 0].square() + photos.facing[:, 1].clamp_min(0).square() * 2
    pictures_of_the_face = torch.bincount(photos.row)[photos.row]
    return (1 + 6 * eyes_turned + 10 * head_turned) * (1 + is_known + 3 * is_shut) / pictures_of_the_face**0.75


def _misplaced(dice: Dice, in_glasses: Tensor) -> XY:
    """Returns where each pixel of a patch falls when the landmarks are as wrong as fitted ones are."""
    error = dice.log_uniform(0.3, 1.5) * (1 + 0.4 * in_glasses.view(-1, 1, 1, 1))  # rims mislead the fit
    scale = (error * dice.normal(0.05)).exp()
    tilt = error * dice.normal(0.05, eyes=2)
    shift_x = error * (SIDES * dice.normal(0.024) + dice.normal(0.018, eyes=2))
    shift_y = error * (dice.normal(0.025) + dice.normal(0.012, eyes=2))
    x, y = PATCH_PLACES
    return XY(scale * x + shift_x - tilt * y, scale * y + shift_y + tilt * x)


def _reshaped(places: XY, facing: XY, dice: Dice) -> tuple[Tensor, XY]:
    """Resizes and moves each eye within its face, as lenses do, so that only the eye itself tells the gaze."""
    size = dice.log_uniform(0.84, 1.12)
    forward = dice.uniform(-0.05, 0.15)
    shift_x = SIDES * (forward * facing.x + dice.normal(0.01))
    shift_y = forward * facing.y + dice.normal(0.008)
    around_eye = (1.8 * spot(places.x / 0.55, places.y / 0.45)).clamp_(max=1)
    x = places.x.lerp((places.x - shift_x) / size, around_eye)
    y = places.y.lerp((places.y - shift_y) / size, around_eye)
    return size, XY(x, y)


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
    rows, columns = (_resampling(side, side, torch.tensor(SHADING_PX), torch.zeros(())) for side in (HEIGHT, WIDTH))
    old_light = rows @ picture @ columns.T + 0.03
    old_light /= old_light.mean((1, 2, 3), keepdim=True)
    evened = infrared * dice.uniform(0.5, 0.95)
    picture = picture * old_light.log_().mul_(-evened).exp_()

    ambient = torch.where(side_lit, dice.log_uniform(0.03, 0.5), 1)
    light = (ambient + (1 - ambient) * lighting).sqrt_()  # gray levels go as about the root of the light
    return picture * light * dice.normal(0.1, eyes=2).exp()


def photograph(picture: Tensor, camera: Camera) -> Tensor:
    """Films pictures (B, 2, 32, 40) from 0 to 1 as uint8. The batch shares one resolution and JPEG quality."""
    dice = Dice(len(picture))
    fewest, most = camera.interoculars_px
    zoom = int(torch.randint(fewest, most + 1, ())) / PATCH_INTEROCULAR
    blur = camera.blur * dice.uniform(0, 1) ** 1.5 + 0.25 / zoom
    sharpening = dice.chance(camera.sharpened) * dice.uniform(0.2, 1.5)
    rows = _resampling(HEIGHT, round(zoom * HEIGHT), blur * dice.log_uniform(0.8, 1.25), sharpening)
    columns = _resampling(WIDTH, round(zoom * WIDTH), blur * dice.log_uniform(0.8, 1.5), sharpening)
    small = rows @ picture @ columns.mT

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
