"""Reads labelled faces, further tables about their eyes, and face-free photos into memory.

Faces labelled in iBUG's .pts format, and what their 68 points say about pose and size.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from gpuface.core.columns import ANGLES, GAPS
from gpuface.core.errors import GpufaceError
from gpuface.core.geometry import angles_from_rotation, landmark_gaps, rotation_from_rows
from gpuface.core.model import load_model
from gpuface.core.pictures import PICTURE_SUFFIXES, decode_picture, read_picture
from gpuface.core.release import MODEL
from gpuface.sheets.rows import read_text
from gpuface.sheets.sheet import read_sheet

INTEROCULAR_PX = 40  # larger faces are reduced to this
CROP_INTEROCULARS = 4
MIN_INTEROCULAR_PX = 8
MAX_MISFIT = 0.2  # mean distance from the best exemplars, in interocular distances
NEAREST = 20
# People mark the jaw along the face's outline, which leaves the bone on the far side; the chin stays put.
_FITTED = [7, 8, 9, *range(17, 68)]


def read_pts(path: Path) -> np.ndarray:
    """Reads the points (68, 2) in pixels counted from 0. The file counts from 1."""
    points: list[list[float]] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        text = line.partition("#")[0].strip().strip("{};,").strip()
        if not text or text.startswith("```") or (not points and not re.match(r"[-+.]?\d", text)):
            continue
        # With another separator between them, a comma inside a number is its decimal mark.
        cells = re.split(r"\s*[;,]\s+|\s*;\s*|\s+,?", text)
        try:
            x, y = (float(cell.replace(",", ".")) for cell in (cells if len(cells) > 1 else text.split(",")))
        except ValueError:
            x = y = np.nan
        if not abs(x) + abs(y) < 1e6:
            raise GpufaceError(f"{path}, line {number}: {text[:40]!r} is not a point such as 120.5 88.0")
        points.append([x - 1, y - 1])
    if len(points) != 68:
        raise GpufaceError(f"{path} has {len(points)} points, but needs the 68 of the iBUG layout")
    return np.array(points, np.float32)


def fit_face(points: np.ndarray, exemplars: torch.Tensor, path: Path) -> tuple[np.ndarray, float, np.ndarray]:
    """Angles (3,), interocular distance and landmarks (68, 2) with the far jaw on the bone, by the best `exemplars`."""
    shapes = exemplars - exemplars[:, _FITTED].mean(1, keepdim=True)
    centre = points[_FITTED].mean(0)
    inner = shapes[:, _FITTED]
    seen = torch.from_numpy(points[_FITTED] - centre)
    least_squares = torch.linalg.solve(inner.mT @ inner, inner.mT @ seen).mT
    rotations, scales = rotation_from_rows(least_squares)
    cameras = scales[:, None, None] * rotations[:, :2]
    projected = shapes @ cameras.mT
    misfits = (projected[:, _FITTED] - seen).norm(dim=-1).mean(1)
    misfits, best = misfits.topk(min(NEAREST, len(shapes)), largest=False)
    rotation, scale = rotation_from_rows(cameras[best].mean(0))
    angles = angles_from_rotation(rotation).numpy()
    interocular = float(scale)
    if interocular < MIN_INTEROCULAR_PX:
        raise GpufaceError(f"{path}: the eyes are under {MIN_INTEROCULAR_PX} px apart; the points must be in pixels")
    # A face with left and right swapped fits well, seen from behind.
    if not misfits.mean() < MAX_MISFIT * interocular or abs(angles[0]) > 110:
        raise GpufaceError(
            f"{path}: the points are not a face in the iBUG order, which starts at the left of the picture"
        )
    far = slice(0, 7) if angles[0] > 0 else slice(10, 17)
    on_bone = projected[best].mean(0).numpy() + centre
    share = np.clip((abs(angles[0]) - 10) / 20, 0, 1)  # from 10° to 30° of yaw
    landmarks = points.copy()
    landmarks[far] += share * (on_bone[far] - points[far])
    return angles, interocular, landmarks


def trusted_gaps(landmarks: np.ndarray, interocular: float, yaw: float) -> np.ndarray:
    """Returns the gaps (3,) in interocular distances, with NaN for a part that is turned too far away."""
    gaps = landmark_gaps(torch.from_numpy(landmarks)).numpy() / interocular
    return np.where([-55 < yaw < 35, -35 < yaw < 55, abs(yaw) < 55], gaps, np.nan)


def cut_face(
    picture: np.ndarray, landmarks: np.ndarray, interocular: float, path: Path
) -> tuple[np.ndarray, np.ndarray, float]:
    """The face with some surroundings, reduced if large, and its landmarks and interocular distance there."""
    size = np.array(picture.shape[::-1])
    if ((landmarks < -0.5) | (landmarks > size - 0.5)).any(1).mean() > 0.3:
        raise GpufaceError(
            f"{path}: the points lie outside their picture of {size[0]}×{size[1]}; was it resized or turned?"
        )
    centre = (landmarks.min(0) + landmarks.max(0)) / 2
    half = CROP_INTEROCULARS * interocular / 2
    low = np.clip((centre - half).round().astype(int), 0, size)
    high = np.clip((centre + half).round().astype(int), 0, size)
    scale = min(INTEROCULAR_PX / interocular, 1)
    part = picture[low[1] : high[1], low[0] : high[0]]
    crop = cv2.resize(part, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return crop, (landmarks - low + 0.5) * scale - 0.5, interocular * scale


GAZE_COLUMNS = ("gaze_yaw", "gaze_pitch")
MAX_GAZE_DEG = 90
MAX_GAZE_SPREAD_DEG = 10  # a label that differs more from that of the mirror image is left out


BACKGROUND_PX = 256  # longer side
GAZE_SHEET, LIDS_SHEET = "gaze.csv", "lids.csv"


class Lids(IntEnum):
    OPEN = 0
    DOWN = 1  # lowered, but only because the eyes look down
    SHUT = 2


LID_LABELS = {"open": Lids.OPEN, "narrow": Lids.OPEN, "downcast": Lids.DOWN, "shut": Lids.SHUT}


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
    """Returns yaw and pitch (N, 2) in degrees, with NaN where there is no label to trust."""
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


def read_lids_sheet(path: Path) -> pa.Table:
    sheet = read_sheet(path, ("id", "lids"))
    return pa.table({name: sheet.text(name) for name in ("id", "lids")})


def lids_in_table(table: pa.Table) -> list[Lids]:
    labels = [str(label).lower() for label in table["lids"].to_pylist()]
    if unknown := set(labels) - LID_LABELS.keys():
        raise ValueError(f"lids must be one of {', '.join(LID_LABELS)}, not {min(unknown)!r}")
    return [LID_LABELS[label] for label in labels]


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


@dataclass(frozen=True)
class Corpus:
    images: list[np.ndarray]  # N gray uint8 pictures of one face each
    landmarks: np.ndarray  # (N, 68, 2) pixels
    interocular: np.ndarray  # (N,) pixels, as if frontal
    angles: np.ndarray  # (N, 3) yaw, pitch, roll in degrees
    gaps: np.ndarray  # (N, 3) in interocular distances; NaN where not trusted
    fine: np.ndarray  # (N,) bool: the landmarks follow lids and lips closely
    person: np.ndarray  # (N,) int: views of one person share a number; -1 where unknown
    backgrounds: list[np.ndarray]  # gray uint8 photos without a face
    gaze: dict[int, np.ndarray] = field(default_factory=dict)  # yaw and pitch in degrees, for the rows that have them
    close_ups: dict[int, CloseUp] = field(default_factory=dict)  # likewise
    lids: dict[int, Lids] = field(default_factory=dict)  # likewise

    def __len__(self) -> int:
        return len(self.images)

    @property
    def has_readable_eyes(self) -> np.ndarray:
        return self.fine & np.isfinite(self.gaps[:, :2]).any(1)

    def subset(self, rows: np.ndarray) -> "Corpus":
        return Corpus(
            images=[self.images[row] for row in rows],
            landmarks=self.landmarks[rows],
            interocular=self.interocular[rows],
            angles=self.angles[rows],
            gaps=self.gaps[rows],
            fine=self.fine[rows],
            person=self.person[rows],
            backgrounds=self.backgrounds,
            gaze={new: self.gaze[old] for new, old in enumerate(rows) if old in self.gaze},
            close_ups={new: self.close_ups[old] for new, old in enumerate(rows) if old in self.close_ups},
            lids={new: self.lids[old] for new, old in enumerate(rows) if old in self.lids},
        )

    def checksum(self) -> str:
        """Hashes all that training reads."""
        digest = hashlib.sha256()
        labels = (self.landmarks, self.interocular, self.angles, self.gaps, self.fine, self.person)
        eyes = (
            np.array([*self.gaze, *self.close_ups, *self.lids, *self.lids.values()]),
            *self.gaze.values(),
            *(c.gray for c in self.close_ups.values()),
        )
        for array in (*labels, *self.images, *self.backgrounds, *eyes):
            digest.update(array.tobytes())
        return digest.hexdigest()


class _Face(NamedTuple):
    image: np.ndarray
    landmarks: np.ndarray
    interocular: float
    angles: np.ndarray
    gaps: np.ndarray
    id: str | None
    fine: bool = True
    person: int = -1


def load_corpus(*folders: Path, exemplars: torch.Tensor | None = None) -> Corpus:
    """Reads each folder's tables, its pictures with .pts files at any depth, and the photos in its `backgrounds`.

    The pose of a .pts face is that of the 3D `exemplars` (E, 68, 3) that fit it best: by default the shipped model's.
    """
    faces: list[_Face] = []
    backgrounds: list[np.ndarray] = []
    gaze: dict[int, np.ndarray] = {}
    about_eyes: dict[Path, pa.Table] = {}
    for folder in folders:
        files = _visible_files(folder)
        for path in files:
            if path.parent == folder and path.suffix.lower() == ".parquet":
                with _table_errors(path):
                    table = pq.read_table(path)
                    if path.name.lower().startswith("background"):
                        backgrounds += _table_images(table, path)
                    elif _is_about_eyes(table):
                        about_eyes[path] = table
                    else:
                        gaze |= dict(enumerate(gaze_in_table(table), start=len(faces)))
                        faces += _table_faces(table, path)
            elif path.parent == folder and path.name.lower() == GAZE_SHEET:
                about_eyes[path] = read_gaze_sheet(path)
            elif path.parent == folder and path.name.lower() == LIDS_SHEET:
                about_eyes[path] = read_lids_sheet(path)
            elif path.relative_to(folder).parts[0].lower() == "backgrounds" and path.suffix.lower() in PICTURE_SUFFIXES:
                backgrounds.append(_read_background(path))
        faces += _pts_faces(folder, files, exemplars)
    if not faces:
        names = " and ".join(map(str, folders))
        raise GpufaceError(f"{names} has no labelled faces: it needs pictures with .pts files, or Parquet tables")

    close_ups: dict[int, CloseUp] = {}
    lids: dict[int, Lids] = {}
    for path, table in about_eyes.items():
        with _table_errors(path):
            rows = rows_named(table, path, [face.id for face in faces]).tolist()
            if "offset_x" in table.column_names:
                close_ups |= dict(zip(rows, close_ups_in_table(table, path), strict=True))
            if "gaze_yaw" in table.column_names:
                gaze |= dict(zip(rows, gaze_in_table(table), strict=True))
            if "lids" in table.column_names:
                lids |= dict(zip(rows, lids_in_table(table), strict=True))
    return Corpus(
        images=[face.image for face in faces],
        landmarks=np.array([face.landmarks for face in faces], np.float32),
        interocular=np.array([face.interocular for face in faces], np.float32),
        angles=np.array([face.angles for face in faces], np.float32),
        gaps=np.array([face.gaps for face in faces], np.float32),
        fine=np.array([face.fine for face in faces]),
        person=np.array([face.person for face in faces]),
        backgrounds=backgrounds,
        gaze={row: angles for row, angles in gaze.items() if np.isfinite(angles).all()},
        close_ups=close_ups,
        lids=lids,
    )


def _visible_files(folder: Path) -> list[Path]:
    """Hidden files include the "._name.pts" that macOS leaves on other systems' disks."""
    if not folder.is_dir():
        raise GpufaceError(f"{folder} is not a folder of labelled faces")
    paths = sorted(folder.rglob("*"))
    return [path for path in paths if not any(name.startswith(".") for name in path.relative_to(folder).parts)]


