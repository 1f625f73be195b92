"""Output folders as `gpuface run` leaves them, holding made-up trips."""

import os
import pickle
import zlib
from contextlib import suppress
from fractions import Fraction
from unittest import mock

import av
import numpy as np
from typer.testing import CliRunner

from gpuface.batch.claims import Claims
from gpuface.batch.findings import draft_results
from gpuface.batch.tasks import Setup
from gpuface.cli import app
from gpuface.core.config import Config, provenance
from gpuface.core.identity import VideoIdentity
from gpuface.store.clip import read_clips
from gpuface.store.clip_files import names_in, names_set_aside

WIDTH, HEIGHT = 160, 120
MARKUP = "=<img src=x onerror=alert(1)> \"a\" & 'b', ü #1 100%.mp4"


def level_of(frame):
    """A frame's gray level tells which it is, among any 25 in a row."""
    return 20 + 9 * (frame % 25)


def write_video(path, times, codec="libx264", title=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", path.suffix[1:].replace("mkv", "matroska")) as container:
        container.metadata["title"] = title
        stream = container.add_stream(codec, 15, width=WIDTH, height=HEIGHT)
        stream.codec_context.time_base = Fraction(1, 3000)
        for number, time_s in enumerate(times):
            frame = av.VideoFrame.from_ndarray(np.full((HEIGHT, WIDTH, 3), level_of(number), np.uint8), "rgb24")
            frame.pts, frame.time_base = round(3000 * time_s), Fraction(1, 3000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def store(folder, name, columns, codec=None, table=".frames.parquet", view=None, settings=None, info=None):
    """The columns are stored unrounded. With a `codec`, the clip's video stays too. No two share a content id."""
    path, config = folder.parent / "videos" / name, Config()
    config = config.model_copy(update={"events": settings or config.events})
    crc = zlib.crc32(pickle.dumps((name, {key: values.tobytes() for key, values in columns.items()})))
    if codec:
        write_video(path, columns["time_s"], codec, title=f"{crc:08x}")
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{crc:08x}")
    claims = Claims(folder, Setup(config, "made-up", table, "cpu", "auto"), ())
    claim = claims.claim(VideoIdentity(str(path), (name,), 0, None).restamped())
    video = {"width": WIDTH, "height": HEIGHT, "fps": 15.0, "view": view or {"turn": 0}} | (info or {})
    with mock.patch("gpuface.batch.findings.rounded", lambda chunk: chunk):
        drafted = draft_results(claim.job, table, [columns], provenance(config, "made-up") | {"video": video}, None)
    claims.finish(claim, drafted)
    claims.matcher.write_summary()
    if not codec:
        path.unlink()
        with suppress(OSError):
            os.removedirs(path.parent)
    return folder / name


def all_results(folder):
    """The clips that have results, and the results that are set aside."""
    return [clip for clip in read_clips(folder, [*names_in(folder), *names_set_aside(folder)]) if clip.has_results]


def gpuface(*arguments, status=0):
    """The command's output. A GpufaceError is raised as it is."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output
