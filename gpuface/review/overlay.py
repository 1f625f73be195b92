"""The videos that people watch: a clip with its results drawn on it, or a plain excerpt. Browsers play both."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from gpuface.batch.findings import states_of
from gpuface.behaviour.states import States
from gpuface.behaviour.timeline import Timeline
from gpuface.core.errors import GpufaceError, VideoError
from gpuface.core.files import atomic_path
from gpuface.review.drawing import MAX_HEIGHT, SHOWN_STATES, Painter
from gpuface.store.clip import CHANGED, StoredClip
from gpuface.store.layout import Extra
from gpuface.video import Video, View
from gpuface.video.reader import Reader

TICK_S = Fraction(1, 90000)
TIME_TOLERANCE_S = 0.005
OVERLAY_CRF, EXCERPT_CRF = 25, 21  # an excerpt has no close-up, so its eyelids must survive compression
EXCERPT_HEIGHT = 720  # a view of twice this height is halved
MAX_EVEN_RATIO = 1.25  # of the longest interval between frames to the shortest

TimedPicture = tuple[float, np.ndarray]


def has_overlay(clip: StoredClip, any_states: bool = False) -> bool:
    """Whether the stored overlay shows the clip's present results; with `any_states`, at least its frame table."""
    stored = _stored_signature(clip.path(Extra.OVERLAY))
    is_of_table = stored.startswith(f"gpuface {clip.table_id} ")
    return is_of_table and (any_states or stored == _signature(clip, states_of(clip)))


def ensure_overlay(clip: StoredClip, anonymous: bool = False) -> Path:
    """Draw the overlay unless it is up to date. An `anonymous` one is drawn without opening the video."""
    extra = Extra.ANONYMOUS_OVERLAY if anonymous else Extra.OVERLAY
    states = states_of(clip)
    signature = _signature(clip, states)
    if _stored_signature(clip.path(extra)) == signature:
        return clip.path(extra)
    view = _view(clip, MAX_HEIGHT)
    painter = Painter(clip.frames(), states, view)
    rows, shown_s = overlay_rows(clip, states)
    painted = map(painter.paint, rows.tolist(), [None] * len(rows) if anonymous else _pictures(clip, view, states))
    with clip.writing(extra) as temporary:
        _encode(temporary, zip(shown_s, painted, strict=True), clip.info["fps"], OVERLAY_CRF, signature)
    return clip.path(extra)


def write_excerpt(clip: StoredClip, video: Video, start_s: float, stop_s: float, path: Path) -> np.ndarray:
    """Write part of the driver's view with no marks, on a clock that starts at 0. Gives its frames' true times."""
    view = _view(clip, EXCERPT_HEIGHT)
    height, width = (length + length % 2 for length in view.shape)  # H.264 in 4:2:0 has no odd sizes
    times_s: list[float] = []

    def pictures() -> Iterator[TimedPicture]:
        for time_s, picture in video.frames(view, start_s, stop_s):
            times_s.append(time_s)
            yield time_s - times_s[0], cv2.cvtColor(cv2.resize(picture, (width, height)), cv2.COLOR_GRAY2RGB)
        if not times_s:
            raise VideoError(f"the video has no frame from {start_s:g} to {stop_s:g} s")

    with atomic_path(path) as temporary:
        _encode(temporary, pictures(), clip.info["fps"], EXCERPT_CRF)
    return np.array(times_s)


def overlay_rows(clip: StoredClip, states: States) -> tuple[np.ndarray, np.ndarray]:
    """The rows that an overlay shows, and when it shows each.

    That is every row at its own time, unless only some spans were analysed: those then follow one another.
    """
    if not clip.info.get("spans"):
        return np.arange(len(states)), states.time_s
    rows = np.flatnonzero(states.duration_s > 0)
    return rows, np.cumsum(states.duration_s[rows]) - states.duration_s[rows]


