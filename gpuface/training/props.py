"""Draws things on and in front of a face, in place: glasses, masks, hats, hair, hands, phones and the frame's edge.

Sizes are in interocular distances unless they say pixels. A `texture` is a square from a photo without a face, and a
mask is a uint8 picture that is 255 where something was drawn.
"""

import cv2
import numpy as np
import torch
from numpy.random import Generator

from gpuface.core.geometry import part_centres
from gpuface.training.portraits import Portrait

_ANGLES = np.linspace(0, 2 * np.pi, 20, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)
_FRACTION_BITS = 4  # OpenCV draws at sixteenths of a pixel
PART_WEIGHTS = part_centres(torch.eye(68)).numpy()  # (3, 68): the mean over each eye and the mouth
# Landmarks. Each side of the face has its jaw from ear to chin, and its eye.
_SIDES = ((-1, np.arange(0, 9), slice(36, 42)), (1, np.arange(16, 7, -1), slice(42, 48)))
_BROWS = slice(17, 27)
_NOSE_BRIDGE, _NOSE_TIP, _NOSE_BASE, _UPPER_LIP, _LOWER_LIP, _CHIN = 28, 30, 33, 51, 57, 8


def blend(picture: np.ndarray, layer: np.ndarray, mask: np.ndarray, opacity: float = 1) -> None:
    weight = mask * np.float32(opacity / 255)
    picture[:] = cv2.blendLinear(layer, picture, weight, 1 - weight)


def darken(picture: np.ndarray, mask: np.ndarray, strength: float) -> None:
    blend(picture, np.zeros_like(picture), mask, strength)


def fill(picture: np.ndarray, outline: np.ndarray, gray: float = 255) -> None:
    cv2.fillPoly(picture, [_fixed_point(outline)], gray, cv2.LINE_AA, _FRACTION_BITS)


def stroke(picture: np.ndarray, points: np.ndarray, width_px: float, gray: float = 255, closed: bool = False) -> None:
    cv2.polylines(picture, [_fixed_point(points)], closed, gray, max(round(width_px), 1), cv2.LINE_AA, _FRACTION_BITS)


def soften(picture: np.ndarray, width_px: float) -> np.ndarray:
    odd_width = int(width_px) | 1
    return cv2.blur(picture, (odd_width, odd_width))


def turn(radians: float) -> np.ndarray:
    """The (2, 2) rotation, clockwise in a picture."""
    cos, sin = np.cos(radians), np.sin(radians)
    return np.array([[cos, -sin], [sin, cos]])


def _fixed_point(points: np.ndarray) -> np.ndarray:
    return (points * 2**_FRACTION_BITS).astype(np.int32)


def _rounded_square(squareness: float) -> np.ndarray:
    """An outline (20, 2) of radius 1, from a circle at 0 to a square at 1."""
    return np.sign(_CIRCLE) * np.abs(_CIRCLE) ** (1 - squareness)


def draw_glasses(face: Portrait, texture: np.ndarray, dark: bool, rng: Generator) -> None:
    picture, axes = face.picture, face.axes
    half_width = rng.uniform(0.34, 0.46)
    half_height = rng.uniform(0.18, 0.38)
    if dark:
        half_width += 0.03
        half_height += rng.uniform(0.02, 0.08)
    droop = rng.uniform(0, 0.25)  # of the lower outer corner
    slip = rng.uniform(0, 0.8) ** 2 * half_height  # down the nose
    forward = rng.uniform(0.08, 0.28)

    outwards, down = (_rounded_square(rng.uniform(0, 0.6)) * (half_width, half_height)).T
    down = down * (1 + droop * outwards / half_width * (down > 0)) + slip
    outwards = outwards + 0.05
    interocular = np.abs(axes).max()
    rim_px = 2 if rng.random() < 0.3 and interocular > 24 else 1
    is_strong = rng.random() < 0.3
    glass, frame, refraction = np.zeros((3, *picture.shape), np.uint8)
    bridge = []
    for eye, side in zip(PART_WEIGHTS[:2] @ face.landmarks, (-1, 1), strict=True):
        lens = eye + np.stack([side * outwards, down, 0.15 * outwards - forward], 1) @ axes.T
        fill(glass, lens)
        stroke(frame, lens, rim_px, closed=True)
        if is_strong:  # it shows a strip of what lies beside and below the face
            stroke(refraction, eye + 0.85 * (lens[np.r_[-2:6]] - eye), 0.09 * interocular)
        hinge, inner_corner = lens[-1], lens[12]
        bridge.append(inner_corner)
        arm_is_in_view = side * axes[0, 2] > -0.1 * interocular
        if arm_is_in_view:
            stroke(frame, np.stack([hinge, hinge + axes @ (side * 0.15, 0, 1.2)]), rim_px)
    stroke(frame, np.stack(bridge), rim_px)

    if dark:
        glare = rng.uniform(0.25, 0.8) if rng.random() < 0.25 else rng.uniform(0, 0.2)
        reflection = cv2.convertScaleAbs(texture, alpha=glare, beta=rng.uniform(0, 35))
        blend(picture, reflection, glass, rng.uniform(0.78, 1))
    else:
        darken(picture, refraction, rng.uniform(0.3, 0.9))
        blend(picture, texture, glass, rng.uniform(0, 0.3))
    frame_gray = rng.integers(0, 50) if rng.random() < 0.65 else rng.integers(50, 256)
    blend(picture, np.full_like(picture, frame_gray), frame, rng.uniform(0.4, 1))


