"""MediaPipe Face Mesh at its fastest setting on a folder of clips, one process per core. It writes nothing.

It needs mediapipe==0.10.21, whose wheel holds the models. That wants NumPy 1, so give it a venv of its own.
"""

import os
import sys
from multiprocessing import Pool
from pathlib import Path

import cv2
from mediapipe.python.solutions.face_mesh import FaceMesh


def follow(clip: Path) -> None:
    cv2.setNumThreads(1)
    capture = cv2.VideoCapture(str(clip))
    with FaceMesh(max_num_faces=1, refine_landmarks=False) as mesh:
        while (frame := capture.read()[1]) is not None:
            mesh.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))


if __name__ == "__main__":
    with Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(follow, sorted(Path(sys.argv[1]).iterdir()), chunksize=1)
