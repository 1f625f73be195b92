"""Reads a corpus into memory: faces from tables or iBUG's .pts files, labels of their eyes, and face-free photos."""

import hashlib
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
from gpuface.core.geometry import angles_from_rotation, landmark_gaps, rotation_from_angles, rotation_from_rows
from gpuface.core.model import load_model
from gpuface.core.pictures import PICTURE_SUFFIXES, decode_picture, read_picture
from gpuface.core.release import MODEL
from gpuface.sheets.rows import read_text
from gpuface.sheets.sheet import read_sheet

BACKGROUND_PX = 256  # longer side
WIDE_MOUTH = 0.35  # a gap that is rare in photos, in interocular distances
GAZE_COLUMNS = ("gaze_yaw", "gaze_pitch")
MAX_GAZE_DEG = 90
MAX_GAZE_SPREAD_DEG = 10  # a label that differs more from that of the mirror image is left out

# For faces in .pts files:
INTEROCULAR_PX = 40  # larger faces are reduced to this
CROP_INTEROCULARS = 4
MIN_INTEROCULAR_PX = 8
MAX_MISFIT = 0.2  # mean distance from the best exemplars, in interocular distances
NEAREST = 20
# People mark the jaw along the face's outline, which leaves the bone on the far side; the chin stays put.
_FITTED = [7, 8, 9, *range(17, 68)]


class Lids(IntEnum):
    OPEN = 0
    DOWN = 1  # lowered, but only because the eyes look down
    SHUT = 2


LID_LABELS = {"open": Lids.OPEN, "narrow": Lids.OPEN, "downcast": Lids.DOWN, "shut": Lids.SHUT}


class CloseUp(NamedTuple):
    """A picture of both eyes, in which a point of the face's own picture lies at twice its place plus `offset`."""

    gray: np.ndarray
    red: np.ndarray  # the colour that is most like near infrared
    offset: np.ndarray  # (2,)


@dataclass
class Face:
    image: np.ndarray  # gray uint8
    landmarks: np.ndarray  # (68, 2) pixels
    interocular: float  # pixels, as if frontal
    angles: np.ndarray  # (3,) yaw, pitch and roll in degrees
    gaps: np.ndarray  # (3,) in interocular distances; NaN where not trusted
    id: str | None = None
    fine: bool = True  # the landmarks follow lids and lips closely
    person: int = -1  # views of one person share a number; -1 where unknown
    gaze: np.ndarray | tuple[float, float] = (np.nan, np.nan)  # yaw and pitch in degrees
    lids: Lids | None = None
    close_up: CloseUp | None = None


