"""Tables that say more about a corpus's faces, by `id`: where their eyes look, and sharper pictures of them."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pyarrow as pa

from gpuface.core.errors import GpufaceError
from gpuface.core.pictures import PICTURE_SUFFIXES, decode_picture
from gpuface.sheets.sheet import read_sheet

GAZE_COLUMNS = ("gaze_yaw", "gaze_pitch")
MAX_GAZE_DEG = 90
MAX_GAZE_SPREAD_DEG = 10  # a label that differs more from that of the mirror image is left out


class CloseUp(NamedTuple):
    """A picture of both eyes, in which a point of the face's own picture lies at `zoom` × point + `offset`."""

    gray: np.ndarray
    red: np.ndarray  # the colour that is most like near infrared
    offset: np.ndarray  # (2,)
    zoom: float = 2.0


def face_id(name: object) -> str:
    """Ids match whatever their letter case, and a .pts face may be named by either of its files."""
    text = str(name).lower().replace("\\", "/")
    stem, dot, suffix = text.rpartition(".")
    return stem if dot + suffix in (".pts", *PICTURE_SUFFIXES) else text


def gaze_in_table(table: pa.Table) -> np.ndarray:
    """(N, 2) degrees; NaN where there is no label to trust."""
    if not any(name in table.column_names for name in GAZE_COLUMNS):
        return np.full((len(table), 2), np.nan, np.float32)
    gaze = np.stack([table[name].to_numpy() for name in GAZE_COLUMNS], 1).astype(np.float32)
    if (too_wide := (np.abs(gaze) > MAX_GAZE_DEG).any(1)).any():
        raise ValueError(f"row {too_wide.argmax() + 1} has a gaze beyond {MAX_GAZE_DEG}°")
    gaze[np.isnan(gaze).any(1)] = np.nan
    if "gaze_spread_deg" in table.column_names:
        gaze[table["gaze_spread_deg"].to_numpy() > MAX_GAZE_SPREAD_DEG] = np.nan
    return gaze


def read_gaze_sheet(path: Path) -> pa.Table:
    sheet = read_sheet(path, ("id", *GAZE_COLUMNS))
    return pa.table({"id": sheet.text("id")} | {name: sheet.numbers(name, allow_empty=True) for name in GAZE_COLUMNS})


def close_ups_in_table(table: pa.Table, path: Path) -> list[CloseUp]:
    offsets = np.stack([table[name].to_numpy() for name in ("offset_x", "offset_y")], 1).astype(np.float32)
    if not (known := np.isfinite(offsets).all(1)).all():
        raise ValueError(f"row {known.argmin() + 1} lacks an offset")
    close_ups = []
    for row, data in enumerate(table["image"].to_pylist()):
        picture = decode_picture(data, f"{path}, row {row + 1},", colour=True)
        close_ups.append(CloseUp(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), picture[..., 0].copy(), offsets[row]))
    return close_ups


def rows_named(table: pa.Table, path: Path, face_ids: list[str | None]) -> np.ndarray:
    """The face that each row of the table is about."""
    faces: dict[str | None, list[int]] = {}
    for row, name in enumerate(face_ids):
        faces.setdefault(name, []).append(row)
    rows: dict[str, int] = {}
    for written in table["id"].to_pylist():
        name = face_id(written)
        if name in rows:
            raise GpufaceError(f"{path} has two rows for the id {written!r}")
        if len(found := faces.get(name, [])) != 1:
            raise GpufaceError(f"{path} has the id {written!r}, which must name one face, but names {len(found)}")
        rows[name] = found[0]
    return np.array(list(rows.values()), int)
