"""Measures from totals. Each is taken over the time in which it could be seen, and is empty without enough of it."""

import math

import numpy as np

from gpuface.behaviour.events import BLINK, EYES_OFF_ROAD, HEAD_OFF_ROAD, LONG_CLOSURE, YAWN
from gpuface.behaviour.timeline import ROUNDING_S
from gpuface.behaviour.totals import ACTIVITY_PREFIX, MAX_PREFIX, MIN_PREFIX, OFF_ROAD, ZONE_MARK, Totals

MIN_SEEN_S = 2.0  # a rate or share over less is empty
DECIMALS = 4
COUNTS = (
    "blinks",
    "long_closures",
    "microsleeps",
    "sleeps",
    "yawns",
    "looks_away",
    "long_looks",
    "glances",
    "long_glances",
    "zone_changes",
    "long_distractions",
    "time_sharings",
)

Measures = dict[str, float | None]


def measures_of(totals: Totals) -> dict[str, np.ndarray]:
    """A float per span under each measure's name; NaN where it is empty."""
    measures = {"video_s": totals["video"]}
    measures |= _eye_measures(totals)
    measures["mouth_seen_s"] = totals["mouth_seen"]
    measures["yawns"] = _if_seen(totals[f"count:{YAWN}"], totals["mouth_seen"])
    measures |= _head_measures(totals)
    measures |= _attention_measures(totals)
    measures |= _glance_measures(totals, EYES_OFF_ROAD, suffix="")
    measures |= _off_road_measures(totals)
    zoned = f"count:{EYES_OFF_ROAD}{ZONE_MARK}"
    for zone in (name.removeprefix(zoned) for name in totals if name.startswith(zoned)):
        measures |= _glance_measures(totals, f"{EYES_OFF_ROAD}{ZONE_MARK}{zone}", suffix=f"_{zone}")
    doing = f"{ACTIVITY_PREFIX}doing:"
    for activity in (name.removeprefix(doing) for name in totals if name.startswith(doing)):
        measures |= _activity_measures(totals, activity)
    return measures


