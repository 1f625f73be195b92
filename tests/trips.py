"""Made-up drivers' signals, for tests of events and of what is built on them."""

import numpy as np
import pytest
from manual import (
    DOWN_LOG_ODDS,
    FRAME_COLUMNS,
    GAP_CONFIDENCES,
    GAPS,
    GAZE,
    HEAD_COLUMNS,
    LANDMARK_X,
    LANDMARK_Y,
    RAW_GAPS,
    SHUT_LOG_ODDS,
)

EYES = GAPS[:2]


class Trip:
    """A driver who faces the road with open eyes and a shut mouth, until told otherwise. The gaze follows the head.

    The eye reader's own evidence is null, as with older models, unless `reader` is true.
    """

    def __init__(self, seconds=20, fps=15, forward=(-20, 10), open_gap=0.1, noise=1.0, seed=0, reader=False):
        self.times = np.arange(round(seconds * fps)) / fps
        self.noise, self.seed, self.open_gap, self.reader = noise, seed, open_gap, reader
        self.is_cast_down = np.zeros(len(self.times), bool)
        start = dict(zip(GAPS, (open_gap, open_gap, 0), strict=True)) | {"yaw": forward[0], "pitch": forward[1]}
        start |= {"roll": 0, "head_x": 50, "head_y": 30, "head_w": 60, "head_h": 70, "interocular_px": 30}
        start |= {"glasses": 0, "dimness": 0} | dict.fromkeys((*RAW_GAPS, *SHUT_LOG_ODDS, *DOWN_LOG_ODDS), np.nan)
        start |= dict.fromkeys(GAZE, 0)  # of the eyes in the head, until `columns` adds the head's own turn
        start |= {name: 55 + 5 * (i % 10) for i, name in enumerate(LANDMARK_X)}
        start |= {name: 40 + 8 * (i // 10) for i, name in enumerate(LANDMARK_Y)}
        self.values = {name: np.full(len(self.times), start.get(name, 0.9), np.float32) for name in FRAME_COLUMNS[2:]}
        self.values["head_source"] = np.ones(len(self.times), np.int8)
        self.values["frozen"] = np.zeros(len(self.times), bool)
        self.kept = np.ones(len(self.times), bool)

    def during(self, start, end):
        return (self.times >= start - 1e-9) & (self.times < end - 1e-9)

    def move(self, names, start, end, to, ramp):
        """Reach `to` in `ramp` seconds and come back; half way there at `start` and at `end`."""
        share = (np.minimum(self.times - start, end - self.times) / ramp + 0.5).clip(0, 1)
        for name in names:
            self.values[name] += (share * (to - self.values[name])).astype(np.float32)
        return self

    def close_eyes(self, start, end, to=0.0):
        return self.move(EYES, start, end, to, 0.08)

    def cast_down(self, start, end, to=0.02):
        """Lids that are lowered over eyes that look down, which only the reader can tell from shut ones."""
        self.is_cast_down |= self.during(start - 0.1, end + 0.1)
        return self.close_eyes(start, end, to)

    def open_mouth(self, start, end, to=0.6, ramp=0.5):
        return self.move(["mouth_gap"], start, end, to, ramp)

    def talk(self, start, end, widest=0.27):
        self.values["mouth_gap"] += self.during(start, end) * widest * np.abs(np.sin(9 * self.times))
        return self

    def laugh(self, start, end):
        """The jaw bobs about a yawn's width four or five times a second, and the eyes narrow."""
        self.values["mouth_gap"] += self.during(start, end) * (0.42 + 0.1 * np.sin(28 * self.times))
        return self.close_eyes(start, end, 0.6 * self.open_gap)

    def turn(self, start, end, ramp=0.25, **angles):
        for name, to in angles.items():
            self.move([name], start, end, to, ramp)
        return self

    def glance(self, start, end, yaw=0, pitch=0):
        """With the eyes alone, by these angles from where the head points."""
        return self.set(["gaze_yaw"], start, end, yaw).set(["gaze_pitch"], start, end, pitch)

    def without_gaze(self):
        return self.set(GAZE, 0, np.inf)

    def set(self, names, start, end, to=np.nan):
        for name in names:
            self.values[name][self.during(start, end)] = to
        return self

    def freeze(self, start, end):
        first = np.argmax(self.during(start, end))
        for name, values in self.values.items():
            self.set([name], start, end, values[first - 1])
        return self.set(["frozen"], start, end, True)

    def lose_face(self, start, end):
        return self.set({*self.values} - {*HEAD_COLUMNS, "frozen"}, start, end).set(["head_source"], start, end, 2)

    def lose_head(self, start, end):
        return self.set({*self.values} - {"head_source", "frozen"}, start, end).set(["head_source"], start, end, 0)

    def cut(self, start, end):
        self.kept &= ~self.during(start, end)
        return self

    def columns(self):
        random, values = np.random.default_rng(self.seed), dict(self.values)
        eyes_open = np.fmax(*(values[eye] for eye in EYES)) > 0.03
        for gaze, head in zip(GAZE, ("yaw", "pitch"), strict=True):
            values[gaze] = np.where(eyes_open, values[gaze] + values[head], np.nan)
        values["gaze_confidence"] = np.where(np.isnan(values["gaze_yaw"]), np.nan, values["gaze_confidence"])
        for name, spread in {"yaw": 2, "pitch": 2, **dict.fromkeys(GAPS, 0.01), **dict.fromkeys(GAZE, 2)}.items():
            values[name] = values[name] + random.normal(0, spread * self.noise, len(self.times)).astype(np.float32)
        for gap, confidence in zip(GAPS, GAP_CONFIDENCES, strict=True):
            values[gap] = np.maximum(values[gap], 0)
            values[confidence] = np.where(np.isnan(values[gap]), np.nan, values[confidence])
        if self.reader:
            for gap, raw, shut, down in zip(EYES, RAW_GAPS, SHUT_LOG_ODDS, DOWN_LOG_ODDS, strict=True):
                lowered = (4 - 11 * values[gap] / self.open_gap).astype(np.float32)
                values[raw], unlikely = values[gap], np.minimum(lowered, 0) - 3
                values[shut] = np.where(self.is_cast_down, unlikely, lowered)
                values[down] = np.where(self.is_cast_down, lowered, unlikely)
        rows = {"frame": np.arange(self.kept.sum()), "time_s": self.times[self.kept]}
        return rows | {name: column[self.kept] for name, column in values.items()}


def eventful_trip(fps=15, seed=0, noise=1.0, reader=False):
    trip = Trip(20, fps, seed=seed, noise=noise, reader=reader).close_eyes(2, 2.2).close_eyes(5, 6.5).talk(7, 10)
    return trip.open_mouth(11, 14).turn(16, 18.5, yaw=35)


def near(*expected, within=0.25):
    return [pytest.approx(span, abs=within) for span in expected]
