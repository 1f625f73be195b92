"""Figures that need no window and no pyplot: what all share, a timeline, and a gaze map. Importing this is slow."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Patch, Rectangle
from matplotlib.ticker import MultipleLocator
from pydantic import ValidationError

from gpuface.behaviour.states import EYES_OFF_ROAD, Event, States, directions
from gpuface.behaviour.timeline import ROUNDING_S
from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings, Zone
from gpuface.study.spans import Spans

DPI = 110
MAX_LEVEL_LETTERS = 36  # names along an axis that are longer together are slanted

HEAD_COLOUR, GAZE_COLOUR, EYES_COLOUR = "#0072b2", "#d55e00", "#222222"
EVENT_COLOUR, UNSEEN_COLOUR = "#007a58", "#cccccc"
MIN_VIEW_DEG = 20  # so that a still head does not look restless
BAR_HEIGHT = 0.7

CELL_DEG = 2
EDGES = np.arange(-180 - CELL_DEG / 2, 180 + CELL_DEG, CELL_DEG)
MIN_MAP_DEG = (50, 30)  # yaw and pitch to each side of forward
ZONE_COLOUR, GLANCE_COLOUR = "#d55e00", "#222222"


class Plot(Figure):
    """A figure that shows itself in a notebook, which a plain one does only once pyplot has drawn something."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def new_figure(width: float, height: float) -> Plot:
    """The size is in inches."""
    return Plot((width, height), dpi=DPI, layout="constrained")


def new_panels(count: int, across: int) -> tuple[Plot, list[Axes]]:
    across = min(across, count)
    down = math.ceil(count / across)
    figure = new_figure(max(4.2 * across, 6), 3.2 * down + 0.3)
    grid = figure.add_gridspec(down, across, hspace=0.08)
    return figure, [figure.add_subplot(grid[place]) for place in range(count)]


def label_places(axes: Axes, names: Sequence[str], counts: Sequence[str]) -> None:
    """Name the places 0, 1, 2, … along the x axis, each with its count below it."""
    labels = [f"{literal(name.strip() or '(empty)', 24)}\n{count}" for name, count in zip(names, counts, strict=True)]
    axes.set_xlim(-0.6, len(labels) - 0.4)
    if sum(max(map(len, label.splitlines())) for label in labels) <= MAX_LEVEL_LETTERS:
        axes.set_xticks(range(len(labels)), labels)
    else:
        labels = [label.replace("\n", ", ") for label in labels]
        axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor", fontsize="x-small")


def literal(text: str, max_length: int = 40) -> str:
    """A user's text as a label. Between dollar signs, Matplotlib would take it for a formula."""
    shortened = text if len(text) <= max_length else "…" + text[1 - max_length :]
    return shortened.replace("$", r"\$")


def plot_timeline(name: str, states: States, events: list[Event], start_s: float, end_s: float) -> Figure:
    frame_ends = states.time_s + states.duration_s
    shown = np.flatnonzero((frame_ends > start_s) & (states.time_s < end_s) & (states.duration_s > 0))
    if not len(shown):
        raise GpufaceError(f"{name} has no video from {start_s:g} to {end_s:g} s")
    start_s = max(start_s, states.time_s[states.duration_s > 0][0])
    end_s = min(end_s, frame_ends[states.duration_s > 0][-1])

    rows = len(states.kinds)
    figure = new_figure(10, 4.6 + 0.28 * rows)
    yaw, pitch, eyes, bars = figure.subplots(4, sharex=True, height_ratios=(1, 1, 0.8, 0.24 * rows))
    after_missing_video = np.flatnonzero(states.time_s[shown[1:]] > frame_ends[shown[:-1]] + ROUNDING_S) + 1

    def draw(axes: Axes, values: np.ndarray, colour: str, label: str) -> None:
        times = np.insert(states.time_s[shown], after_missing_video, np.nan)
        heights = np.insert(values[shown], after_missing_video, np.nan)
        axes.plot(times, heights, color=colour, linewidth=1, label=label)
        axes.grid(alpha=0.3)

    draw(yaw, states.head_yaw_from_forward, HEAD_COLOUR, "head")
    draw(yaw, states.gaze_yaw_from_forward, GAZE_COLOUR, "gaze")
    yaw.set_ylabel("Yaw, °\n← left  right →")
    draw(pitch, states.head_pitch_from_forward, HEAD_COLOUR, "head")
    draw(pitch, states.gaze_pitch_from_forward, GAZE_COLOUR, "gaze")
    pitch.set_ylabel("Pitch, °\n← down  up →")
    for axes in (yaw, pitch):
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, -MIN_VIEW_DEG), max(high, MIN_VIEW_DEG))
    pitch.invert_yaxis()
    draw(eyes, states.openness, EYES_COLOUR, "eyes")
    eyes.set_ylabel("Eyelids\n1 is open")
    eyes.set_ylim(-0.05, max(eyes.get_ylim()[1], 1.1))

    _draw_events(bars, states, events, start_s, end_s)
    yaw.set_title(f"{literal(name, 45)}, with angles from forward", loc="left")
    keys = [*yaw.lines, Patch(color=UNSEEN_COLOUR, label="not seen")]
    yaw.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderpad=0)
    figure.align_ylabels()
    return figure