def browsers_play_source(clip: StoredClip) -> bool:
    """Whether the source is 8-bit H.264 in MP4, in which a browser finds each frame at its time in the table."""
    if clip.source.suffix.lower() not in (".mp4", ".m4v") or clip.source.is_dir() or clip.info.get("spans"):
        return False
    with suppress(av.FFmpegError, OSError, GpufaceError), Reader(clip.source) as reader:
        intervals = np.diff(clip.frames(["time_s"])["time_s"])
        is_uneven = len(intervals) > 0 and intervals.max() > MAX_EVEN_RATIO * intervals.min()
        # Chromium finds key frames by decoding time. With B-frames at an uneven rate, it overshoots by a frame or two.
        overshoots = reader.codec.has_b_frames and is_uneven
        return (
            (reader.format, reader.codec.name) == ("mov", "h264")
            and reader.codec.pix_fmt in ("yuv420p", "yuvj420p")
            and len(reader.container.streams.video) == 1
            and not reader.stream.start_time
            and not overshoots
        )
    return False


def _view(clip: StoredClip, height: int) -> View:
    """The driver's view, upright, and halved for as long as it stays this high."""
    survey = clip.info["view"]
    region = survey.get("region") or (0, 0, clip.info["width"], clip.info["height"])
    view = replace(View(*region), turn=survey.get("turn", 0))
    while view.shape[0] >= 2 * height:
        view = replace(view, shrink=2 * view.shrink)
    return view


def _pictures(clip: StoredClip, view: View, states: States) -> Iterator[np.ndarray]:
    """The picture of each row that is shown. Marks on any other would mislead, so its time must be the row's."""
    times_s = states.time_s
    runs = [(0, len(times_s))]
    if clip.info.get("spans"):
        runs = list(zip(*Timeline(times_s).runs(states.duration_s > 0), strict=True))
    with clip.open_video() as video:
        clip.check_source()
        for first, stop in runs:
            start_s = max(times_s[first] - TIME_TOLERANCE_S, 0)
            frames = video.frames(view, start_s, times_s[stop - 1] + TIME_TOLERANCE_S)
            for row_time_s in times_s[first:stop]:
                time_s, picture = next(frames, (math.inf, None))
                if picture is None or abs(time_s - row_time_s) > TIME_TOLERANCE_S:
                    raise VideoError(CHANGED)
                yield picture


def _encode(path: Path, pictures: Iterable[TimedPicture], fps: float | None, crf: int, signature: str = "") -> None:
    """Write RGB pictures of one size as H.264, each at the time that comes with it."""
    fps = fps or 15
    # A key frame a second and none that depend on later ones, for quick seeks and steps.
    options = {"preset": "superfast", "crf": str(crf), "g": str(max(round(fps), 1)), "bf": "0"}
    with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "+faststart"}) as container:
        container.metadata["comment"] = signature
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        stream.pix_fmt = "yuv420p"
        stream.time_base = stream.codec_context.time_base = TICK_S
        tick = -1
        for time_s, picture in pictures:
            if tick < 0:
                stream.height, stream.width, _ = picture.shape
            tick = max(round(time_s / TICK_S), tick + 1)
            planes: np.ndarray = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts, frame.time_base = tick, TICK_S
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _signature(clip: StoredClip, states: States) -> str:
    """A text that is kept in the video, to tell later whether what it shows has changed."""
    digest = hashlib.blake2b(" ".join([*states.zone, *states.activities]).encode(), digest_size=6)
    shown = [getattr(states, name) for name in SHOWN_STATES] + [one.doing for one in states.activities.values()]
    for values in shown:
        digest.update(values.astype(np.float16).tobytes())
    return f"gpuface {clip.table_id} {digest.hexdigest()}"


def _stored_signature(path: Path) -> str:
    with suppress(av.FFmpegError, OSError), av.open(str(path.absolute())) as container:
        return container.metadata.get("comment", "")
    return ""