class Corpus:
    """Faces, with the labels that all of them have as arrays (N, ...), and gray uint8 photos without a face."""

    def __init__(self, faces: list[Face], backgrounds: list[np.ndarray]) -> None:
        self.faces, self.backgrounds = faces, backgrounds
        self.landmarks = np.array([face.landmarks for face in faces], np.float32)
        self.interocular = np.array([face.interocular for face in faces], np.float32)
        self.angles = np.array([face.angles for face in faces], np.float32)
        self.gaps = np.array([face.gaps for face in faces], np.float32)
        self.fine = np.array([face.fine for face in faces])
        self.person = np.array([face.person for face in faces])
        self.rotations = rotation_from_angles(torch.from_numpy(self.angles)).numpy()
        self.has_readable_eyes = self.fine & np.isfinite(self.gaps[:, :2]).any(1)

    def __len__(self) -> int:
        return len(self.faces)

    def subset(self, rows: np.ndarray) -> "Corpus":
        return Corpus([self.faces[row] for row in rows], self.backgrounds)

    def checksum(self) -> str:
        digest = hashlib.sha256()
        for item in (*self.faces, *self.backgrounds):
            digest.update(pickle.dumps(item))
        return digest.hexdigest()

    def background(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Cuts a random square from a photo without a face."""
        photo = self.backgrounds[rng.integers(len(self.backgrounds))]
        side = max(int(min(photo.shape) * rng.uniform(0.2, 0.95)), 2)
        y, x = (rng.integers(length - side + 1) for length in photo.shape)
        square = np.rot90(photo[y : y + side, x : x + side], int(rng.integers(4)))
        return cv2.resize(square, (size, size))


def load_corpus(*folders: Path) -> Corpus:
    """Reads each folder's tables, its pictures with .pts files at any depth, and the photos in its `backgrounds`."""
    faces: list[Face] = []
    backgrounds: list[np.ndarray] = []
    about_eyes: dict[Path, pa.Table] = {}
    for folder in folders:
        files = _visible_files(folder)
        for path in files:
            top, *below = (name.lower() for name in path.relative_to(folder).parts)
            if top == "backgrounds" and path.suffix.lower() in PICTURE_SUFFIXES:
                photo = read_picture(path)
                backgrounds.append(_reduced(photo, min(BACKGROUND_PX / max(photo.shape), 1)))
            elif top in ("gaze.csv", "lids.csv") and not below:
                about_eyes[path] = _read_eye_sheet(path)
            elif top.endswith(".parquet") and not below:
                with _table_errors(path):
                    table = pq.read_table(path)
                    columns = set(table.column_names)
                    if top.startswith("background"):
                        backgrounds += _table_images(table, path)
                    elif "landmarks" not in columns and columns & {"gaze_yaw", "offset_x", "lids"}:
                        about_eyes[path] = table
                    else:
                        faces += _table_faces(table, path)
        faces += _pts_faces(folder, files)
    if not faces:
        names = " and ".join(map(str, folders))
        raise GpufaceError(f"{names} has no labelled faces: it needs pictures with .pts files, or Parquet tables")
    for path, table in about_eyes.items():
        with _table_errors(path):
            _label_eyes(_faces_named(table, path, faces), table, path)
    return Corpus(faces, backgrounds or [_clouds(np.random.default_rng(seed)) for seed in range(200)])


def _visible_files(folder: Path) -> list[Path]:
    """Hidden files include the "._name.pts" that macOS leaves on other systems' disks."""
    if not folder.is_dir():
        raise GpufaceError(f"{folder} is not a folder of labelled faces")
    paths = sorted(folder.rglob("*"))
    return [path for path in paths if not any(name.startswith(".") for name in path.relative_to(folder).parts)]


def _reduced(picture: np.ndarray, scale: float) -> np.ndarray:
    return cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _clouds(rng: np.random.Generator) -> np.ndarray:
    """Blotches at several scales, for a corpus that has no background photos."""
    clouds = np.full((192, 192), 128.0)
    for cells in (3, 6, 12, 24, 48):
        blotches = rng.normal(0, 60 / cells**0.5, (cells, cells))
        clouds += cv2.resize(blotches, clouds.shape, interpolation=int(rng.integers(3)))
    return clouds.clip(0, 255).astype(np.uint8)


def _face_id(name: object) -> str:
    """Ids match whatever their letter case, and a .pts face may be named by either of its files."""
    text = str(name).lower().replace("\\", "/")
    stem, dot, suffix = text.rpartition(".")
    return stem if dot + suffix in (".pts", *PICTURE_SUFFIXES) else text


@contextmanager
def _table_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, KeyError, TypeError, ValueError) as error:
        raise GpufaceError(f"{path} is not a table of faces, eyes or backgrounds: {error}") from None


def _table_images(table: pa.Table, path: Path, colour: bool = False) -> list[np.ndarray]:
    files = table["image"].to_pylist()
    return [decode_picture(data, f"{path}, row {row},", colour) for row, data in enumerate(files, 1)]


def _numbers(table: pa.Table, *names: str) -> np.ndarray:
    return np.stack([table[name].to_numpy() for name in names], 1).astype(np.float32)


def _table_faces(table: pa.Table, path: Path) -> Iterator[Face]:
    def optional(name: str, default: object) -> list:
        values = table[name].to_pylist() if name in table.column_names else [None] * len(table)
        return [default if value is None else value for value in values]

    images = _table_images(table, path)
    landmarks = np.stack(table["landmarks"].to_numpy()).reshape(len(table), 68, 2)
    interocular = _numbers(table, "interocular_px")[:, 0]
    angles, gaps = _numbers(table, *ANGLES), _numbers(table, *GAPS)
    whole = np.isfinite(landmarks).all((1, 2)) & np.isfinite(angles).all(1) & (interocular > 0)
    if not whole.all():
        raise ValueError(f"row {whole.argmin() + 1} lacks a landmark, an angle or interocular_px")
    ids = [None if name is None else _face_id(name) for name in optional("id", None)]
    fine, person = optional("landmarks_fine", True), optional("person", -1)
    return map(Face, images, landmarks, interocular, angles, gaps, ids, fine, person, _table_gaze(table))


