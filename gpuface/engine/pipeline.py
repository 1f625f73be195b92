"""The route from a clip to the rows of its frame table: open it, survey it, then follow the driver window by window."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gpuface.activity.model import model_folder
from gpuface.activity.pictures import PictureEmbedder
from gpuface.core import cuda
from gpuface.core.activities import EMBEDDING
from gpuface.core.columns import Columns
from gpuface.core.config import Config, load_config, provenance
from gpuface.core.devices import CPU_SERVER, is_auto, resolve_devices
from gpuface.core.errors import GpufaceError, VideoError
from gpuface.core.model import Model, load_model
from gpuface.engine.activities import ActivityWatcher
from gpuface.engine.follow import Follower, Steps
from gpuface.engine.link import Link, Server, new_secret
from gpuface.engine.parts import MARGIN_S, WHOLE_CLIP, Part, numbered
from gpuface.engine.rows import close_up_view, frame_columns, head_boxes, read_parts
from gpuface.engine.selfcheck import checked_embedder, checked_runner
from gpuface.engine.stills import still_columns
from gpuface.engine.survey import Survey, survey, with_driver
from gpuface.face.stage import FaceStage, Runner
from gpuface.head.detect import Detector
from gpuface.head.frozen import frozen_frames
from gpuface.kernels.eight_bit import has_eight_bit, to_eight_bit
from gpuface.video import Segment, Video, open_video, windows

CPU = torch.device("cpu")


class Engine:
    """Holds the model on one device. `config` is a shipped config's name or a TOML file."""

    def __init__(
        self,
        config: str | Path | Config = "default",
        device: str | torch.device | Server = "auto",
        activities: bool = False,
    ) -> None:
        self.config = load_config(config)
        model = load_model(self.config.model_path)
        self.model_hash = model.hash

        runner = _stage_2_runner(model, self.config, device, activities)
        self.watcher = ActivityWatcher(self.config.events, _picture_runner(self.config, runner)) if activities else None
        self._activity_model = {"activity_model_hash": self.watcher.model_hash} if self.watcher else {}
        self.stage = FaceStage(self.config.face, runner)
        # With a server, this process never touches a GPU.
        self.device = runner.device if isinstance(runner, Runner) else CPU
        self.runs_on_the_cpu = isinstance(runner, Runner) and runner.device == CPU  # then threads may share it
        device_name = runner.device.type if isinstance(runner, Runner) else runner.server.device.partition(":")[0]
        self._computed_with = {"device": device_name, "arithmetic": runner.arithmetic}

        # Stage 1 runs where the pixels are.
        self.detector = Detector(model, self.config.head, CPU)
        if self.detector.finder and self.config.eight_bit:
            to_eight_bit(self.detector.finder, model.part("ranges"))
        self._followers = {CPU: Follower(self.config, self.detector, self.stage)}
        if self.device != CPU:
            on_gpu = Detector(model, self.config.head, self.device)
            self._followers[self.device] = Follower(self.config, on_gpu, self.stage)

    def analyse(self, video: Video) -> tuple[Columns, dict[str, Any]]:
        """Returns the whole frame table of an open clip, and its provenance."""
        survey = self.survey(video)
        chunks = list(numbered(self.rows(video, survey)))
        if not chunks:
            raise VideoError(video.damage or "no frame could be decoded")
        columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return columns, self.provenance() | {"video": self.describe(video, survey) | {"damage": video.damage}}

    def clip_columns(self, path: str | Path) -> Columns:
        with self.open(path) as video:
            columns, _ = self.analyse(video)
        return columns

    @torch.inference_mode()
    def face_columns(self, images: Iterable[Any], boxes: Any = None) -> Columns:
        return still_columns(images, boxes, self.detector, self.stage, self.watcher)

    @torch.inference_mode()
    def open(
        self,
        path: str | Path,
        decoder: str = "auto",
        fps: float | None = None,
        stream: int | None = None,
        segments: Sequence[Segment] = (),
    ) -> Video:
        """Opens the video stream that is named here or in the config, or else the one that shows the driver."""
        named = self.config.view.stream if stream is None else stream
        opener = partial(open_video, path, decoder, self.device, fps, self.config.deblock_b_frames, segments=segments)
        largest = opener(stream=named)
        if named is not None or len(largest.streams) == 1:
            return largest
        with ExitStack() as stack:
            videos = [stack.enter_context(largest)]
            for other in largest.streams[1:]:
                with suppress(VideoError):  # such as a thumbnail track in a codec that cannot be read
                    videos.append(stack.enter_context(opener(stream=other)))
            chosen = with_driver(videos, self.config, self.detector, self.stage)
        return opener(stream=chosen.info.stream)

    @torch.inference_mode()
    def survey(self, video: Video) -> Survey:
        return survey(video, self.config, self.detector, self.stage)

    @torch.inference_mode()
    def rows(self, video: Video, survey: Survey, part: Part = WHOLE_CLIP) -> Iterator[Columns]:
        """Yields each window's rows, without `frame`. They depend on the survey and that window's frames alone."""
        view, close_up = survey.view, close_up_view(survey)
        for window in windows(video, view, self.device, part.margin_s, part.start_s, part.stop_s, close_up):
            with cuda.working_on(self.device):
                followed = self._followers[window.pixels.device].follow(window, survey, video.info.fps)
            frozen = frozen_frames(window.pixels.cpu().numpy(), window.times, followed.heads)[window.core]
            followed = followed[window.core]
            parts = read_parts(self.stage, window, followed.faces, view, close_up)
            times = window.times[window.core]
            columns = {"time_s": times} | frame_columns(followed, parts, view, self.config.face.refine)
            columns["frozen"] = frozen
            if self.watcher and part.calibration_only:
                columns[EMBEDDING] = np.zeros((len(times), self.watcher.width), np.int8)
            elif self.watcher:
                seats = survey.seating.around(times)[1][: len(times)]
                columns[EMBEDDING] = self.watcher.in_window(window.pixels[window.core], times, followed.heads, seats)
            yield columns

    def provenance(self) -> dict[str, Any]:
        return provenance(self.config, self.model_hash) | self._computed_with | self._activity_model

    def describe(self, video: Video, survey: Survey) -> dict[str, Any]:
        """Returns what a table's provenance says of its clip."""
        who = {"second_person": survey.seating.second_person, "region_named": self.config.head.region is not None}
        return asdict(video.info) | {"view": survey.describe() | who} | self._activity_model

    def is_sound(self) -> bool:
        """Returns False after a CUDA fault in this process, which then has to end."""
        return cuda.is_sound(self.device)

    @torch.inference_mode()
    def head_steps(self, path: str | Path, **opening: Any) -> dict[str, np.ndarray]:
        """Returns the boxes left after each step of Stage 1, as rows (K, 5) of frame, x, y, width and height.

        The keywords are those of `open`.
        """
        boxes: dict[str, list[np.ndarray]] = {step: [] for step in Steps._fields}
        frames_done = 0
        with self.open(path, **opening) as video:
            survey = self.survey(video)
            for window in windows(video, survey.view, self.device, MARGIN_S):
                _, steps = self._followers[window.pixels.device].find(window, survey)
                core = window.core
                for step, found in steps._asdict().items():
                    own = found[(found.frame >= core.start) & (found.frame < core.stop)]
                    frame_in_clip = own.frame - core.start + frames_done
                    boxes[step].append(np.c_[frame_in_clip, head_boxes(own.heads, survey.view)])
                frames_done += core.stop - core.start
        return {step: np.concatenate(rows) for step, rows in boxes.items()}


