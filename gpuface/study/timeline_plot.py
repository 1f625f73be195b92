"""A clip's direction, eyes and events against time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gpuface.behaviour.events import KINDS, Event
from gpuface.behaviour.states import SEEN_FIELD, States
from gpuface.behaviour.timeline import ROUNDING_S
from gpuface.core.errors import GpufaceError
from gpuface.study.figures import literal, new_figure

HEAD_COLOUR, GAZE_COLOUR, EYES_COLOUR = "#0072b2", "#d55e00", "#222222"
EVENT_COLOUR, UNSEEN_COLOUR = "#007a58", "#cccccc"
MIN_VIEW_DEG = 20  # so that a still head does not look restless
BAR_HEIGHT = 0.7


def plot_timeline(name: str, states: States, events: list[Event], start_s: float, end_s: float) -> Figure:
    frame_ends = states.time_s + states.duration_s
    shown = np.flatnonzero((frame_ends > start_s) & (states.time_s < end_s))
    if not len(shown):
        raise GpufaceError(f"{name} has no video from {start_s:g} to {end_s:g} s")
    start_s = max(start_s, states.time_s[0])
    end_s = min(end_s, frame_ends[-1])

    figure = new_figure(10, 6)
    yaw, pitch, eyes, bars = figure.subplots(4, sharex=True, height_ratios=(1, 1, 0.8, 1.2))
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

    _draw_unseen(bars, states, start_s, end_s)
    _draw_events(bars, [event for event in events if event.end_s > start_s and event.start_s < end_s])
    bars.set(xlim=(start_s, end_s), xlabel="Time, s")
    yaw.set_title(f"{literal(name, 45)}, with angles from forward", loc="left")
    keys = [*yaw.lines, Patch(color=UNSEEN_COLOUR, label="not seen")]
    yaw.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderpad=0)
    figure.align_ylabels()
    return figure


def _draw_unseen(axes: Axes, states: States, start_s: float, end_s: float) -> None:
    """Gray all along, then white where seen, so that missing video is gray too."""
    frame_ends = states.time_s + states.duration_s
    runs_on = states.time_s[1:] <= frame_ends[:-1] + ROUNDING_S
    for row, kind in enumerate(KINDS):
        seen = getattr(states, SEEN_FIELD[kind])
        continues = seen[:-1] & seen[1:] & runs_on
        starts = states.time_s[seen & ~np.append(False, continues)]
        ends = frame_ends[seen & ~np.append(continues, False)]
        band = (row - BAR_HEIGHT / 2, BAR_HEIGHT)
        axes.broken_barh([(start_s, end_s - start_s)], band, color=UNSEEN_COLOUR, linewidth=0)
        axes.broken_barh(list(zip(starts, ends - starts, strict=True)), band, color="white", linewidth=0)


def _draw_events(axes: Axes, events: list[Event]) -> None:
    for row, kind in enumerate(KINDS):
        own = [event for event in events if event.kind == kind]
        bars = [(event.start_s, event.duration_s) for event in own]
        # The outline keeps a blink visible in an hour's plot.
        axes.broken_barh(bars, (row - BAR_HEIGHT / 2, BAR_HEIGHT), color=EVENT_COLOUR, linewidth=0.3)
    axes.set_yticks(range(len(KINDS)), KINDS)
    axes.set_ylim(len(KINDS) - 0.5, -0.5)