def without_time(measures: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For a video whose frame rate is a guess: only shares of its frames stay, as all else rests on lengths."""

    def stays(name: str) -> bool:
        return name in ("perclos", "p80") or (name.endswith("_share") and name != "attend_empty_share")

    return {name: values if stays(name) else np.full(len(values), np.nan) for name, values in measures.items()}


def is_count(name: str) -> bool:
    return name in COUNTS or name.startswith(("glances_", "long_glances_"))


def measure_rows(measures: dict[str, np.ndarray]) -> list[Measures]:
    """A dictionary per span, as files hold it: rounded, with whole counts, and None for what is empty."""
    counts = [is_count(name) for name in measures]
    rows = np.stack(list(measures.values()), axis=1).round(DECIMALS).tolist()
    return [dict(zip(measures, map(_cell, row, counts), strict=True)) for row in rows]


def _cell(value: float, whole: bool) -> float | None:
    if math.isnan(value):
        return None
    return int(value) if whole else value


def _eye_measures(totals: Totals) -> dict[str, np.ndarray]:
    seen_s, blinks = totals["eyes_seen"], totals[f"count:{BLINK}"]
    return {
        "eyes_seen_s": seen_s,
        "eyes_unclear_s": totals["eyes_unclear"],
        "p80": _per_second(totals["p80"], seen_s),
        "perclos": _per_second(totals["eyes_shut"], seen_s),
        "perclos_slow": _per_second(totals["eyes_shut_long"], seen_s),
        "blinks": _if_seen(blinks, totals["blinks_seen"]),
        "blinks_per_min": _per_second(60 * blinks, totals["blinks_seen"]),
        "blink_mean_s": _mean_length(totals, BLINK),
        "long_closures": _if_seen(totals[f"count:{LONG_CLOSURE}"], seen_s),
        "microsleeps": _if_seen(totals["microsleeps"], seen_s),
        "sleeps": _if_seen(totals["sleeps"], seen_s),
    }


def _head_measures(totals: Totals) -> dict[str, np.ndarray]:
    seen_s = totals["direction_seen"]
    return {
        "direction_seen_s": seen_s,
        "road_centre_share": _per_second(totals["head_centred"], seen_s),
        "away_share": _per_second(totals["head_off_road"], seen_s),
        "looks_away": _if_seen(totals[f"count:{HEAD_OFF_ROAD}"], seen_s),
        "look_mean_s": _if_seen(_mean_length(totals, HEAD_OFF_ROAD), seen_s),
        "look_longest_s": _if_seen(totals[f"{MAX_PREFIX}{HEAD_OFF_ROAD}"], seen_s),
        "long_looks": _if_seen(totals[f"long:{HEAD_OFF_ROAD}"], seen_s),
    }


def _attention_measures(totals: Totals) -> dict[str, np.ndarray]:
    seen_s = totals["glance_seen"]
    return {
        "attend_mean_s": _per_second(totals["attend"], seen_s),
        "attend_min_s": totals[f"{MIN_PREFIX}attend"],
        "attend_empty_share": _per_second(totals["attend_empty"], seen_s),
        "long_distractions": _if_seen(totals["long_distractions"], seen_s),
        "time_sharings": _if_seen(totals["time_sharings"], seen_s),
        "gaze_seen_s": totals["gaze_seen"],
        "gaze_centre_share": _per_second(totals["gaze_centred"], totals["gaze_seen"]),
        "glance_seen_s": seen_s,
        "head_only_share": _per_second(totals["head_only"], seen_s),
        "eyes_off_road_share": _per_second(totals[f"time:{EYES_OFF_ROAD}"], seen_s),
    }


def _glance_measures(totals: Totals, name: str, suffix: str) -> dict[str, np.ndarray]:
    seen_s = totals["glance_seen"]
    return {
        f"eyes_off_road_s{suffix}": _if_seen(totals[f"time:{name}"], seen_s),
        f"glances{suffix}": _if_seen(totals[f"count:{name}"], seen_s),
        f"glance_mean_s{suffix}": _if_seen(_mean_length(totals, name), seen_s),
        f"glance_longest_s{suffix}": _if_seen(totals[f"{MAX_PREFIX}{name}"], seen_s),
        f"long_glances{suffix}": _if_seen(totals[f"long:{name}"], seen_s),
    }


def _off_road_measures(totals: Totals) -> dict[str, np.ndarray]:
    seen_s = totals["glance_seen"]
    return {
        "long_glances": _if_seen(totals[f"long:{OFF_ROAD}"], seen_s),
        "off_road_longest_s": _if_seen(totals[f"{MAX_PREFIX}{OFF_ROAD}"], seen_s),
        "zone_changes": _if_seen(totals[f"count:{EYES_OFF_ROAD}"] - totals[f"count:{OFF_ROAD}"], seen_s),
    }


def _activity_measures(totals: Totals, name: str) -> dict[str, np.ndarray]:
    def seconds(part: str) -> np.ndarray:
        return totals[f"{ACTIVITY_PREFIX}{part}:{name}"]

    # A coder may add an activity that was not looked for. It then has a time, but no share.
    doing_s = _if_seen(seconds("doing"), seconds("seen") + seconds("doing"))
    glances_are_known = (doing_s == 0) | (seconds("glance_seen") > ROUNDING_S)
    return {
        f"{name}_s": doing_s,
        f"{name}_share": _per_second(seconds("doing_seen"), seconds("seen")),
        f"{name}_seen_s": seconds("seen"),
        f"{name}_eyes_off_road_s": np.where(glances_are_known, seconds("off_road"), np.nan),
    }


def _per_second(amount: np.ndarray, seen_s: np.ndarray) -> np.ndarray:
    return amount / np.where(seen_s >= MIN_SEEN_S - ROUNDING_S, seen_s, np.nan)


def _mean_length(totals: Totals, name: str) -> np.ndarray:
    count = totals[f"count:{name}"]
    return totals[f"length:{name}"] / np.where(count > 0, count, np.nan)


def _if_seen(amount: np.ndarray, seen_s: np.ndarray) -> np.ndarray:
    """Nothing found is 0 only where something could have been."""
    return np.where(seen_s > ROUNDING_S, amount, np.nan)
