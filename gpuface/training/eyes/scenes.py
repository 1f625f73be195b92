"""Training patches for the eye reader: photographed eyes, posed anew, lit, covered and filmed.

Things in front of the eyes. Each function returns the picture and how much of each eye it hid, from 0 to 1.
"""

import math
import string
from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from gpuface.face.networks.eyes import HEIGHT, PATCH_INTEROCULAR, WIDTH
from gpuface.training.corpus import Lids
from gpuface.training.eyes.camera import (
    PATCH_PLACES,
    SIDES,
    XY,
    Camera,
    Dice,
    heights,
    inside,
    lightings,
    mean_of,
    per_face,
    photograph,
    relit,
    spot,
)
from gpuface.training.eyes.lids import LENIENT, TRUE_LABEL, Borders, Shares, choose_pose, redraw
from gpuface.training.eyes.photos import EyePhotos, Eyewear, sharpness

GLARE_OPACITY = 0.45  # a reflection about this opaque hides what lies behind it
SLIPPED, TINTED = 0.3, 0.1  # shares of the glasses
EDGE_MARGIN_PX = 4  # nearer to the frame's edge than this, a lid cannot be told from it
MIN_TINT, MAX_SUNGLASSES = 0.32, 0.18  # shares of the light that a lens passes


def glasses(picture: Tensor, places: XY, facing: XY, texture: Tensor, glare: float) -> tuple[Tensor, Tensor]:
    """A frame, its shadow, and reflections of anything from a faint veil to, in the share `glare` of them, a window."""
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


def sunglasses(picture: Tensor, places: XY, facing: XY, texture: Tensor) -> tuple[Tensor, Tensor]:
    """Large lenses. Half of them are only tinted, so the reader must look for the eye and not for a dark shape."""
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


GROUP = 64  # faces that are drawn at once and share a camera
LIGHTINGS, OVERLAYS = 512, 2048
USUAL_SUNGLASSES = 0.09
MAX_BOOST = 5  # of the photos with lowered lids, or a small corpus's few would be learned by heart
MAX_COVER_SEEN, MIN_COVER_HIDDEN = 0.25, 0.6
HEAD_POSE_ERROR = 0.05  # radians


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
        cover = self._cover(picture, places, facing, gets_glasses, gets_sunglasses, recipe)
        patches = photograph(picture, recipe.camera)
        rows = (torch.rand(GROUP) < recipe.overlay).nonzero()[:, 0]
        patches[rows], overlaid = self.overlays.burn(patches[rows], XY(places.x[rows], places.y[rows]))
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

    def _cover(
        self,
        picture: Tensor,
        places: XY,
        facing: Tensor,
        gets_glasses: Tensor,
        gets_sunglasses: Tensor,
        recipe: EyeRecipe,
    ) -> Tensor:
        """Draws in place. Returns how much of each eye (B, 2) is hidden."""
        cover = torch.zeros(GROUP, 2)
        kinds = (
            (partial(glasses, glare=recipe.glare), gets_glasses),
            (sunglasses, gets_sunglasses),
            (obstacle, torch.rand(GROUP) < recipe.obstacle),
        )
        for draw, has_it in kinds:
            rows = has_it.nonzero()[:, 0]
            texture = Dice(len(rows)).pick(self.textures) / 255
            own_places = XY(places.x[rows], places.y[rows])
            picture[rows], own_cover = draw(picture[rows], own_places, per_face(facing[rows]), texture)
            cover[rows] = cover[rows].maximum(own_cover.flatten(1))
        return cover


def _how_often(photos: EyePhotos) -> Tensor:
    """Shut eyes, and eyes or heads that are turned far, are rare in photos, and what matters in a car."""
    is_known = (photos.may_be.sum(2) == 1).all(1)
    is_shut = is_known & photos.may_be[:, 0, Lids.SHUT]
    eyes_turned = (photos.gaze - photos.facing).norm(dim=1).nan_to_num().clamp(max=0.6)
    head_turned = photos.facing[:, 0].square() + photos.facing[:, 1].clamp_min(0).square() * 2
    pictures_of_the_face = torch.bincount(photos.row)[photos.row]
    return (1 + 6 * eyes_turned + 10 * head_turned) * (1 + is_known + 3 * is_shut) / pictures_of_the_face**0.75


def _misplaced(dice: Dice, in_glasses: Tensor) -> XY:
    """Where each pixel of a patch falls when the landmarks are as wrong as fitted ones are."""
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