def draw_occluder(face: Portrait, at: np.ndarray, texture: np.ndarray, rng: Generator) -> np.ndarray:
    """Draws a hand, a phone, or a hand that holds one, centred on `at`. Returns its mask."""
    # Arms mostly come from below.
    angle = rng.normal(0, 0.8) if rng.random() < 0.7 else rng.uniform(0, 2 * np.pi)
    nearness = rng.uniform(0.9, 1.4)
    to_pixels = nearness * face.interocular * turn(angle) * (rng.choice((-1, 1)), 1)
    kind = rng.random()
    if kind < 0.6:
        return _draw_hand(face.picture, at, to_pixels, face.skin, texture, rng)
    # The phone is a rounded slab, which also stands for a cup or a bottle.
    half_size = rng.uniform((0.2, 0.4), (0.55, 1.0))
    outline = at + (_rounded_square(rng.uniform(0.1, 0.85)) * half_size) @ to_pixels.T
    mask, skin = np.zeros_like(face.picture), face.skin
    fill(mask, outline)
    case = cv2.convertScaleAbs(texture, alpha=rng.uniform(0.3, 1) ** 2)
    if rng.random() < 0.4:
        stroke(case, outline, 2, rng.uniform(0, 255), closed=True)
    blend(face.picture, case, mask)
    if kind < 0.8:
        grip = at + to_pixels @ (0.3, 0.7)
        mask |= _draw_hand(face.picture, grip, to_pixels @ turn(-0.8), skin, texture, rng)
    return mask


def _draw_hand(
    picture: np.ndarray, at: np.ndarray, to_pixels: np.ndarray, skin: float, texture: np.ndarray, rng: Generator
) -> np.ndarray:
    """Draws anything from a fist to a spread hand, with its knuckles at `at` and its fingers towards -y."""
    unit_px = np.hypot(*to_pixels[0])
    tone = min(skin * rng.uniform(0.7, 1.7), 245)  # a hand is nearer to the camera's lamp
    slit = tone * rng.uniform(0.15, 0.9)  # the dark line between two fingers is easily taken for shut lips or lids
    mask, hand = np.zeros_like(picture), np.full_like(picture, tone)

    spread, bend = rng.uniform(0.9, 1.6), rng.normal(0, 0.2)
    length = rng.uniform(0.2, 1.1)
    fingers = [np.array([[0.35, 0.8], [0.65, 0.45], [rng.uniform(0.55, 1), rng.uniform(-0.1, 0.2)]])]  # the thumb
    for x in (-0.36, -0.12, 0.12, 0.36):
        reach = length * (1 - 0.7 * abs(x)) * rng.uniform(0.75, 1.1)
        fingers.append(np.array([[x, 0.25], [x * spread, -0.5 * reach], [x * spread + bend * reach, -reach]]))
    for finger in fingers:
        joints = at + finger @ to_pixels.T
        stroke(mask, joints, 0.24 * unit_px)
        stroke(hand, joints, 0.26 * unit_px, slit)
        stroke(hand, joints, 0.16 * unit_px, tone * rng.uniform(0.88, 1.04))
    palm_and_arm = np.array([[-0.48, 0.15], [0.48, 0.15], [0.52, 0.9], [0.35, 1.4], [0.45, 4], [-0.45, 4], [-0.4, 1.3]])
    for layer, gray in ((mask, 255), (hand, tone)):
        fill(layer, at + palm_and_arm @ to_pixels.T, gray)

    hand = cv2.GaussianBlur(hand, (0, 0), rng.uniform(0.015, 0.045) * unit_px)
    hand = cv2.addWeighted(hand, 1, soften(texture, 7), 0.2, -20)
    soft_mask = soften(mask, rng.uniform(0.1, 0.4) * unit_px)
    darken(hand, 255 - soft_mask, rng.uniform(0, 1))  # its rounded edge
    darken(picture, soft_mask, rng.uniform(0, 1))  # its shadow
    blend(picture, hand, mask)
    return mask


