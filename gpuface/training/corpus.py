"""Labelled faces and face-free photos, read into memory."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuface.columns import ANGLES, GAPS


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

    def __len__(self) -> int:
        return len(self.images)

    def subset(self, rows: np.ndarray) -> "Corpus":
        arrays = (self.landmarks, self.interocular, self.angles, self.gaps, self.fine, self.person)
        landmarks, interocular, angles, gaps, fine, person = (array[rows] for array in arrays)
        return Corpus(
            [self.images[i] for i in rows], landmarks, interocular, angles, gaps, fine, person, self.backgrounds
        )


def load_corpus(folder: Path) -> Corpus:
    tables = [pq.read_table(path) for path in sorted(folder.glob("*.parquet"))]
    faces = pa.concat_tables([t for t in tables if "landmarks" in t.column_names], promote_options="permissive")

    def pictures(table: pa.Table) -> list[np.ndarray]:
        return [cv2.imdecode(np.frombuffer(b, np.uint8), cv2.IMREAD_GRAYSCALE) for b in table["image"].to_pylist()]

    def numbers(names: tuple[str, ...]) -> np.ndarray:
        return np.stack([faces[name].to_numpy() for name in names], 1).astype(np.float32)

    return Corpus(
        pictures(faces),
        np.stack(faces["landmarks"].to_numpy()).reshape(-1, 68, 2).astype(np.float32),
        numbers(("interocular_px",))[:, 0],
        numbers(ANGLES),
        numbers(GAPS),
        faces["landmarks_fine"].to_numpy(),
        faces["person"].fill_null(-1).to_numpy().astype(np.int64),
        [picture for t in tables if "landmarks" not in t.column_names for picture in pictures(t)],
    )
