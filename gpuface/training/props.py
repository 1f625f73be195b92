"""Things in front of a face: glasses, sunglasses, hands, phones, hair and the frame's edge. All draw in place."""

import cv2
import numpy as np

_TURN = np.linspace(0, 2 * np.pi, 20, endpoint=False)
_CIRCLE = np.stack([np.cos(_TURN), np.sin(_TURN)], 1)
_SHIFT = 4  # OpenCV draws at sixteenths of a pixel


def _fixed(points: np.ndarray) -> np.ndarray:
    return (points * 2**_SHIFT).astype(np.int32)


def _rounded(rng: np.random.Generator) -> np.ndarray:
    """An outline between a circle and a square, of radius 1."""
    return np.sign(_CIRCLE) * np.abs(_CIRCLE) ** rng.uniform(0.4, 1)


def blend(picture: np.ndarray, layer: np.ndarray, mask: np.ndarray, opacity: float = 1) -> None:
    weight = mask * np.float32(opacity / 255)
    picture[:] = cv2.blendLinear(layer, picture, weight, 1 - weight)


def draw_glasses(
    picture: np.ndarray, eyes: np.ndarray, axes: np.ndarray, texture: np.ndarray, dark: bool, rng: np.random.Generator
) -> None:
    """`eyes` (2, 2) are the eye centres; `axes` (2, 3) the head's axes, one interocular distance long."""
    width, height, droop, slip, forward = rng.uniform((0.34, 0.18, 0, 0, 0.08), (0.46, 0.3, 0.25, 0.1, 0.22))
    if dark:
        width, height = width + 0.03, height + rng.uniform(0.03, 0.12)
    outline, lenses, rims = _rounded(rng) * (width, height), [], []
    for eye, side in zip(eyes, (-1, 1), strict=True):
        x, y = outline[:, 0] + 0.05, outline[:, 1] * (1 + droop * outline[:, 0] / width * (outline[:, 1] > 0)) + slip
        lens = eye + np.stack([side * x, y, 0.15 * x - forward], 1) @ axes.T
        lenses.append(_fixed(lens))
        if side * axes[0, 2] > -0.1 * np.abs(axes).max():  # this arm is not behind the head
            rims.append(_fixed(np.stack([lens[-1], lens[-1] + axes @ (side * 0.15, 0, 1.2)])))
    rims.append(np.stack([lenses[0][12], lenses[1][12]]))
    mask = np.zeros_like(picture)
    for lens in lenses:
        cv2.fillPoly(mask, [lens], 255, cv2.LINE_AA, _SHIFT)
    if dark:
        glare = rng.uniform(0.25, 0.8) if rng.random() < 0.25 else rng.uniform(0, 0.2)
        blend(picture, cv2.convertScaleAbs(texture, alpha=glare, beta=rng.uniform(0, 35)), mask, rng.uniform(0.78, 1))
    else:
        blend(picture, texture, mask, rng.uniform(0, 0.3))
    mask[:] = 0
    thickness = 1 + int(rng.random() < 0.3 and np.abs(axes).max() > 24)
    cv2.polylines(mask, lenses, True, 255, thickness, cv2.LINE_AA, _SHIFT)
    cv2.polylines(mask, rims, False, 255, thickness, cv2.LINE_AA, _SHIFT)
    shade = rng.integers(0, 50) if rng.random() < 0.75 else rng.integers(50, 256)
    blend(picture, np.full_like(picture, shade), mask, rng.uniform(0.4, 1))