def draw_neck(backdrop: np.ndarray, face: Portrait, rng: Generator) -> None:
    """Draws a neck and an open collar to go behind a face, whose jaw is then not where the skin ends."""
    throat = face.landmarks[[3, 13]].mean(0)
    half_width, length, roundness = rng.uniform((0.65, 1.2, 0.3), (0.95, 3, 1))
    down = np.linspace(0, 1, 8)
    right_half = np.column_stack([half_width * (1 - down**2) ** roundness, length * down])
    outline = np.r_[right_half, right_half[::-1] * (-1, 1)] @ turn(rng.normal(0, 0.25)).T
    fill(backdrop, throat + face.interocular * outline, face.skin * rng.uniform(0.8, 1.1))


def draw_cigarette(face: Portrait, rng: Generator) -> None:
    """Draws a cigarette or a straw, which is too thin to hide the mouth."""
    picture, interocular, lips = face.picture, face.interocular, face.landmarks[rng.integers(60, 68)]
    tip = lips + turn(rng.normal(0, 1.1)) @ (0, rng.uniform(0.3, 1.2) * interocular)
    stroke(picture, np.stack([lips, tip]), 0.1 * interocular, rng.uniform(150, 255))
    if rng.random() < 0.4:  # an ember is very bright in infrared
        stroke(picture, np.stack([tip, tip]), rng.uniform(0.1, 0.3) * interocular)


def cut_by_edge(face: Portrait, rng: Generator) -> np.ndarray:
    """Blacks out one side, as a crop does beyond the frame. Returns its mask."""
    # The direction, and how near to the face's centre the edge may come. A camera most often cuts off the chin.
    sides = (((0, 1), 0.0), ((0, 1), 0.3), ((0, -1), 0.5), ((1, 0), 0.2), ((-1, 0), 0.2))
    (right, down), min_distance = sides[rng.integers(len(sides))]
    distance = rng.uniform(min_distance, 1.4) * face.interocular
    rows, columns = np.ogrid[: len(face.picture), : len(face.picture)]
    x, y = face.centre
    beyond = right * (columns - x) + down * (rows - y) > distance
    face.picture[beyond] = 0
    return beyond * np.uint8(255)


def draw_face_mask(face: Portrait, texture: np.ndarray, rng: Generator) -> np.ndarray:
    """Draws a face mask over the nose, under it, or pulled down to the chin. Returns where it lies."""
    picture, landmarks, axes, interocular = face.picture, face.landmarks, face.axes, face.interocular
    chin = landmarks[_CHIN] + axes @ (0, rng.uniform(0.02, 0.25), 0)
    bulge = axes @ (0, 0, -rng.uniform(0.05, 0.25))
    lips = landmarks[_UPPER_LIP] + bulge
    # The mask's middle line from top to bottom, and the points of the jaw and the cheek at which its top edge lies.
    position = rng.random()
    if position < 0.65:
        top = _between(landmarks[_NOSE_BRIDGE], landmarks[_NOSE_TIP], rng.uniform(-0.2, 0.7))
        middle = [top, landmarks[_NOSE_TIP] + 0.4 * bulge, lips, chin]
        jaw_point, below_eye = int(rng.integers(1, 3)), rng.uniform(0.25, 0.45)
    elif position < 0.78:
        middle = [landmarks[_NOSE_BASE], lips, chin]
        jaw_point, below_eye = 3, rng.uniform(0.6, 0.75)
    else:
        chin = chin + axes @ (0, 0.15, 0.1)
        middle = [_between(landmarks[_LOWER_LIP], landmarks[_CHIN], rng.uniform(0.1, 0.8)), chin]
        jaw_point, below_eye = 4, None

    gray = _cloth_gray(rng)
    cloth = _cloth(gray, texture, rng)
    mask, straps = np.zeros_like(picture), np.zeros_like(picture)
    has_pleats = rng.random() < 0.5
    for side, jaw, eye in _SIDES:
        edge = landmarks[jaw[jaw_point:-1]] + axes @ (side * 0.03, 0.05, 0)
        if below_eye is None:
            cheek = _between(edge[0], middle[0], 0.5) + axes @ (0, 0.1, -0.1)
        else:
            cheek = landmarks[eye].mean(0) + axes @ (side * 0.1, below_eye, -0.05)
        outline = np.vstack([middle[0], cheek, edge, middle[:0:-1]])
        fill(mask, outline)
        fill(mask, np.vstack([edge, middle]))  # a steep or turned head folds the outline over itself
        faces_camera = side * axes[0, 2] > -0.25 * interocular
        if not faces_camera:
            continue
        ear = landmarks[jaw[0]] + axes @ (0, 0.1, 0.25)
        stroke(straps, np.stack([edge[0], ear, ear + axes @ (0, 0.45, 0), edge[2]]), 1)
        if has_pleats:
            for height in (0.25, 0.45, 0.65):
                pleat = np.stack([_between(middle[0], chin, height) + bulge, _between(edge[0], edge[2], height)])
                stroke(cloth, pleat, 1, gray * rng.uniform(0.65, 1.05))
    if not has_pleats:
        stroke(cloth, np.stack(middle), 0.1 * interocular, gray * rng.uniform(0.75, 1.2))  # a seam
    cloth = soften(cloth, 3)
    darken(cloth, 255 - soften(mask, 0.6 * interocular), rng.uniform(0, 0.9))
    blend(picture, cloth, straps, rng.uniform(0.3, 1))
    blend(picture, cloth, mask)
    return mask


