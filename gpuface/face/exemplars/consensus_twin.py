"""Twin of gpuface.face.exemplars.consensus, voting included: one face's maps then never leave the cache."""

import math
from functools import cache
from typing import Any

import numpy as np

from gpuface.core.columns import LANDMARKS
from gpuface.face.exemplars.consensus import ACCUMULATOR, EXCLUDED, RIM, UNIFORM
from gpuface.face.exemplars.sift import CELLS, STEP
from gpuface.kernels.compiled import (
    LANES,
    absolute,
    clamp,
    floor,
    gather,
    if_less,
    inline,
    kernel,
    lane_min,
    lane_numbers,
    lane_sum,
    load,
    log,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
)

GROUPS = (0, 16, 32, 48, LANDMARKS - LANES)  # lanes run along the landmarks; the last group overlaps
ROW = CELLS * LANDMARKS
ROWS, COLUMNS = 0, 1
# A hypothesis's record is its landmarks' coordinates, then these, padded to whole vectors.
YAW, PITCH, ROLL, SCALE = range(2 * LANDMARKS, 2 * LANDMARKS + 4)
RECORD = 144
# Rows of `cameras`: the first two rows of the scaled rotation, then these.
SHIFT_X, SHIFT_Y, CAMERA_SCALE = 6, 7, 8


def agree(
    words: np.ndarray,
    every: int,
    targets: np.ndarray,
    weights: np.ndarray,
    picks: np.ndarray,
    solvers: np.ndarray,
    shapes: np.ndarray,
    top: int,
) -> tuple[np.ndarray, ...]:
    arguments = (words, every, targets.view(np.uint32), weights, picks.astype(np.float32), solvers, shapes)
    medians, spread, support = _agree(*arguments, top, _median_network(top))
    landmarks = medians[:, :YAW].reshape(-1, LANDMARKS, 2)
    return landmarks, medians[:, YAW:SCALE], medians[:, SCALE], spread, support


@cache
def _median_network(count: int) -> np.ndarray:
    """The exchanges (N, 2) of Batcher's merge sort that bear on the middle of `count` values."""
    exchanges = [
        (low, low + gap)
        for run in (1 << level for level in range(count.bit_length()))
        for gap in (run >> level for level in range(run.bit_length()))
        for start in range(gap % run, count - gap, 2 * gap)
        for low in range(start, min(start + gap, count - gap))
        if low // (2 * run) == (low + gap) // (2 * run)
    ]
    needed, kept = {(count - 1) // 2}, []
    for pair in reversed(exchanges):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], np.int64).reshape(-1, 2)


@inline
def _vote(words: np.ndarray, every: int, targets: np.ndarray, weights: np.ndarray, accumulator: np.ndarray) -> None:
    accumulator[:] = 0
    for y in range(len(words)):
        for x in range(len(words)):
            word, origin = words[y, x], np.uint32((y * ACCUMULATOR + x) * every * LANDMARKS)
            for vote in range(targets.shape[1]):
                accumulator[origin + targets[word, vote]] += weights[word, vote]


@inline
def _blurred_down(accumulator: np.ndarray, at: int) -> Any:
    line = ACCUMULATOR * LANDMARKS
    return load(accumulator, at - line) + 2 * load(accumulator, at) + load(accumulator, at + line)


@inline
def _blur(accumulator: np.ndarray, maps: np.ndarray, peaks: np.ndarray, gains: np.ndarray) -> None:
    """Fills `maps`, the `gains` that make them probabilities, and the `peaks` of their inner rows and columns."""
    peaks[:] = -1
    gains[:] = 0
    for y in range(CELLS):
        for number, group in enumerate(GROUPS):
            at = ((y + RIM) * ACCUMULATOR + RIM) * LANDMARKS + group
            left, middle = _blurred_down(accumulator, at - LANDMARKS), _blurred_down(accumulator, at)
            total, best, best_x = splat(0), splat(-1), splat(1)
            for x in range(CELLS):
                right = _blurred_down(accumulator, at + (x + 1) * LANDMARKS)
                value = store(maps, y * ROW + x * LANDMARKS + group, left + 2 * middle + right)
                left, middle, total = middle, right, total + value
                if 0 < x < CELLS - 1 and 0 < y < CELLS - 1:
                    best, best_x = maximum(value, best), if_less(best, value, x, best_x)
                    column = _peak_at(number, COLUMNS, x)
                    highest = load(peaks, column)
                    store(peaks, column, maximum(value, highest))
                    store(peaks, column + LANES, if_less(highest, value, y, load(peaks, column + LANES)))
            store(peaks, _peak_at(number, ROWS, y), best)
            store(peaks, _peak_at(number, ROWS, y) + LANES, best_x)
            store(gains, number * LANES, load(gains, number * LANES) + total)
    for at in range(0, len(gains), LANES):
        store(gains, at, (1 - UNIFORM) / maximum(load(gains, at), 1e-12))


@inline
def _peak_at(group_number: int, axis: int, line: int) -> int:
    """Where in `peaks` a line's highest value is. Its place along the line follows."""
    return ((group_number * 2 + axis) * CELLS + line) * 2 * LANES


