"""Measures from totals. Each is taken over the time in which it could be seen, and is empty without enough of it."""

import math

import numpy as np

from gpuface.behaviour.events import BLINK, EYES_OFF_ROAD, HEAD_OFF_ROAD, LONG_CLOSURE, YAWN
from gpuface.behaviour.timeline import ROUNDING_S
from gpuface.behaviour.totals import ACTIVITY, OFF_ROAD, ZONE, Totals

MIN_SEEN_S = 2.0  # a rate or share over less is empty
DECIMALS = 4
COUNTS = {"blinks", "long_closures", "microsleeps", "sleeps", "yawns", "looks_away", "long_looks", "glances"}
COUNTS |= {"long_glances", "zone_changes", "long_distractions", "time_sharings"}

Measures = dict[str, float | None]


class _Over:
    """Reads totals as measures over the time that one of them gives. Nothing found is 0 only where there is some."""

    def __init__(self, totals: Totals, seen: str) -> None:
        self._totals, self.seen_s = totals, totals[seen]

    def total(self, name: str) -> np.ndarray:
        return np.where(self.seen_s > ROUNDING_S, self._totals[name], np.nan)

    def share(self, name: str) -> np.ndarray:
        return self._totals[name] / np.where(self.seen_s >= MIN_SEEN_S - ROUNDING_S, self.seen_s, np.nan)

    def mean_length(self, kind: str) -> np.ndarray:
        count = self.total(f"count:{kind}")
        return self._totals[f"length:{kind}"] / np.where(count > 0, count, np.nan)


def measures_of(totals: Totals) -> dict[str, np.ndarray]:
    """A float per span under each measure's name; NaN where it is empty."""
    parts = ("eyes", "blinks", "mouth", "direction", "gaze", "glance")
    eyes, blinks, mouth, head, gaze, glance = (_Over(totals, f"{part}_seen") for part in parts)
    measures = {
        "video_s": totals["video"],
        "eyes_seen_s": eyes.seen_s,
        "eyes_unclear_s": totals["eyes_unclear"],
        "p80": eyes.share("p80"),
        "perclos": eyes.share("eyes_shut"),
        "perclos_slow": eyes.share("eyes_shut_long"),
        "blinks": blinks.total(f"count:{BLINK}"),
        "blinks_per_min": 60 * blinks.share(f"count:{BLINK}"),
        "blink_mean_s": blinks.mean_length(BLINK),
        "long_closures": eyes.total(f"count:{LONG_CLOSURE}"),
        "microsleeps": eyes.total("microsleeps"),
        "sleeps": eyes.total("sleeps"),
        "mouth_seen_s": mouth.seen_s,
        "yawns": mouth.total(f"count:{YAWN}"),
        "direction_seen_s": head.seen_s,
        "road_centre_share": head.share("head_centred"),
        "away_share": head.share("head_off_road"),
        "looks_away": head.total(f"count:{HEAD_OFF_ROAD}"),
        "look_mean_s": head.mean_length(HEAD_OFF_ROAD),
        "look_longest_s": head.total(f"max:{HEAD_OFF_ROAD}"),
        "long_looks": head.total(f"long:{HEAD_OFF_ROAD}"),
        "attend_mean_s": glance.share("attend"),
        "attend_min_s": totals["min:attend"],
        "attend_empty_share": glance.share("attend_empty"),
        "long_distractions": glance.total("long_distractions"),
        "time_sharings": glance.total("time_sharings"),
        "gaze_seen_s": gaze.seen_s,
        "gaze_centre_share": gaze.share("gaze_centred"),
        "glance_seen_s": glance.seen_s,
        "head_only_share": glance.share("head_only"),
        "eyes_off_road_share": glance.share(f"time:{EYES_OFF_ROAD}"),
        "off_road_longest_s": glance.total(f"max:{OFF_ROAD}"),
        "zone_changes": glance.total(f"count:{EYES_OFF_ROAD}") - totals[f"count:{OFF_ROAD}"],
    }
    zones = {f"_{zone}": ZONE + zone for zone in _after(f"count:{ZONE}", totals)}
    for suffix, kind in ({"": EYES_OFF_ROAD} | zones).items():
        measures[f"eyes_off_road_s{suffix}"] = glance.total(f"time:{kind}")
        measures[f"glances{suffix}"] = glance.total(f"count:{kind}")
        measures[f"glance_mean_s{suffix}"] = glance.mean_length(kind)
        measures[f"glance_longest_s{suffix}"] = glance.total(f"max:{kind}")
        measures[f"long_glances{suffix}"] = glance.total(f"long:{kind if suffix else OFF_ROAD}")
    for name in _after(f"{ACTIVITY}doing:", totals):
        # A coder may add an activity that was not looked for. It then has a time, but no share.
        seen, known, judged = (_Over(totals, f"{ACTIVITY}{part}:{name}") for part in ("seen", "known", "judged"))
        measures[f"{name}_s"] = known.total(f"{ACTIVITY}doing:{name}")
        measures[f"{name}_share"] = seen.share(f"{ACTIVITY}doing_seen:{name}")
        measures[f"{name}_seen_s"] = seen.seen_s
        off_road_s = judged.total(f"{ACTIVITY}off_road:{name}")
        measures[f"{name}_eyes_off_road_s"] = np.where(measures[f"{name}_s"] == 0, 0, off_road_s)
    return measures


def without_time(measures: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For a video whose frame rate is a guess: only shares of its frames stay, as all else rests on lengths."""
    shares = {"perclos", "p80", *(name for name in measures if name.endswith("_share"))} - {"attend_empty_share"}
    return {name: values if name in shares else np.full(len(values), np.nan) for name, values in measures.items()}


def measure_rows(measures: dict[str, np.ndarray]) -> list[Measures]:
    """A dictionary per span, as files hold it: rounded, with whole counts, and None for what is empty."""
    columns = []
    for name, values in measures.items():
        number = int if name in COUNTS or name.startswith(("glances_", "long_glances_")) else float
        columns.append([None if math.isnan(value) else number(value) for value in values.round(DECIMALS).tolist()])
    return [dict(zip(measures, row, strict=True)) for row in zip(*columns, strict=True)]


def _after(prefix: str, totals: Totals) -> list[str]:
    return [name.removeprefix(prefix) for name in totals if name.startswith(prefix)]
