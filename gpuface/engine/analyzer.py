"""The Python interface: clips, frames or still faces in, tables out. A batch's workers take the same route."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from gpuface.core import cuda
from gpuface.core.columns import Columns
from gpuface.core.config import Config, load_config
from gpuface.core.errors import VideoError
from gpuface.core.model import load_model
from gpuface.engine.close_up import close_up_view, read_parts
from gpuface.engine.follow import Follower
from gpuface.engine.followed import Followed
from gpuface.engine.link import Server
from gpuface.engine.loading import stage_2_runner, tune_for_cpu
from gpuface.engine.locate import Steps
from gpuface.engine.parts import WHOLE_CLIP, Part, numbered
from gpuface.engine.rows import frame_columns, head_boxes
from gpuface.engine.stills import boxed, still_columns, with_largest_face
from gpuface.engine.survey import Survey, survey
from gpuface.engine.thinning import follow_thinned
from gpuface.face.lids import shut_in_frames
from gpuface.face.runner import Runner
from gpuface.face.stage import FaceStage
from gpuface.head.detect import Detector
from gpuface.head.frozen import frozen_frames
from gpuface.video import Video, Window, open_video, windows
from gpuface.video.in_memory import InMemoryVideo

if TYPE_CHECKING:
    import pyarrow as pa

    from gpuface.notebook.clip import Clip

MARGIN_S = 1.0  # of overlap on each side of a window
CPU = torch.device("cpu")


class Analyzer:
    """Holds the model on one device. `config` is a shipped config's name or a TOML file."""

    def __init__(self, config: str | Path | Config = "default", device: str | torch.device | Server = "auto") -> None:
        self.config = load_config(config)
        model = load_model(self.config.model_path)
        self.model_hash = model.hash

        runner = stage_2_runner(model, self.config, device)
        self.stage = FaceStage(self.config.face, runner)
        # With a server, this process never touches a GPU.
        self.device = runner.device if isinstance(runner, Runner) else CPU
        self._device_name = runner.device.type if isinstance(runner, Runner) else runner.server.device.partition(":")[0]

        # Stage 1 runs where the pixels are.
        self.detector = Detector(model, self.config.head, CPU)
        if self.detector.finder:
            tune_for_cpu(self.detector.finder, model, self.config)
        self._followers = {CPU: Follower(self.config, self.detector, self.stage)}
        if self.device != CPU:
            on_gpu = Detector(model, self.config.head, self.device)
            self._followers[self.device] = Follower(self.config, on_gpu, self.stage)

    def video(self, path: str | Path, decoder: str = "auto", fps: float | None = None) -> "pa.Table":
        """The frame table of a clip, or of a folder of numbered frames at `fps`.

        If only part of it decodes, the table's metadata says why under `damage`.
        """
        with self.open(path, decoder, fps) as video:
            return self._table(*self._analyse(video))

    def clip(self, path: str | Path, decoder: str = "auto", fps: float | None = None) -> "Clip":
        """As `video`, with the clip's states, events, measures and plots."""
        from gpuface.notebook.clip import Clip

        with self.open(path, decoder, fps) as video:
            columns, _ = self._analyse(video)
            return Clip.from_frames(Path(path).name, columns, self.config.events, damage=video.damage)

    def frames(self, frames: Any, fps: float = 15) -> "pa.Table":
        """The frame table of gray (T, H, W), RGB (T, H, W, 3) or (T, 3, H, W) frames: uint8, or floats up to 1."""
        return self._table(*self._analyse(InMemoryVideo(frames, fps)))

    def faces(self, images: Iterable[Any], boxes: Any = None) -> "pa.Table":
        """The face columns for still images of any sizes: of each one's box (x, y, width, height), or largest face."""
        return self._table(self.face_columns(images, boxes), self.provenance())

    @torch.inference_mode()
    def face_columns(self, images: Iterable[Any], boxes: Any = None) -> Columns:
        stills = with_largest_face(images, self.detector, self.stage) if boxes is None else boxed(images, boxes)
        return still_columns(stills, self.stage)

    # The route from a clip to its table: open, survey, then the rows of each part.

    def open(self, path: str | Path, decoder: str = "auto", fps: float | None = None) -> Video:
        return open_video(path, decoder, self.device, fps, self.config.deblock_b_frames)

    @torch.inference_mode()
    def survey(self, video: Video) -> Survey:
        return survey(video, self.config, self.detector, self.stage)

    @torch.inference_mode()
    def rows(self, video: Video, survey: Survey, part: Part = WHOLE_CLIP) -> Iterator[Columns]:
        """Each window's rows, without `frame`. They depend on the survey and that window's frames alone."""
        view, close_up = survey.view, close_up_view(survey)
        for window in windows(video, view, self.device, MARGIN_S, part.start_s, part.stop_s, close_up):
            with cuda.working_on(self.device):
                followed = self._follow(window, survey, video.info.fps)
            frozen = frozen_frames(window.pixels, window.times, followed.heads)[window.core]
            followed = followed[window.core]
            parts = read_parts(self.stage, window, followed.faces, view, close_up)
            times = window.times[window.core]
            parts = shut_in_frames(parts, followed.faces.pitch, times)
            columns = frame_columns(followed, parts, view, self.config.face.refine)
            yield {"time_s": times} | columns | {"frozen": frozen}

    def provenance(self) -> dict[str, Any]:
        from gpuface.core.tables import provenance

        return provenance(self.config, self.model_hash) | {"device": self._device_name}

    def describe(self, video: Video, survey: Survey) -> dict[str, Any]:
        """What a table's provenance says of its clip."""
        return asdict(video.info) | {"view": survey.describe()}

    def is_sound(self) -> bool:
        """False after a CUDA fault in this process, which then has to end."""
        return cuda.is_sound(self.device)

    @torch.inference_mode()
    def head_steps(self, path: str | Path, fps: float | None = None) -> dict[str, np.ndarray]:
        """The boxes left after each step of Stage 1, as rows (K, 5) of frame, x, y, width and height."""
        boxes: dict[str, list[np.ndarray]] = {step: [] for step in Steps._fields}
        frames_done = 0
        with self.open(path, fps=fps) as video:
            survey = self.survey(video)
            for window in windows(video, survey.view, self.device, MARGIN_S):
                _, steps = self._follower(window).find(window, survey)
                core = window.core
                for step, found in steps._asdict().items():
                    own = found[(found.frame >= core.start) & (found.frame < core.stop)]
                    frame_in_clip = own.frame - core.start + frames_done
                    boxes[step].append(np.c_[frame_in_clip, head_boxes(own.heads, survey.view)])
                frames_done += core.stop - core.start
        return {step: np.concatenate(rows) for step, rows in boxes.items()}

    def _follow(self, window: Window, survey: Survey, fps: float) -> Followed:
        every = math.floor(self.config.face.fit_every_s * fps)
        if every > 1 and self.config.face.refine:
            return follow_thinned(self._follower(window), self.stage, window, survey, every)
        return self._follower(window).follow(window, survey)

    def _follower(self, window: Window) -> Follower:
        return self._followers[window.pixels.device]

    def _analyse(self, video: Video) -> tuple[Columns, dict[str, Any]]:
        """The whole table and its provenance."""
        survey = self.survey(video)
        chunks = list(numbered(self.rows(video, survey)))
        if not chunks:
            raise VideoError(video.damage or "no frame could be decoded")
        columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return columns, self.provenance() | {"video": self.describe(video, survey) | {"damage": video.damage}}

    def _table(self, columns: Columns, provenance: dict[str, Any]) -> "pa.Table":
        from gpuface.core.tables import to_arrow

        return to_arrow(columns, provenance)