def _table_gaze(table: pa.Table) -> np.ndarray:
    """Returns yaw and pitch (N, 2) in degrees, with NaN where there is no label to trust."""
    if not any(name in table.column_names for name in GAZE_COLUMNS):
        return np.full((len(table), 2), np.nan, np.float32)
    gaze = _numbers(table, *GAZE_COLUMNS)
    if (too_wide := (np.abs(gaze) > MAX_GAZE_DEG).any(1)).any():
        raise ValueError(f"row {too_wide.argmax() + 1} has a gaze beyond {MAX_GAZE_DEG}°")
    gaze[np.isnan(gaze).any(1)] = np.nan
    if "gaze_spread_deg" in table.column_names:
        gaze[table["gaze_spread_deg"].to_numpy() > MAX_GAZE_SPREAD_DEG] = np.nan
    return gaze


def _read_eye_sheet(path: Path) -> pa.Table:
    if path.stem.lower() == "lids":
        sheet = read_sheet(path, ("id", "lids"))
        return pa.table({name: sheet.text(name) for name in ("id", "lids")})
    sheet = read_sheet(path, ("id", *GAZE_COLUMNS))
    return pa.table({"id": sheet.text("id")} | {name: sheet.numbers(name, allow_empty=True) for name in GAZE_COLUMNS})


def _faces_named(table: pa.Table, path: Path, faces: list[Face]) -> list[Face]:
    """Finds the face that each row of the table is about."""
    by_id = defaultdict(list)
    for face in faces:
        by_id[face.id].append(face)
    named: dict[str, Face] = {}
    for written in table["id"].to_pylist():
        name = _face_id(written)
        if name in named:
            raise GpufaceError(f"{path} has two rows for the id {written!r}")
        if len(found := by_id[name]) != 1:
            raise GpufaceError(f"{path} has the id {written!r}, which must name one face, but names {len(found)}")
        named[name] = found[0]
    return list(named.values())


def _label_eyes(faces: list[Face], table: pa.Table, path: Path) -> None:
    """Gives each of the `faces` its row's close-up, gaze and lids, as far as the table has them."""
    if "offset_x" in table.column_names:
        offsets = _numbers(table, "offset_x", "offset_y")
        if not (known := np.isfinite(offsets).all(1)).all():
            raise ValueError(f"row {known.argmin() + 1} lacks an offset")
        for face, picture, offset in zip(faces, _table_images(table, path, colour=True), offsets, strict=True):
            face.close_up = CloseUp(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), picture[..., 0].copy(), offset)
    if "gaze_yaw" in table.column_names:
        for face, gaze in zip(faces, _table_gaze(table), strict=True):
            face.gaze = gaze
    if "lids" in table.column_names:
        for face, label in zip(faces, table["lids"].to_pylist(), strict=True):
            face.lids = LID_LABELS.get(str(label).lower())
            if face.lids is None:
                raise ValueError(f"lids must be one of {', '.join(LID_LABELS)}, not {label!r}")


def _pts_faces(folder: Path, files: list[Path]) -> Iterator[Face]:
    exemplars = load_model(MODEL).exemplars
    pictures = defaultdict(list)
    for path in files:
        if path.suffix.lower() in PICTURE_SUFFIXES:
            for name in (path.stem, path.name):
                pictures[path.parent, name.lower()].append(path)
    for path in files:
        if path.suffix.lower() != ".pts":
            continue
        stem = path.stem.lower()
        # A group photo's faces are labelled in photo_1.pts, photo_2.pts and so on.
        found = pictures[path.parent, stem] or pictures[path.parent, re.sub(r"_\d+$", "", stem)]
        if len(found) != 1:
            raise GpufaceError(f"{path} needs one picture of the same name beside it, but has {len(found)}")
        angles, interocular, landmarks = fit_face(read_pts(path), exemplars, path)
        yaw = angles[0]
        is_in_view = [-55 < yaw < 35, -35 < yaw < 55, abs(yaw) < 55]  # the right eye, the left eye and the mouth
        gaps = np.where(is_in_view, landmark_gaps(torch.from_numpy(landmarks)).numpy() / interocular, np.nan)
        name = _face_id(path.relative_to(folder).with_suffix("").as_posix())
        yield Face(*_cut_face(read_picture(found[0]), landmarks, interocular, path), angles, gaps, name)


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
    """Returns the angles (3,) and interocular distance of the `exemplars` (E, 68, 3) that fit the points best.

    It also returns the points (68, 2), with the far jaw moved onto the bone.
    """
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


def _cut_face(
    picture: np.ndarray, landmarks: np.ndarray, interocular: float, path: Path
) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns the face with some surroundings, reduced if large, and its landmarks and interocular distance there."""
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
    crop = _reduced(picture[low[1] : high[1], low[0] : high[0]], scale)
    return crop, (landmarks - low + 0.5) * scale - 0.5, interocular * scale
