"""Awkward video files for the tests, written with PyAV, and frames that carry their own number."""

from fractions import Fraction

import av
import cv2
import numpy as np

FPS = 25
COUNT = 72
X264 = "keyint=18:min-keyint=18:scenecut=0:bframes=3:b-adapt=0:threads=1"
OPTIONS = {
    "libx264": {"preset": "superfast", "crf": "16", "x264-params": X264},
    "libx265": {"preset": "ultrafast", "crf": "16", "x265-params": "keyint=18:log-level=none:pools=none"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "12", "b": "0", "g": "18"},
    "mpeg4": {"bf": "2", "g": "18", "qmax": "3"},
    "mpeg2video": {"bf": "2", "g": "18", "qmax": "3"},
    "wmv2": {"g": "18", "qmax": "3"},
    "mjpeg": {"qmax": "3"},
}


def numbered(count=COUNT, size=(128, 96)):
    """A 4×4 board: 14 bits of the frame's number, then a bright and a dark cell. The bottom third is noise."""
    width, height = size
    noise = np.random.default_rng(0).integers(90, 160, (height + 64, width), np.uint8)
    for number in range(count):
        cells = np.where((number | 1 << 14) >> np.arange(16) & 1, 215, 40).astype(np.uint8).reshape(4, 4)
        board = cv2.resize(cells, (width, height * 2 // 3), interpolation=cv2.INTER_NEAREST)
        yield np.vstack([board, noise[number % 64 :][: height - len(board)]])


def number_of(frame):
    """None unless the board is there, upright and unmirrored."""
    height, width = frame.shape
    cells = frame[np.ix_(np.arange(1, 8, 2) * height // 12, np.arange(1, 8, 2) * width // 8)].ravel().astype(int)
    number = int((cells > 128) @ (1 << np.arange(16)))
    return number & ~(1 << 14) if number >> 14 == 1 and (abs(abs(cells - 127.5) - 87.5) < 30).all() else None


def write(path, frames, codec="libx264", *, fps=FPS, ticks=None, pixels="yuv420p", options=None, **how):
    """`ticks` are the frames' times in frame periods. `how`: format, muxer, aspect, turn, flip, sound."""
    frames = list(frames)
    with av.open(str(path), "w", format=how.get("format"), container_options=how.get("muxer")) as container:
        stream = container.add_stream(codec, fps, options=OPTIONS.get(codec, {}) | (options or {}))
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt, context.thread_count = frames[0].shape, pixels, 1
        if "aspect" in how:
            context.sample_aspect_ratio = how["aspect"]
        if "turn" in how:
            stream.set_display_rotation(how["turn"], hflip=how.get("flip", False))
        if "sound" in how:
            add_sound(container, how["sound"])
        levels = "JPEG" if pixels.startswith(("yuvj", "gray")) else "MPEG"
        for number, gray in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(gray), "gray")
            frame = frame.reformat(format=pixels, src_color_range="JPEG", dst_color_range=levels, threads=1)
            frame.pts, frame.time_base = number if ticks is None else ticks[number], 1 / Fraction(fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def add_sound(container, seconds):
    stream = container.add_stream("aac", 8000, layout="mono")
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (1, int(8000 * seconds))).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(noise, "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    container.mux([*stream.encode(frame), *stream.encode()])


def remux(sources, path, restamp=lambda part, number, packet: None):
    """Copy the packets of several files into one. `restamp` may change their times."""
    with av.open(str(path), "w") as container:
        stream = None
        for part, source in enumerate(sources):
            with av.open(str(source)) as original:
                stream = stream or container.add_stream_from_template(original.streams.video[0])
                for number, packet in enumerate(packet for packet in original.demux(video=0) if packet.size):
                    restamp(part, number, packet)
                    packet.stream = stream
                    container.mux(packet)
    return path


def delay(packet, seconds):
    ticks = round(seconds / packet.time_base)
    packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks


def cut_short(path, size):
    path.write_bytes(path.read_bytes()[:size])
    return path


def overwrite(path, start, length):
    data = bytearray(path.read_bytes())
    data[start : start + length] = b"\xd3" * length
    path.write_bytes(data)
    return path


def packet_places(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def _plain(codec="libx264", **settings):
    return lambda path, frames, fps: write(path, frames, codec, fps=fps, **settings)


def _stored(change, **settings):
    return lambda path, frames, fps: write(path, map(change, frames), fps=fps, **settings)


def _x264(more):
    return _plain(options={"x264-params": f"{X264}:{more}"})


def _edit_list(path, frames, fps):
    """Seven frames before time zero, which the edit list hides."""
    whole = write(path.with_suffix(".whole.mp4"), [frames[-1]] * 7 + frames, fps=fps)
    return remux([whole], path, lambda part, number, packet: delay(packet, -7 / fps))


def _halves(path, frames, fps, scale=1.0):
    half = len(frames) // 2
    second = [cv2.resize(frame, None, fx=scale, fy=scale) for frame in frames[half:]]
    return [write(path.with_suffix(f".{n}.ts"), part, fps=fps) for n, part in enumerate([frames[:half], second])]


def _size_change(path, frames, fps):
    later = len(frames) // 2 / fps
    return remux(_halves(path, frames, fps, 1.5), path, lambda part, number, packet: delay(packet, part * later))


def _joined(path, frames, fps):
    """Two recordings end to end, each with a clock from zero."""
    path.write_bytes(b"".join(part.read_bytes() for part in _halves(path, frames, fps)))
    return path


def _decode_order(path, frames, fps):
    """What copying B-frames out of an AVI leaves: times in the order of decoding."""

    def restamp(part, number, packet):
        packet.pts = packet.dts = round(number / fps / packet.time_base)

    return remux([write(path.with_suffix(".whole.mp4"), frames, fps=fps)], path, restamp)


def _stuck(path, frames, fps):
    def restamp(part, number, packet):
        packet.pts = packet.dts = 0

    return remux([write(path.with_suffix(".whole.mkv"), frames, fps=fps)], path, restamp)


def _narrow(frame):
    return cv2.resize(frame, None, fx=0.75, fy=1, interpolation=cv2.INTER_AREA)


def variable_ticks(count):
    return [number + 2 * max(0, number - count // 2) for number in range(count)]


def _variable(codec, **settings):
    return lambda path, frames, fps: write(path, frames, codec, fps=fps, ticks=variable_ticks(len(frames)), **settings)


# Each writes (path, list of gray frames, fps) so that a player shows those frames, at that rate but for "variable".
INTACT = {
    "b_frames.mp4": _plain(),
    "b_frames.mkv": _plain(),
    "b_frames.avi": _plain(),
    "b_frames.ts": _plain(),
    "b_frames.flv": _plain(),
    "b_frames.mpg": _plain(format="vob"),
    "raw.h264": _plain(),
    "open_gop.mp4": _x264("open-gop=1"),
    "open_gop.mkv": _x264("open-gop=1"),
    "open_gop.avi": _x264("open-gop=1"),
    "intra_refresh.mp4": _x264("intra-refresh=1"),
    "one_key_frame.mp4": _x264("keyint=infinite"),
    "interlaced.mp4": _x264("tff=1"),
    "fragmented.mp4": _plain(muxer={"movflags": "frag_keyframe+empty_moov"}),
    "longer_sound.mkv": _plain(sound=25),
    "hevc.mp4": _plain("libx265"),
    "vp9.webm": _plain("libvpx-vp9"),
    "mpeg4.avi": _plain("mpeg4"),
    "mpeg2.mpg": _plain("mpeg2video", format="vob"),
    "mpeg2.ts": _plain("mpeg2video"),
    "wmv2.wmv": _plain("wmv2"),
    "mjpeg.avi": _plain("mjpeg", pixels="yuvj420p"),
    "ten_bit.mp4": _plain(pixels="yuv420p10le"),
    "full_range.mp4": _plain(pixels="yuvj420p"),
    "gray.mkv": _plain("ffv1", pixels="gray"),
    "rgb.avi": _plain("rawvideo", pixels="bgr24"),
    "packed.avi": _plain("rawvideo", pixels="yuyv422"),
    "turned_90.mp4": _stored(lambda frame: np.rot90(frame, -1), turn=90),
    "turned_180.mp4": _stored(lambda frame: np.rot90(frame, 2), turn=180),
    "turned_270.mp4": _stored(np.rot90, turn=270),
    "mirrored.mp4": _stored(np.fliplr, turn=0, flip=True),
    "turned_mirrored.mp4": _stored(lambda frame: np.rot90(np.fliplr(frame), -1), turn=90, flip=True),
    "wide_pixels.mp4": _stored(_narrow, aspect=Fraction(4, 3)),
    "turned_wide_pixels.mp4": _stored(lambda frame: _narrow(np.rot90(frame, -1)), turn=90, aspect=Fraction(4, 3)),
    "odd_size.mp4": _stored(lambda frame: np.pad(frame, (0, 1), "edge"), pixels="yuv444p"),
    "padded_rows.mp4": _stored(lambda frame: np.pad(frame, (0, 2), "edge")),
    "late_start.mp4": lambda path, frames, fps: write(path, frames, fps=fps, ticks=range(250, 250 + len(frames))),
    "variable.mp4": _variable("libx264"),
    "variable.mkv": _variable("libx264"),
    "variable.ts": _variable("libx264"),
    "variable.flv": _variable("libx264"),
    "variable.wmv": _variable("wmv2"),
    "variable.avi": _variable("mjpeg", pixels="yuvj420p"),
    "edit_list.mp4": _edit_list,
    "size_change.ts": _size_change,
    "size_change.mkv": _size_change,
    "joined.ts": _joined,
    "decode_order.mp4": _decode_order,
    "stuck_clock.mkv": _stuck,
}
EXTRA_PIXELS = {"odd_size.mp4": 1, "padded_rows.mp4": 2}


def true_times(name, count=COUNT, fps=FPS):
    return np.array(variable_ticks(count) if name.startswith("variable") else range(count)) / fps