def _stage_2_runner(
    model: Model, config: Config, place: str | torch.device | Server, activities: bool
) -> Runner | Link:
    """A GPU is checked first. If it fails, `auto` says why and goes on to the next, and at last to the CPU."""
    if isinstance(place, Server):
        return _link(place, model)
    for name in resolve_devices(str(place)):
        if name == CPU_SERVER:
            return _link(Server(name, config, new_secret(), activities), model)
        if name == "cpu":
            break
        try:
            return checked_runner(model, config.face, torch.device(name))
        except GpufaceError as error:
            if not is_auto(str(place)):
                raise GpufaceError(f"{name} cannot be used: {error}") from None
            logging.getLogger("gpuface").warning("%s cannot be used: %s", name, error)
    runner = Runner(model, config.face, CPU)
    if config.eight_bit and to_eight_bit(runner.model, model.part("ranges")):
        runner.arithmetic = "int8"
    return runner


def _link(server: Server, model: Model) -> Link:
    link = Link(server)
    if link.greeting.model_hash != model.hash:
        link.close()
        raise GpufaceError(f"the server of {server.device} has another model than {server.config.model_path} holds now")
    return link


def _picture_runner(config: Config, runner: Runner | Link) -> PictureEmbedder | Link:
    """Runs the image-text model where `runner` runs Stage 2."""
    if isinstance(runner, Link):
        return runner
    if runner.device.type == "cuda":
        return checked_embedder(config, runner.device)
    return PictureEmbedder(model_folder(config.events.activity_model), CPU, config.eight_bit and has_eight_bit())