@inline
def _best_line(peaks: np.ndarray, group_number: int, axis: int, taken: Any) -> tuple[Any, Any, Any]:
    """The highest value in the rows or columns that are not near `taken`, its line, and its place along that."""
    best, best_line, best_along = splat(-1), splat(1), splat(1)
    for line in range(1, CELLS - 1):
        at = _peak_at(group_number, axis, line)
        value = if_less(EXCLUDED, absolute(taken - line), load(peaks, at), -1)
        best_line = if_less(best, value, line, best_line)
        best_along = if_less(best, value, load(peaks, at + LANES), best_along)
        best = maximum(value, best)
    return best, best_line, best_along


@inline
def _sub_cell_peak(before: Any, value: Any, after: Any, gain: Any) -> Any:
    return clamp((after - before) * gain / maximum((4 * value - 2 * (before + after)) * gain, 1e-6), -0.5, 0.5)


@inline
def _candidates(maps: np.ndarray, peaks: np.ndarray, gains: np.ndarray, places: np.ndarray) -> None:
    """Fills `places` (2 candidates, x and y, 68)."""
    for number, group in enumerate(GROUPS):
        gain = load(gains, number * LANES)
        best_x = best_y = splat(-CELLS)
        for candidate in range(2):
            # A cell outside the square around the first candidate is in a row or a column that misses it.
            in_row, row_y, row_x = _best_line(peaks, number, ROWS, best_y)
            in_column, column_x, column_y = _best_line(peaks, number, COLUMNS, best_x)
            best = maximum(in_row, in_column)
            is_earlier = if_less(column_y * CELLS + column_x, row_y * CELLS + row_x, 1, 0)  # which settles a tie
            takes_column = if_less(in_row, in_column, 1, if_less(in_column, in_row, 0, is_earlier))
            best_x, best_y = if_less(0, takes_column, column_x, row_x), if_less(0, takes_column, column_y, row_y)
            cell, lanes = best_y * CELLS + best_x, lane_numbers(group)
            left = gather(maps, -LANDMARKS, cell, LANDMARKS, lanes)
            right = gather(maps, LANDMARKS, cell, LANDMARKS, lanes)
            up = gather(maps, -ROW, cell, LANDMARKS, lanes)
            down = gather(maps, ROW, cell, LANDMARKS, lanes)
            at = 2 * candidate * LANDMARKS + group
            store(places, at, (best_x + _sub_cell_peak(left, best, right, gain) - (CELLS - 1) / 2) * STEP)
            store(places, at + LANDMARKS, (best_y + _sub_cell_peak(up, best, down, gain) - (CELLS - 1) / 2) * STEP)


@inline
def _cell(coordinate: Any) -> Any:
    return floor(clamp(coordinate * (1 / STEP) + CELLS / 2, 0, CELLS - 1))


@inline
def _fit(places: np.ndarray, picks: np.ndarray, solvers: np.ndarray, first: int, cameras: np.ndarray) -> None:
    """Sixteen hypotheses' columns of `cameras` (9, H): two rows of the scaled rotation, the shift and the scale."""
    count = picks.shape[1]
    p0 = p1 = p2 = q0 = q1 = q2 = shift_x = shift_y = splat(0)
    for corner in range(4):
        pick = load(picks, corner * count + first)
        landmark = floor(pick * 0.5)
        x = gather(places, 0, pick - 2 * landmark, 2 * LANDMARKS, landmark)
        y = gather(places, LANDMARKS, pick - 2 * landmark, 2 * LANDMARKS, landmark)
        at = corner * count + first
        s0, s1, s2 = load(solvers, at), load(solvers, at + 4 * count), load(solvers, at + 8 * count)
        p0, p1, p2, q0, q1, q2 = p0 + s0 * x, p1 + s1 * x, p2 + s2 * x, q0 + s0 * y, q1 + s1 * y, q2 + s2 * y
        shift_x, shift_y = shift_x + x * 0.25, shift_y + y * 0.25
    a, b, c = p0 * p0 + p1 * p1 + p2 * p2, p0 * q0 + p1 * q1 + p2 * q2, q0 * q0 + q1 * q1 + q2 * q2
    root = sqrt(maximum(a * c - b * b, 1e-12))
    scale = sqrt(a + c + 2 * root) * 0.5
    a, b, c = (a + root) / (2 * root), b / (2 * root), (c + root) / (2 * root)
    rows = (c * p0 - b * q0, c * p1 - b * q1, c * p2 - b * q2, a * q0 - b * p0, a * q1 - b * p1, a * q2 - b * p2)
    for k, value in enumerate((*rows, shift_x, shift_y, scale)):
        store(cameras, k * count + first, value)


@inline
def _probability(maps: np.ndarray, gains: np.ndarray, landmark: int, x: Any, y: Any) -> Any:
    gain = gains[landmark if landmark < GROUPS[-1] else len(gains) - LANDMARKS + landmark]
    return gather(maps, landmark, _cell(y) * CELLS + _cell(x), LANDMARKS, 0) * gain + UNIFORM / CELLS**2