def _read_background(path: Path) -> np.ndarray:
    photo = read_picture(path)
    scale = min(BACKGROUND_PX / max(photo.shape), 1)
    return cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


@contextmanager
def _table_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, KeyError, TypeError, ValueError) as error:
        raise GpufaceError(f"{path} is not a table of faces, eyes or backgrounds: {error}") from None


def _is_about_eyes(table: pa.Table) -> bool:
    names = set(table.column_names)
    return "landmarks" not in names and bool(names & {"gaze_yaw", "offset_x", "lids"})


def _table_images(table: pa.Table, path: Path) -> list[np.ndarray]:
    return [decode_picture(data, f"{path}, row {row + 1},") for row, data in enumerate(table["image"].to_pylist())]


def _table_faces(table: pa.Table, path: Path) -> Iterator[_Face]:
    def numbers(*names: str) -> np.ndarray:
        return np.stack([table[name].to_numpy() for name in names], 1).astype(np.float32)

    def optional(name: str, default: object) -> list:
        values = table[name].to_pylist() if name in table.column_names else [None] * len(table)
        return [default if value is None else value for value in values]

    images = _table_images(table, path)
    landmarks = np.stack(table["landmarks"].to_numpy()).reshape(len(table), 68, 2)
    interocular = numbers("interocular_px")[:, 0]
    angles = numbers(*ANGLES)
    whole = np.isfinite(landmarks).all((1, 2)) & np.isfinite(angles).all(1) & (interocular > 0)
    if not whole.all():
        raise ValueError(f"row {whole.argmin() + 1} lacks a landmark, an angle or interocular_px")
    ids = [None if name is None else face_id(name) for name in optional("id", None)]
    fine = optional("landmarks_fine", True)
    person = optional("person", -1)
    return map(_Face, images, landmarks, interocular, angles, numbers(*GAPS), ids, fine, person)


def _pts_faces(folder: Path, files: list[Path], exemplars: torch.Tensor | None) -> Iterator[_Face]:
    pictures: dict[tuple[Path, str], list[Path]] = {}
    for path in files:
        if path.suffix.lower() in PICTURE_SUFFIXES:
            for name in (path.stem, path.name):
                pictures.setdefault((path.parent, name.lower()), []).append(path)
    for path in files:
        if path.suffix.lower() != ".pts":
            continue
        if exemplars is None:
            exemplars = load_model(MODEL).exemplars
        stem = path.stem.lower()
        # A group photo's faces are labelled in photo_1.pts, photo_2.pts and so on.
        group_stem = re.sub(r"_\d+$", "", stem)
        found = pictures.get((path.parent, stem)) or pictures.get((path.parent, group_stem), [])
        if len(found) != 1:
            raise GpufaceError(f"{path} needs one picture of the same name beside it, but has {len(found)}")
        angles, interocular, landmarks = fit_face(read_pts(path), exemplars, path)
        gaps = trusted_gaps(landmarks, interocular, angles[0])
        name = face_id(path.relative_to(folder).with_suffix("").as_posix())
        yield _Face(*cut_face(read_picture(found[0]), landmarks, interocular, path), angles, gaps, name)
