"""The Python interface to the engine: clips, frames or still faces in, tables and events out."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import torch

from gpuface.core.activities import without_embeddings
from gpuface.core.config import Config
from gpuface.core.errors import GpufaceError
from gpuface.engine.pipeline import Engine
from gpuface.store.tables import rounded, to_arrow
from gpuface.video import Video
from gpuface.video.in_memory import InMemoryVideo

if TYPE_CHECKING:
    from gpuface.study.results import Clip

DEFAULT_FPS = 15


class Analyzer:
    """Analyses video and pictures in the calling process, with the model on one device.

    Args:
        config: A shipped config's name, a TOML file, or a `Config`.
        device: "auto", "cpu", "cuda" or "cuda:N". "auto" takes a GPU that passes its self-check, or else the CPU.
        activities: Also look for phones, smoking, drinking and eating. This needs `gpuface[activities]`.

    Raises:
        GpufaceError: The config or its model cannot be read, or the device cannot be used.
    """

    def __init__(
        self, config: str | Path | Config = "default", device: str | torch.device = "auto", activities: bool = False
    ) -> None:
        self._engine = Engine(config, device, activities)
        self.config = self._engine.config
        self.device = self._engine.device
        self.model_hash = self._engine.model_hash

    def clip(self, path: str | Path | Any, decoder: str = "auto", fps: float | None = None) -> "Clip":
        """Finds a clip's frames, states, events and measures.

        Args:
            path: A video file, a folder of numbered pictures, or frames in memory as `frames` takes them.
            decoder: "auto", "pyav", "nvdec" or "decord".
            fps: The frame rate of a folder, of frames in memory, or of a raw stream that states none.

        Returns:
            The results, with the status "partial" if only part of the video decodes.

        Raises:
            GpufaceError: No frame can be read, `fps` is missing, or it is unclear who drives.
        """
        from gpuface.study.results import clip_in_memory  # with pandas, which tables alone do not need

        is_file = isinstance(path, str | Path)
        with self._engine.open(path, decoder, fps) if is_file else _in_memory(path, fps) as video:
            columns, provenance = self._engine.analyse(video)
        name = Path(path).name if is_file else "frames"
        return clip_in_memory(name, rounded(columns), self.config.events, provenance["video"])

    def video(self, path: str | Path, decoder: str = "auto", fps: float | None = None) -> pa.Table:
        """Gives the frame table alone. The arguments and errors are those of `clip`.

        If only part of the video decodes, the table's metadata says why under `video.damage`.
        """
        with self._engine.open(path, decoder, fps) as video:
            return self._frame_table(video)

    def frames(self, frames: Any, fps: float = DEFAULT_FPS) -> pa.Table:
        """Gives the frame table of consecutive frames in memory.

        Args:
            frames: A tensor, array or list: gray (T, H, W), or RGB (T, H, W, 3) or (T, 3, H, W). The values are
                uint8, or floats from 0 to 1.
            fps: Their rate.

        Raises:
            GpufaceError: The frames have another shape or range, or it is unclear who drives.
        """
        return self._frame_table(_in_memory(frames, fps))

    def faces(self, images: Iterable[Any], boxes: Any = None) -> pa.Table:
        """Measures one face in each still picture.

        Args:
            images: Pictures of any sizes, each in a layout that `frames` takes.
            boxes: The x, y, width and height of each picture's face. Without them, its largest face is taken.

        Returns:
            A row of the frame table's face columns for each picture, null where it has no face. With
            `activities`, each activity has a column of probabilities too.

        Raises:
            GpufaceError: A picture has another shape or range, or the boxes do not match the pictures.
        """
        return to_arrow(self._engine.face_columns(images, boxes), self._engine.provenance())

    def _frame_table(self, video: Video) -> pa.Table:
        columns, provenance = self._engine.analyse(video)
        rows = without_embeddings(columns)
        return to_arrow(rounded(rows), provenance)


def _in_memory(frames: Any, fps: float | None) -> Video:
    if fps is None:
        raise GpufaceError("frames in memory have no rate of their own: give fps")
    return InMemoryVideo(frames, fps)
