"""Output folders as `gpuface run` leaves them, holding made-up trips."""

import pickle
import time
import zlib
from fractions import Fraction

import av
import numpy as np
from typer.testing import CliRunner

from gpuface.cli import app
from gpuface.core.config import load_config, provenance
from gpuface.store import layout
from gpuface.store.findings import draft_findings
from gpuface.store.ledger import Ledger
from gpuface.store.recipe import Drafted, Recipe, TableFacts, VideoIdentity
from gpuface.store.stamps import Stamp, stamp_of
from gpuface.store.summary import write_summary
from gpuface.store.tables import write_table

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


def store(folder, name, columns, codec=None, table=".frames.parquet", view=None, settings=None):
    """With a `codec`, the clip's video exists too. No two names or tables share a content id."""
    path, config = folder.parent / "videos" / name, load_config()
    config = config.model_copy(update={"events": settings or config.events})
    crc = zlib.crc32(pickle.dumps((name, {key: values.tobytes() for key, values in columns.items()})))
    if codec:
        write_video(path, columns["time_s"], codec, title=f"{crc:08x}")
    stamp = stamp_of(path) if codec else Stamp(len(columns["time_s"]) + 1, time.time_ns(), crc)
    recipe = Recipe(config.model_dump(mode="json"), frozenset(), "made-up", None, table)
    ledger = Ledger(folder, recipe, [], ())
    claim = ledger.claim(VideoIdentity(str(path), (name,), 0, stamp))
    write_table(claim.draft.path(table), columns, provenance(config, "made-up"))
    draft_findings(claim.draft, columns, claim.settings, claim.work.corrections)
    info = {"width": WIDTH, "height": HEIGHT, "fps": 15.0, "view": view or {"turn": 0}}
    facts = TableFacts(len(columns["time_s"]), float(np.mean(columns["head_source"] > 0)), None, info)
    ledger.finish(claim, Drafted(claim.draft.checksums([*layout.table_files(table), *layout.FINDINGS]), facts))
    write_summary(folder)
    return folder / name


def gpuface(*arguments, status=0):
    """The command's output. A GpufaceError is raised as it is."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output