def _draw_events(axes: Axes, states: States, events: list[Event], start_s: float, end_s: float) -> None:
    """Paint each kind's row gray, white where it was seen, and then its events. So missing video is gray too."""
    for row, kind in enumerate(states.kinds):
        band = (row - BAR_HEIGHT / 2, BAR_HEIGHT)
        seen = Spans.of_frames(states, states.seen(kind))
        own = [event for event in events if event.kind == kind and event.end_s > start_s and event.start_s < end_s]
        axes.broken_barh([(start_s, end_s - start_s)], band, color=UNSEEN_COLOUR, linewidth=0)
        axes.broken_barh(list(zip(seen.starts, seen.durations, strict=True)), band, color="white", linewidth=0)
        # The outline keeps a blink visible in an hour's plot.
        axes.broken_barh([(event.start_s, event.duration_s) for event in own], band, color=EVENT_COLOUR, linewidth=0.3)
    axes.set_yticks(range(len(states.kinds)), [literal(kind, 20) for kind in states.kinds])
    axes.set(xlim=(start_s, end_s), ylim=(len(states.kinds) - 0.5, -0.5), xlabel="Time, s")


def plot_gaze(
    title: str, clips: Iterable[tuple[States, list[Event]]], settings: EventSettings, zones: Mapping[str, Any] | None
) -> Figure:
    """Plot where the gaze fell, as the driver sees it, with the zones. One clip is in memory at a time."""
    boxes = settings.zones if zones is None else _checked_zones(zones)
    seconds = np.zeros((len(EDGES) - 1, len(EDGES) - 1))  # (pitch, yaw)
    by_head_s = 0.0
    glances = []
    for states, events in clips:
        yaw, pitch = directions(states).T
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
    glance_yaws, glance_pitches = np.reshape(glances, (-1, 2)).T
    axes.plot(glance_yaws, glance_pitches, "X", color=GLANCE_COLOUR, mec="white", markersize=9, label="a glance")
    road_size = (2 * settings.glance_yaw_deg, 2 * settings.glance_pitch_deg)
    axes.add_patch(Ellipse((0, 0), *road_size, fill=False, linestyle="--", color="gray", label="the road"))
    for name, zone in boxes.items():
        _draw_zone(axes, name, zone)
    _frame_view(axes, seconds, boxes.values())
    by_head = f"; {by_head_s / seconds.sum():.0%} by the head alone" if by_head_s else ""
    axes.set_title(f"{literal(title)}: {seconds.sum():,.0f} s{by_head}", loc="left")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
    return figure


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
    """Fit the axes around all the gaze and every zone, with up at the top."""
    rows, columns = seconds.nonzero()
    yaws = [*EDGES[columns], -MIN_MAP_DEG[0], MIN_MAP_DEG[0]]
    pitches = [*EDGES[rows], -MIN_MAP_DEG[1], MIN_MAP_DEG[1]]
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