@inline
def _score(
    maps: np.ndarray, gains: np.ndarray, cameras: np.ndarray, shapes: np.ndarray, points: np.ndarray, scores: np.ndarray
) -> None:
    count = len(scores)
    scores[:] = 0
    for landmark in range(LANDMARKS):
        for first in range(0, count, LANES):
            x, y = load(cameras, SHIFT_X * count + first), load(cameras, SHIFT_Y * count + first)
            for axis in range(3):
                position = load(shapes, (landmark * 3 + axis) * count + first)
                x += load(cameras, axis * count + first) * position
                y += load(cameras, (3 + axis) * count + first) * position
            # Blocks of sixteen hypotheses, so that reading one back does not stride by a power of two.
            store(points, first * 2 * LANDMARKS + 2 * landmark * LANES, x)
            store(points, first * 2 * LANDMARKS + (2 * landmark + 1) * LANES, y)
            store(scores, first, load(scores, first) + log(_probability(maps, gains, landmark, x, y)))


@inline
def _record_best(scores: np.ndarray, cameras: np.ndarray, points: np.ndarray, records: np.ndarray) -> None:
    low, high = np.float32(-1000), np.float32(0)
    for _ in range(28):  # bisects for the score that just enough hypotheses reach
        middle, reached = (low + high) / np.float32(2), splat(0)
        for first in range(0, len(scores), LANES):
            reached += if_less(load(scores, first), middle, 0, 1)
        low, high = (middle, high) if lane_sum(reached) >= len(records) else (low, middle)
    taken = 0
    for h in range(len(scores)):
        if scores[h] >= low and taken < len(records):
            for k in range(2 * LANDMARKS):
                records[taken, k] = points[h // LANES, k, h % LANES]
            x0, x1, x2 = cameras[0, h], cameras[1, h], cameras[2, h]
            y0, y1, y2 = cameras[3, h], cameras[4, h], cameras[5, h]
            scale = max(cameras[CAMERA_SCALE, h], np.float32(1e-6))
            records[taken, YAW] = math.degrees(math.atan2(x2 * scale, x0 * y1 - x1 * y0))
            records[taken, PITCH] = math.degrees(math.asin(min(max(-y2 / scale, np.float32(-1)), np.float32(1))))
            records[taken, ROLL] = math.degrees(math.atan2(y0, y1))
            records[taken, SCALE] = scale
            taken += 1


@kernel
def _agree(
    words: np.ndarray,
    every: int,
    targets: np.ndarray,
    weights: np.ndarray,
    picks: np.ndarray,
    solvers: np.ndarray,
    shapes: np.ndarray,
    top: int,
    exchanges: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    faces, count = len(words), picks.shape[1]
    medians, spread = np.empty((faces, RECORD), np.float32), np.empty((faces, 3), np.float32)
    support = np.zeros(faces, np.float32)
    accumulator = np.empty(ACCUMULATOR * ACCUMULATOR * LANDMARKS, np.float32)
    maps = np.empty(CELLS * ROW + LANES, np.float32)
    peaks = np.empty(_peak_at(len(GROUPS), 0, 0), np.float32)
    gains = np.empty(len(GROUPS) * LANES, np.float32)
    places = np.empty((2, 2, LANDMARKS), np.float32)
    cameras = np.empty((CAMERA_SCALE + 1, count), np.float32)
    scores = np.empty(count, np.float32)
    points = np.empty((count // LANES, 2 * LANDMARKS, LANES), np.float32)
    records = np.zeros((top, RECORD), np.float32)
    for face in range(faces):
        _vote(words[face], every, targets, weights, accumulator)
        _blur(accumulator, maps, peaks, gains)
        _candidates(maps, peaks, gains, places)
        for first in range(0, count, LANES):
            _fit(places, picks, solvers, first, cameras)
        _score(maps, gains, cameras, shapes, points, scores)
        _record_best(scores, cameras, points, records)
        for angle in range(3):
            total = squares = 0.0
            for h in range(top):
                value = float(records[h, YAW + angle])
                total, squares = total + value, squares + value * value
            spread[face, angle] = math.sqrt(max(squares / top - (total / top) ** 2, 0))
        for exchange in range(len(exchanges)):
            low, high = exchanges[exchange, 0] * RECORD, exchanges[exchange, 1] * RECORD
            for k in range(0, RECORD, LANES):
                a, b = load(records, low + k), load(records, high + k)
                store(records, low + k, minimum(a, b))
                store(records, high + k, maximum(a, b))
        for k in range(0, RECORD, LANES):
            store(medians, face * RECORD + k, load(records, (top - 1) // 2 * RECORD + k))
        for landmark in range(LANDMARKS):
            x, y = splat(medians[face, 2 * landmark]), splat(medians[face, 2 * landmark + 1])
            support[face] += lane_min(_probability(maps, gains, landmark, x, y)) / LANDMARKS
    return medians, spread, support
