"""Stand-ins for the six sequences of Anishchenko et al.: one head, 732 frames, the ranges of their Table 1."""

from pathlib import Path

import numpy as np

from gpuface.core.columns import ANGLES, LANDMARK_X, LANDMARK_Y
from gpuface.sheets.sheet import write_sheet
from gpuface.training.rendering.head import Moment, Scene, write_clip

RANGES = np.array([(-16.3, 31.1), (-27.5, 17.1), (-18.9, 23.2)])  # yaw, pitch, roll
FPS = 30
MARKING_ERROR_PX = 0.5  # exact landmarks would flatter the features that use them


def write_sequences(folder: Path, count: int = 6, length: int = 122, seed: int = 0) -> Path:
    """Render `count` colour clips of 320×240 into `folder`; the path of their labels."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    scene = Scene(320, 240, seed=seed)

    def wander(channels: int) -> np.ndarray:
        """Makes smooth movement (count, length, channels) that spans 0 to 1 in each channel."""
        rates = random.uniform(0.2, 0.9, (3, count, 1, channels))
        phases = random.random(rates.shape)
        waves = np.sin(2 * np.pi * (rates * np.arange(length)[:, None] / FPS + phases)).sum(0)
        return (waves - waves.min((0, 1))) / np.ptp(waves, axis=(0, 1))

    angles = RANGES[:, 0] + wander(3) * np.ptp(RANGES, axis=1)
    shifts = 30 * wander(2) - 15
    lamps = wander(2) - [0.5, 0.8]
    exposures = 0.6 + 0.5 * wander(1)
    rows = []
    names = (*ANGLES, *LANDMARK_X, *LANDMARK_Y)
    for index, noise in enumerate(np.linspace(1, 6, count)):
        moments = [
            Moment(tuple(angle), shift=tuple(shift), light=(lamp[0], lamp[1], -1), exposure=exposure[0], noise=noise)
            for angle, shift, lamp, exposure in zip(
                angles[index], shifts[index], lamps[index], exposures[index], strict=True
            )
        ]
        clip = f"sequence{index + 1}.mp4"
        write_clip(folder / clip, map(scene.render, moments), FPS, quality=18)
        truth = scene.truth(moments)
        values = np.column_stack([truth[name] for name in names])
        values[:, len(ANGLES) :] += random.normal(0, MARKING_ERROR_PX, (length, len(names) - len(ANGLES)))
        rows += [[clip, index + 1, frame, *row] for frame, row in enumerate(values.round(2))]
    write_sheet(folder / "labels.csv", ["clip", "sequence", "frame", *names], rows)
    return folder / "labels.csv"