def draw_hat(face: Portrait, texture: np.ndarray, rng: Generator) -> np.ndarray:
    """Draws a woolly hat, a cap with a peak, or a hat with a brim. Returns its mask."""
    picture, landmarks, axes, interocular = face.picture, face.landmarks, face.axes, face.interocular
    band_centre = landmarks[_BROWS].mean(0) + axes @ (0, -rng.uniform(0, 0.4), 1.25)
    around = np.linspace(-np.pi, np.pi, 25)  # 0 is the front
    band = np.stack([1.25 * np.sin(around), 0 * around, -1.4 * np.cos(around)], 1)
    # The back of the band is behind the head, so only its front half bounds the crown.
    front = np.abs(around + np.arctan2(-axes[0, 2], axes[0, 0])) <= np.pi / 2 + 0.1
    height = rng.uniform(1, 1.4)
    crown = np.vstack([band[front], band * 0.9 - (0, 0.6 * height, 0), band * 0.5 - (0, height, 0)])
    mask = np.zeros_like(picture)
    outline = cv2.convexHull((band_centre + crown @ axes.T).astype(np.float32))[:, 0]
    fill(mask, outline)

    kind = rng.random()
    if kind < 0.75:
        shape = np.cos(around).clip(0) ** 1.5 if kind < 0.6 else np.full_like(around, 0.7)
        reach = rng.uniform(0.4, 0.8) * shape[:, None]
        brim = band * (1 + reach) + reach * (0, rng.uniform(-0.2, 0.35), 0)
        fill(mask, band_centre + np.vstack([band[front], brim[front][::-1]]) @ axes.T)
        shadow = cv2.warpAffine(mask, np.c_[np.eye(2), axes @ (0, rng.uniform(0.1, 0.7), 0)], mask.shape[::-1])
        darken(picture, soften(shadow, 0.3 * interocular), rng.uniform(0, 0.7))
    blend(picture, _cloth(_cloth_gray(rng), texture, rng), mask)
    return mask


def draw_fringe(face: Portrait, rng: Generator) -> None:
    """Draws dark hair over the forehead, down to about the brows."""
    across = np.linspace(-1.1, 1.1, 15)
    down = rng.uniform(-0.25, 0.12) + rng.uniform(0, 0.15, len(across))
    ends = np.stack([across, down, 0.6 * across**2 - rng.uniform(0, 0.2)], 1)
    crown = np.array([[1.2, -0.6, 1], [0.7, -1.3, 0.6], [-0.7, -1.3, 0.6], [-1.2, -0.6, 1]])
    mask = np.zeros_like(face.picture)
    fill(mask, face.landmarks[_BROWS].mean(0) + np.vstack([ends, crown]) @ face.axes.T)
    hair = np.full_like(mask, rng.integers(0, 50))
    blend(face.picture, hair, cv2.blur(mask, (2, 4)), rng.uniform(0.8, 1))


def _between(start: np.ndarray, end: np.ndarray, share: float) -> np.ndarray:
    return start + share * (end - start)


def _cloth_gray(rng: Generator) -> float:
    return rng.uniform(3, 45) if rng.random() < 0.45 else rng.uniform(45, 240)


def _cloth(gray: float, texture: np.ndarray, rng: Generator) -> np.ndarray:
    """Mostly plain with faint creases, and now and then patterned."""
    contrast = rng.uniform(0.3, 0.9) if rng.random() < 0.15 else rng.uniform(0, 0.2) * gray / 128
    return cv2.addWeighted(texture, contrast, texture, 0, gray - contrast * cv2.mean(texture)[0])
