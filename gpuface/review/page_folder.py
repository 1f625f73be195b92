"""The folder of a page for correcting or coding: index.html with its script, an overview, and a script for each clip.

A page opened from disk may not fetch files, but it may load scripts, so its data is written as calls.
"""

import base64
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from gpuface.behaviour.states import DIRECTIONS, KINDS
from gpuface.core.activities import SHIPPED_ACTIVITIES
from gpuface.core.errors import ForeignFileError, GpufaceError
from gpuface.core.event_settings import OTHER_ZONE, OWN_NAME, EventSettings
from gpuface.core.files import atomic_path, relative_url
from gpuface.store.corrections import BUILT_IN_NAME

PAGE = Path(__file__).with_name("page")
SCRIPTS = ("common", "logbook", "items", "coding", "player", "view", "timelines", "panels", "list", "commands")
MAX_CLIPS = 10_000  # on one page, which keeps its overview to a few megabytes
CLIP_FILE = re.compile(r"[0-9a-f]{12}\.(js|json|mp4)")
MARK = b'<meta name="generator" content="gpuface">'

Json = dict[str, Any]


class PageFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = path / "index.html"

    def has_page(self) -> bool:
        return self.index.is_file() and MARK in self.index.read_bytes()

    def check(self, handed_over: bool) -> None:
        """Refuse to replace someone else's page, or to hand over a folder that holds other things."""
        if self.has_page():
            return
        if self.index.exists():
            raise ForeignFileError(self.index)
        if handed_over and self.path.exists() and (self.path.is_file() or any(self.path.iterdir())):
            raise GpufaceError(f"{self.path} holds something else: give -o a new or empty folder")

    def write_page(self) -> None:
        scripts = ['"use strict";\n', *((PAGE / f"{name}.js").read_text("utf-8") for name in SCRIPTS)]
        texts = {name: (PAGE / name).read_text("utf-8") for name in ("review.css", self.index.name)}
        for name, text in ({"page.js": "\n".join(scripts)} | texts).items():  # the index last, as it needs the rest
            with atomic_path(self.path / name) as temporary:
                temporary.write_text(text, "utf-8")

    def script(self, clip_id: str) -> Path:
        return self.path / "clips" / f"{clip_id}.js"

    def video(self, clip_id: str) -> Path:
        return self.path / "clips" / f"{clip_id}.mp4"

    def url_of(self, video: Path) -> str:
        # The time keeps a browser from showing its cached copy of a video that was drawn again.
        return f"{relative_url(video, self.path)}?{video.stat().st_mtime_ns}"

    def write_clip(self, clip_id: str, data: Json) -> None:
        _write_call(self.script(clip_id), "clipLoaded", data | {"id": clip_id})

    def write_overview(self, overview: Json) -> None:
        vocabulary: Json = {"kinds": KINDS, "activities": SHIPPED_ACTIVITIES, "directions": DIRECTIONS}
        vocabulary["takenNames"] = f"{OWN_NAME.pattern}|{BUILT_IN_NAME.pattern}"
        _write_call(self.path / "overview.js", "overviewLoaded", vocabulary | overview)

    def read_overview(self) -> Json:
        """The overview as it was written, or {} if there is none."""
        try:
            text = (self.path / "overview.js").read_text()
            return json.loads(text.removeprefix("overviewLoaded(").removesuffix(");\n"))
        except (FileNotFoundError, ValueError):
            return {}

    def remove_clips_but(self, clip_ids: Collection[str]) -> None:
        for path in self.path.glob("clips/*"):
            if CLIP_FILE.fullmatch(path.name) and path.stem not in clip_ids:
                path.unlink(missing_ok=True)


def _write_call(path: Path, function: str, data: Json) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(f"{function}({json.dumps(data, separators=(',', ':'))});\n")


def clip_basics(starts_s: np.ndarray, ends_s: np.ndarray, shown_s: np.ndarray, settings: EventSettings) -> Json:
    """What every clip's script holds: its zones, when each frame begins and ends, and when the video shows it."""
    times = {"starts": starts_s, "ends": ends_s}
    if not np.array_equal(starts_s, shown_s):
        times["shown"] = shown_s
    zones = [*settings.zones, OTHER_ZONE] if settings.zones else []
    return {name: packed(np.rint(1000 * seconds), "<u4") for name, seconds in times.items()} | {"zones": zones}


def packed(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
