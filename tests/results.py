"""Reading and comparing frame tables in the tests."""

import numpy as np
from manual import LANDMARK_X, LANDMARK_Y

from gpuface import Analyzer, Config


def configured(base="default", device="cpu", **sections):
    return Analyzer(Config(base, **sections), device)


def landmarks(table):
    return np.stack([table[list(LANDMARK_X)].to_numpy(float), table[list(LANDMARK_Y)].to_numpy(float)], -1)


def landmark_error(table, points):
    """Mean distance (T,) of the inner landmarks; NaN without a face."""
    return np.linalg.norm(landmarks(table) - points, axis=-1)[:, 17:].mean(1)


def centres(table):
    return np.c_[table.head_x + table.head_w / 2, table.head_y + table.head_h / 2]
