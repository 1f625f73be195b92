"""The bundled clip: a script of turns, glances, blinks and a yawn, and the files that hold its truth."""

from pathlib import Path

import numpy as np

from gpuface.core.columns import GAPS, Columns
from gpuface.sheets.sheet import write_sheet
from gpuface.training.rendering.head import SHUT, Moment, Scene, ramp, write_clip

FPS, SECONDS = 15, 20
BLINKS_S = (1.0, 2.4, 7.0, 11.4, 16.2, 19.4)
CLOSURE_S = (17.2, 18.6)
YAWN_S = (12.4, 15.2)
LOOKS = ((3.4, 6.0, 48), (8.0, 10.6, -42))  # by the head: start, end and yaw
GLANCES = ((1.37, 2.03, (0, 25)), (16.5, 17.03, (-30, 0)))  # by the eyes alone: start, end, and yaw and pitch
LOOK_EASE_S, GLANCE_EASE_S = 0.35, 0.04  # half of the time that the head and the eyes take to move
# Where the true events begin and end. They are fixed, so that the truth stays put when a setting is tuned.
YAWN_GAP, HEAD_YAW_DEG = 0.3, 25


def script(times: np.ndarray) -> list[Moment]:
    def held(start: float, stop: float, ease: float) -> np.ndarray:
        """1 from `start` to `stop`, with edges that take twice `ease`."""
        return ramp(times, start - ease, start + ease) * ramp(times, stop + ease, stop - ease)

    def sway(size: float, period: float) -> np.ndarray:
        return size * np.sin(2 * np.pi * times / period)

    yawn = held(*YAWN_S, 0.45)
    blinks = [held(time - 0.1, time + 0.1, 0.06) for time in BLINKS_S]
    lids = np.max([held(*CLOSURE_S, 0.12), 0.25 * yawn, *blinks], 0)
    eyes = np.sum([np.outer(held(start, stop, GLANCE_EASE_S), angles) for start, stop, angles in GLANCES], 0)
    yaw = sway(3, 5.3) + sum(angle * held(start, stop, LOOK_EASE_S) for start, stop, angle in LOOKS)
    pitch = sway(2, 3.7) - 7 * yawn + 5 * held(*CLOSURE_S, 0.5)
    roll = sway(3, 6.1) - 0.08 * yaw
    right, down = sway(3, 7.3), sway(1.5, 2.9)
    lamp, exposure = sway(0.6, 13), 0.92 + sway(0.08, 4.3)
    return [
        Moment(
            angles=(yaw[i], pitch[i], roll[i]),
            blink=lids[i],
            yawn=yawn[i],
            shift=(right[i], down[i]),
            light=(lamp[i], -0.4, -1),
            exposure=exposure[i],
            eyes=tuple(eyes[i]),
        )
        for i in range(len(times))
    ]


def write_demo(folder: Path) -> None:
    """Write demo.mp4, demo_truth.csv and demo_events.csv."""
    times = np.arange(FPS * SECONDS) / FPS
    scene, moments = Scene(), script(times)
    write_clip(folder / "demo.mp4", map(scene.render, moments), FPS, quality=21)

    truth = scene.truth(moments)
    columns = {"frame": np.arange(len(times)), "time_s": times.round(4)}
    for name, values in truth.items():
        columns[name] = values.round(3 if name in GAPS else 1) + 0.0  # the sum turns -0.0 into 0.0
    write_sheet(folder / "demo_truth.csv", list(columns), zip(*columns.values(), strict=True))
    write_sheet(folder / "demo_events.csv", ["kind", "start_s", "end_s", "direction"], _events(times, moments, truth))


def _events(times: np.ndarray, moments: list[Moment], truth: Columns) -> list[tuple[str, float, float, str]]:
    """An event lasts while the lids are over half shut, or the mouth or head is past its limit."""
    shut = np.array([moment.blink > SHUT for moment in moments])
    in_closure = (times > CLOSURE_S[0] - 0.3) & (times < CLOSURE_S[1] + 0.3)
    states = (
        ("blink", "", shut & ~in_closure),
        ("long_closure", "", shut & in_closure),
        ("yawn", "", truth["mouth_gap"] > YAWN_GAP),
        ("head_off_road", "right", truth["yaw"] > HEAD_YAW_DEG),
        ("head_off_road", "left", truth["yaw"] < -HEAD_YAW_DEG),
        *(("eyes_off_road", direction, state) for direction, state in _glances(times)),
    )
    events = []
    for kind, direction, state in states:
        changes = np.flatnonzero(np.diff(state, prepend=False, append=False))
        for start_s, end_s in (changes / FPS).round(3).reshape(-1, 2).tolist():
            events.append((kind, start_s, end_s, direction))
    return sorted(events, key=lambda event: event[1])


def _glances(times: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Returns each glance's direction and frames. As in ISO 15007, it runs from the move away to the move back."""
    moves = [(start - LOOK_EASE_S, stop - LOOK_EASE_S, (yaw, 0)) for start, stop, yaw in LOOKS]
    moves += [(start - GLANCE_EASE_S, stop - GLANCE_EASE_S, angles) for start, stop, angles in GLANCES]
    return [
        ("down" if pitch else "right" if yaw > 0 else "left", (times > start) & (times <= stop))
        for start, stop, (yaw, pitch) in moves
    ]