def draw_occluder(
    picture: np.ndarray, at: np.ndarray, interocular: float, skin: float, texture: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A hand, or a phone-like slab, centred on `at`. Returns its uint8 mask."""
    angle = rng.uniform(0, 2 * np.pi)
    axes = interocular * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    mask = np.zeros_like(picture)
    if rng.random() < 0.45:
        slab = _rounded(rng) * rng.uniform((0.2, 0.4), (0.55, 1.0))
        cv2.fillPoly(mask, [_fixed(at + slab @ axes)], 255, cv2.LINE_AA, _SHIFT)
        blend(picture, cv2.convertScaleAbs(texture, alpha=rng.uniform(0.1, 1)), mask)
        return mask
    tone = min(skin * rng.uniform(0.7, 1.9), 255)  # a hand is nearer to the camera's lamp
    layer = cv2.convertScaleAbs(cv2.blur(texture, (7, 7)), alpha=0.25, beta=tone - 25)
    arm = np.array([[-0.45, 0], [0.45, 0], [0.5, 0.8], [0.35, 3], [-0.35, 3], [-0.5, 0.8]]) + np.array([0, 0.2])
    cv2.fillPoly(mask, [_fixed(at + arm @ axes)], 255, cv2.LINE_AA, _SHIFT)
    spread, length, thickness = rng.uniform(0.8, 1.5), rng.uniform(0.2, 1.1), max(int(interocular * 0.25), 1)
    shadow = np.zeros_like(picture)
    for x in (-0.36, -0.12, 0.12, 0.36):
        finger = np.array([[x, 0.3], [x * spread, -length * (1 - abs(x))]])
        cv2.polylines(mask, [_fixed(at + finger @ axes)], False, 255, thickness, cv2.LINE_AA, _SHIFT)
        # The dark slit between two fingers is easily taken for a shut mouth.
        slit = _fixed(at + (finger + np.array([0.12, rng.uniform(0, 0.4)])) @ axes)
        cv2.polylines(shadow, [slit], False, 255 * rng.uniform(0.1, 1), int(rng.integers(1, 4)), cv2.LINE_AA, _SHIFT)
    blend(layer, np.zeros_like(layer), cv2.GaussianBlur(shadow, (0, 0), rng.uniform(0.4, 1.3)), rng.uniform(0.3, 0.9))
    rim = max(int(interocular * rng.uniform(0.1, 0.4)), 1) | 1
    blend(layer, np.zeros_like(layer), 255 - cv2.blur(mask, (rim, rim)), rng.uniform(0, 1))
    blend(picture, np.zeros_like(layer), cv2.blur(mask, (rim, rim)), rng.uniform(0, 1))
    blend(picture, layer, mask)
    return mask


def draw_fringe(picture: np.ndarray, brow: np.ndarray, axes: np.ndarray, rng: np.random.Generator) -> None:
    """Dark hair over the forehead, down to about the brows, whose middle is `brow`."""
    across = np.linspace(-1.1, 1.1, 15)
    ends = np.stack([across, rng.uniform(-0.25, 0.05) + rng.uniform(0, 0.15, 15), 0.6 * across**2], 1)
    crown = np.array([[1.2, -0.6, 1], [0.7, -1.3, 0.6], [-0.7, -1.3, 0.6], [-1.2, -0.6, 1]])
    mask = np.zeros_like(picture)
    cv2.fillPoly(mask, [_fixed(brow + np.r_[ends, crown] @ axes.T)], 255, cv2.LINE_AA, _SHIFT)
    blend(picture, np.full_like(picture, rng.integers(0, 50)), cv2.blur(mask, (2, 4)), rng.uniform(0.8, 1))


def cut_by_edge(picture: np.ndarray, centre: np.ndarray, interocular: float, rng: np.random.Generator) -> np.ndarray:
    """Blacks out one side, as a crop does beyond the frame. Returns its uint8 mask."""
    axis, direction = int(rng.integers(2)), rng.choice((-1, 1))
    edge = max(int(centre[axis] + direction * interocular * rng.uniform(0.45, 1.5)), 0)
    mask = np.zeros_like(picture)
    (mask if axis else mask.T)[slice(edge, None) if direction > 0 else slice(edge)] = 255
    picture[mask > 0] = 0
    return mask
