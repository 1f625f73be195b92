"""MediaPipe Face Mesh at its fastest setting on a folder of clips or photos, one process per core. It writes nothing.

It needs mediapipe==0.10.21, whose wheel holds the models. That wants NumPy 1, so give it a venv of its own.
"""

import os
import sys
from multiprocessing import Pool
from pathlib import Path

import cv2
from mediapipe.python.solutions.face_mesh import FaceMesh


def follow(clip: Path) -> None:
    capture = cv2.VideoCapture(str(clip))
    with FaceMesh(max_num_faces=1, refine_landmarks=False) as mesh:
        while (frame := capture.read()[1]) is not None:
            mesh.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))


def count_faces(photos: list[Path]) -> int:
    with FaceMesh(static_image_mode=True, max_num_faces=1, refine_landmarks=False) as mesh:
        pictures = (cv2.cvtColor(cv2.imread(str(photo)), cv2.COLOR_BGR2RGB) for photo in photos)
        return sum(bool(mesh.process(picture).multi_face_landmarks) for picture in pictures)


if __name__ == "__main__":
    files, cores = sorted(Path(sys.argv[1]).iterdir()), len(os.sched_getaffinity(0))
    with Pool(cores, cv2.setNumThreads, [1]) as pool:
        if files[0].suffix == ".jpg":
            print(f"{sum(pool.map(count_faces, [files[core::cores] for core in range(cores)])):,} with a face")
        else:
            pool.map(follow, files, chunksize=1)
