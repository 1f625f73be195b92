"""Where the gaze fell, as the driver sees it, with the zones drawn on it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Rectangle
from matplotlib.ticker import MultipleLocator
from pydantic import ValidationError

from gpuface.behaviour.events import EYES_OFF_ROAD, Event
from gpuface.behaviour.states import States
from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings, Zone
from gpuface.study.figures import literal, new_figure

CELL_DEG = 2
EDGES = np.arange(-180 - CELL_DEG / 2, 180 + CELL_DEG, CELL_DEG)
MIN_VIEW_DEG = (50, 30)  # yaw and pitch to each side of forward
ZONE_COLOUR, GLANCE_COLOUR = "#d55e00", "#222222"


def plot_gaze(
    title: str,
    clips: Iterable[tuple[States, list[Event]]],
    settings: EventSettings,
    zones: Mapping[str, Any] | None = None,
) -> Figure:
    """Holds one of the clips in memory at a time."""
    boxes = settings.zones if zones is None else _checked_zones(zones)
    seconds = np.zeros((len(EDGES) - 1, len(EDGES) - 1))  # (pitch, yaw)
    by_head_s = 0.0
    glances = []
    for states, events in clips:
        yaw, pitch = _directions(states)
        known = np.isfinite(yaw + pitch)
        seconds += np.histogram2d(pitch[known], yaw[known], [EDGES, EDGES], weights=states.duration_s[known])[0]
        by_head_s += states.duration_s[known & states.head_only].sum()
        for event in events:
            if event.kind == EYES_OFF_ROAD and known[event.frames].any():
                glances.append((np.nanmedian(yaw[event.frames]), np.nanmedian(pitch[event.frames])))
    if not seconds.any():
        raise GpufaceError(f"{title} has no direction from forward to plot: see its flags")

    figure = new_figure(9, 5.5)
    axes = figure.subplots()
    _draw_time(axes, seconds)
    axes.plot(
        *np.reshape(glances, (-1, 2)).T,
        "X",
        color=GLANCE_COLOUR,
        markeredgecolor="white",
        markersize=9,
        label="a glance",
    )
    road_size = (2 * settings.glance_yaw_deg, 2 * settings.glance_pitch_deg)
    axes.add_patch(Ellipse((0, 0), *road_size, fill=False, linestyle="--", color="gray", label="the road"))
    for name, zone in boxes.items():
        _draw_zone(axes, name, zone)
    _frame_view(axes, seconds, boxes.values())
    by_head = f"; {by_head_s / seconds.sum():.0%} by the head alone" if by_head_s else ""
    axes.set_title(f"{literal(title)}: {seconds.sum():,.0f} s{by_head}", loc="left")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
    return figure


def _directions(states: States) -> tuple[np.ndarray, np.ndarray]:
    """The gaze, or the head where glances were judged by it."""
    yaw = np.where(states.head_only, states.head_yaw_from_forward, states.gaze_yaw_from_forward)
    pitch = np.where(states.head_only, states.head_pitch_from_forward, states.gaze_pitch_from_forward)
    return yaw, pitch


def _checked_zones(zones: Mapping[str, Any]) -> dict[str, Zone]:
    try:
        return EventSettings.model_validate({"zones": zones}).zones
    except ValidationError as error:
        problem = error.errors()[0]
        raise GpufaceError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def _draw_time(axes: Axes, seconds: np.ndarray) -> None:
    # Logarithmic, as the road takes most of the time. The floor keeps a single frame from being white.
    scale = LogNorm(seconds[seconds > 0].min() / 4, seconds.max())
    cells = axes.pcolormesh(EDGES, EDGES, np.ma.masked_equal(seconds, 0), norm=scale, cmap="Blues", rasterized=True)
    axes.figure.colorbar(cells, label=f"Seconds in each {CELL_DEG}° square", format="%g", shrink=0.7)


def _draw_zone(axes: Axes, name: str, zone: Zone) -> None:
    (left, right), (top, bottom) = zone.yaw, zone.pitch
    axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=ZONE_COLOUR, linewidth=1.5))
    axes.annotate(literal(name), (left, top), (3, -3), textcoords="offset points", va="top", color=ZONE_COLOUR)


def _frame_view(axes: Axes, seconds: np.ndarray, zones: Iterable[Zone]) -> None:
    """Around all the gaze and every zone, with up at the top."""
    rows, columns = seconds.nonzero()
    yaws = [*EDGES[columns], -MIN_VIEW_DEG[0], MIN_VIEW_DEG[0]]
    pitches = [*EDGES[rows], -MIN_VIEW_DEG[1], MIN_VIEW_DEG[1]]
    for zone in zones:
        yaws += zone.yaw
        pitches += zone.pitch
    margin = 3 * CELL_DEG
    axes.set_xlim(min(yaws) - margin, max(yaws) + margin)
    axes.set_ylim(max(pitches) + margin, min(pitches) - margin)
    axes.set_xlabel("Yaw from forward, °\n← the driver's left     right →")
    axes.set_ylabel("Pitch from forward, °\n← down     up →")
    axes.set_aspect("equal")
    axes.xaxis.set_major_locator(MultipleLocator(10))
    axes.yaxis.set_major_locator(MultipleLocator(10))
    axes.grid(alpha=0.3)
