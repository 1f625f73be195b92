"""What a cheap camera in a dark car does to a picture."""

import cv2
import numpy as np

_LEVELS = np.arange(256, dtype=np.float32) / 255
_NOISE = np.random.default_rng(0).standard_normal((512, 512), dtype=np.float32)


def degrade(picture: np.ndarray, interocular: float, harsh: bool, rng: np.random.Generator) -> np.ndarray:
    """Side light, exposure, blur, noise and compression on a square uint8 picture; mild unless `harsh`."""
    size, strength = len(picture), 1.0 if harsh else 0.3
    light = cv2.LUT(picture, _LEVELS ** np.float32(np.exp(rng.uniform(-0.6, 0.7) * (0.3 + 0.7 * strength))))
    if rng.random() < 0.8:
        direction, steps = rng.uniform(0, 2 * np.pi), np.linspace(-0.5, 0.5, 16, dtype=np.float32) * size / interocular
        ramp = steps * np.float32(np.cos(direction)) + steps[:, None] * np.float32(np.sin(direction))
        shade = 0.5 + 0.5 * np.tanh((ramp - rng.uniform(-0.6, 0.6)) * rng.uniform(0.4, 3))
        light *= cv2.resize(1 - shade * (rng.uniform(0, 0.92) * strength), (size, size))
    if (blur := rng.uniform(0, 1.6) * strength * interocular / 30) > 0.3:
        light = cv2.GaussianBlur(light, (0, 0), blur)
    if rng.random() < 0.2 * strength:
        smear = max(int(rng.uniform(2, 6) * interocular / 30), 1) | 1
        light = cv2.blur(light, (smear, 1) if rng.random() < 0.6 else (1, smear))
    if not harsh:
        gain = rng.uniform(0.5, 1.3)
    else:
        gain = np.exp(rng.uniform(np.log(0.18), 0)) if rng.random() < 0.75 else rng.uniform(1, 2.8)
    x, y = rng.integers(len(_NOISE) - size, size=2)
    noise, floor = rng.uniform(0, 6) * strength * min(0.4 + gain, 1), rng.uniform(-5, 25) * strength
    result = cv2.addWeighted(light, 255 * gain, _NOISE[y : y + size, x : x + size], noise, floor, dtype=cv2.CV_8U)
    if harsh or rng.random() < 0.4:
        quality = int(rng.uniform(15, 70) if harsh else rng.uniform(35, 95))
        return np.asarray(cv2.imdecode(cv2.imencode(".jpg", result, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 0))
    return result
