"""Workloads. Those made from the bundled clip need no other data."""

import shutil
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np

from gpuface.core.release import DEMO_CLIP
from gpuface.video import open_video
from gpuface.video.picture import letterboxed

FPS = 15


def demo_frames() -> np.ndarray:
    """uint8 (300, 360, 480)."""
    with open_video(DEMO_CLIP) as video:
        return np.stack([frame for _, frame in video.frames()])


def frame_count(folder: Path) -> int:
    total = 0
    for path in folder.iterdir():
        with open_video(path) as video:
            total += video.info.frame_count
    return total


def write_trips(folder: Path, count: int, seconds: int, size: tuple[int, int] = (480, 360)) -> Path:
    """Writes the bundled clip in a loop, with a key frame every 10 s."""
    options = {"crf": "26", "g": str(10 * FPS)}
    return _write_copies(folder, count, demo_frames()[: seconds * FPS], FPS, seconds, size, options)


def write_1080p(folder: Path, count: int, seconds: int) -> Path:
    """Writes it as a dashcam would: at 30 frames/s and 8 Mbit/s, with a key frame every second."""
    options = {"b": "8M", "maxrate": "8M", "bufsize": "8M", "g": str(2 * FPS), "preset": "veryfast"}
    frames = demo_frames()[: 5 * FPS].repeat(2, 0)
    return _write_copies(folder, count, frames, 2 * FPS, seconds, (1920, 1080), options)


def write_photos(folder: Path, count: int) -> Path:
    """Writes its frames as JPEG files, cropped to many sizes around the face."""
    folder.mkdir(parents=True)
    margins = np.random.default_rng(0).integers(30, 120, (count, 4))
    for number, (frame, (left, top, right, bottom)) in enumerate(zip(cycle(demo_frames()), margins, strict=False)):
        cv2.imwrite(str(folder / f"{number}.jpg"), frame[125 - top : 205 + bottom, 205 - left : 292 + right])
    return folder


def _write_copies(
    folder: Path, count: int, frames: np.ndarray, fps: int, seconds: int, size: tuple[int, int], options: dict[str, str]
) -> Path:
    """Writes H.264 with sensor noise. The copies differ in their last bytes, so that none is taken for another."""
    folder.mkdir(parents=True)
    rng, loop = np.random.default_rng(0), folder / "loop.mp4"
    with av.open(str(loop), "w") as container:
        stream = container.add_stream("libx264", fps, options | {"sc_threshold": "0"})
        stream.width, stream.height = size
        for frame in frames:
            noise = rng.integers(-3, 4, size[::-1], np.int8)
            noisy = cv2.add(letterboxed(frame, size), noise, dtype=cv2.CV_8U)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, "gray")))
        container.mux(stream.encode())
    _repeat(loop, folder / "trip0.mp4", seconds * fps)
    loop.unlink()
    for number in range(1, count):
        with shutil.copy(folder / "trip0.mp4", folder / f"trip{number}.mp4").open("ab") as file:
            file.write((12).to_bytes(4) + b"free" + number.to_bytes(4))  # a box that players pass over
    return folder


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
