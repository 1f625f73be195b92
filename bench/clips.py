"""Workloads. Those made from the bundled clip need no other data."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import cycle, islice, pairwise
from pathlib import Path

import av
import cv2
import numpy as np

from gpuface.core.release import DEMO_CLIP
from gpuface.video import open_video
from gpuface.video.picture import letterboxed

FPS = 15
LOOP_S = 20  # encoded once, then repeated


def demo_frames() -> np.ndarray:
    """uint8 (300, 360, 480)."""
    return _first_frames(DEMO_CLIP)


def frame_count(folder: Path) -> int:
    total = 0
    for path in folder.iterdir():
        with open_video(path) as video:
            total += video.info.frame_count
    return total


def write_trips(folder: Path, count: int, seconds: int, size: tuple[int, int] = (480, 360)) -> Path:
    """Copies of the bundled clip. They differ in their last bytes, so that none is taken for another."""
    folder.mkdir(parents=True)
    _write(folder / "trip0.mp4", demo_frames()[: seconds * FPS], FPS, seconds, size)
    for number in range(1, count):
        with shutil.copy(folder / "trip0.mp4", folder / f"trip{number}.mp4").open("ab") as file:
            file.write((12).to_bytes(4) + b"free" + number.to_bytes(4))  # a box that players pass over
    return folder


def write_720p(clips: Path, folder: Path, seconds: int) -> Path:
    """The start of each clip of 15 frames/s, enlarged to 1280×720 and blended to 30 frames/s."""
    folder.mkdir(parents=True)
    for clip in sorted(clips.iterdir()):
        _write(folder / f"{clip.stem}.mp4", _at_twice_the_rate(_first_frames(clip)), 2 * FPS, seconds, (1280, 720))
    return folder


def _first_frames(clip: Path) -> np.ndarray:
    with open_video(clip) as video:
        return np.stack([frame for _, frame in video.frames(stop_s=LOOP_S)])


def _at_twice_the_rate(frames: np.ndarray) -> Iterator[np.ndarray]:
    for frame, following in pairwise([*frames, frames[-1]]):
        yield frame
        yield cv2.addWeighted(frame, 0.5, following, 0.5, 0)


def _write(path: Path, frames: Iterable[np.ndarray], fps: int, seconds: int, size: tuple[int, int]) -> None:
    """H.264 with sensor noise and a key frame every 10 s."""
    rng, loop = np.random.default_rng(0), path.with_name("loop.mp4")
    with av.open(str(loop), "w") as container:
        stream = container.add_stream("libx264", fps, {"crf": "26", "g": str(10 * fps), "sc_threshold": "0"})
        stream.width, stream.height = size
        for frame in frames:
            noise = rng.integers(-3, 4, size[::-1], np.int8)
            noisy = cv2.add(letterboxed(frame, size), noise, dtype=cv2.CV_8U)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, "gray")))
        container.mux(stream.encode())
    _repeat(loop, path, seconds * fps)
    loop.unlink()


def _repeat(source: Path, target: Path, count: int) -> None:
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        video = reader.streams.video[0]
        stream = writer.add_stream_from_template(video)
        packets = [(bytes(p), p.pts, p.dts, p.is_keyframe) for p in reader.demux(video) if p.size]
        for number, (data, pts, dts, is_key) in enumerate(islice(cycle(packets), count)):
            packet, shift = av.Packet(data), number // len(packets) * video.duration
            packet.pts, packet.dts, packet.is_keyframe = pts + shift, dts + shift, is_key
            packet.stream, packet.time_base = stream, video.time_base
            writer.mux(packet)
