"""Making the labels of different sequences agree, where the tracker's zero moved between recordings."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree


@dataclass(frozen=True)
class Match:
    sequence: str
    row: int  # this sequence's frame that is most like one of the reference
    reference_row: int
    distance: float  # between those two: root mean square of their landmark angles, in degrees
    offset: np.ndarray  # (angles,) added to this sequence's labels


def align(
    labels: np.ndarray, landmark_angles: np.ndarray, sequences: np.ndarray, pairs: int = 1
) -> tuple[np.ndarray, list[Match]]:
    """`labels` (N, angles) with each sequence offset to agree with the first, and how.

    Frames with the same `landmark_angles` (N, 8) show the same pose. The paper takes the offset from the one most
    similar pair of frames; with more `pairs`, it is the median over that many.
    """
    names, group = np.unique(sequences, return_inverse=True)
    aligned, matches, whole = labels.copy(), [], np.isfinite(labels).all(1)
    members = [(name, np.flatnonzero((group == index) & whole)) for index, name in enumerate(names)]
    members = [(name, rows) for name, rows in members if len(rows)]
    if len(members) < 2:
        return aligned, []
    reference = members[0][1]
    tree = KDTree(landmark_angles[reference])
    for name, rows in members[1:]:
        distances, nearest = tree.query(landmark_angles[rows])
        best = np.argsort(distances, kind="stable")[:pairs]
        own, theirs = rows[best], reference[nearest[best]]
        offset = np.median(labels[theirs] - labels[own], 0)
        aligned[sequences == name] += offset
        matches.append(
            Match(str(name), own[0], theirs[0], distances[best[0]] / landmark_angles.shape[1] ** 0.5, offset)
        )
    return aligned, matches
