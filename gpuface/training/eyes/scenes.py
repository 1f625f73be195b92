"""Training patches for the eye reader: photographed eyes, posed anew, lit, covered and filmed."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuface.face.networks.eyes import HEIGHT, WIDTH
from gpuface.training.corpus import Lids
from gpuface.training.eyes import covers
from gpuface.training.eyes.camera import Camera, heights, lightings, photograph, relit
from gpuface.training.eyes.drawing import PATCH_PLACES, SIDES, XY, Dice, per_face, spot
from gpuface.training.eyes.lids import LENIENT, TRUE_LABEL, Borders, Shares, choose_pose, redraw
from gpuface.training.eyes.photos import EyePhotos, Eyewear, sharpness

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
        self.overlays = covers.Overlays.drawn(OVERLAYS, np.random.default_rng(torch.initial_seed()))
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
            (partial(covers.glasses, glare=recipe.glare), gets_glasses),
            (covers.sunglasses, gets_sunglasses),
            (covers.obstacle, torch.rand(GROUP) < recipe.obstacle),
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
