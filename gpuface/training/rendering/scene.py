"""A driver in a drawn cabin, seen by an orthographic camera, and the truth about each picture."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np
import torch

from gpuface.core.columns import ANGLES, GAPS, GAZE, HEAD_BOX, LANDMARK_X, LANDMARK_Y, Columns
from gpuface.core.geometry import angles_from_rotation, landmark_gaps
from gpuface.training.rendering.head import (
    EYEBALL,
    draw_triangles,
    load_head,
    rotation_of,
    vertex_colours,
    vertex_normals,
    with_hair,
)

OVERSAMPLING = 2
SHUT = 0.5  # of a full blink; beyond it there is no gaze
LID_DROP_PER_DEG = 0.011  # of a full blink: the upper lids follow eyes that look down


@dataclass(frozen=True)
class Moment:
    angles: tuple[float, float, float] = (0, 0, 0)  # yaw, pitch, roll in degrees
    blink: float = 0  # 1 is shut
    yawn: float = 0  # 1 is wide open
    shift: tuple[float, float] = (0, 0)  # pixels
    light: tuple[float, float, float] = (0.25, -0.4, -1)  # towards the lamp
    exposure: float = 1
    noise: float = 2  # standard deviation in gray levels
    eyes: tuple[float, float] = (0, 0)  # yaw and pitch of the eyes within the head, in degrees


class Scene:
    def __init__(self, width: int = 480, height: int = 360, interocular_px: float = 35, seed: int = 0):
        self.size, self.interocular_px = (width, height), interocular_px
        self.head = load_head()
        self.vertices, self.colours = with_hair(self.head), vertex_colours(self.head)
        self.scale = interocular_px / self.head.interocular  # pixels per mm
        self.origin = np.array([0.52 * width, 0.44 * height])
        self.eyeballs = [(self.head.part == EYEBALL) & (side * self.vertices[:, 0] > 0) for side in (-1, 1)]
        self.random = np.random.default_rng(seed)
        self.cabin = self._draw_cabin()

    def render(self, moment: Moment) -> np.ndarray:
        """Returns an RGB picture (H, W, 3) of uint8."""
        points = self._place(moment)
        normals = vertex_normals(points, self.head.triangles)
        lit = 0.5 + 0.55 * (normals @ moment.light / np.linalg.norm(moment.light)).clip(0)
        image = self.cabin.copy()
        draw_triangles(image, (points + 0.5) * OVERSAMPLING - 0.5, self.colours * lit[:, None], self.head.triangles)
        image = cv2.resize(image, self.size, interpolation=cv2.INTER_AREA)
        image = cv2.GaussianBlur(image, (3, 3), 0.5)
        grain = moment.noise * self.random.standard_normal((*image.shape[:2], 1), np.float32)
        return (255 * moment.exposure * image + grain).round().clip(0, 255).astype(np.uint8)

    def truth(self, moments: list[Moment]) -> Columns:
        """The frame table's measurements for `moments`. Landmarks are ICT-FaceKit's own 68 vertices."""
        marks = np.stack([self._place(moment)[self.head.landmark_vertices] for moment in moments])  # (T, 68, 3)
        x, y = marks[..., 0], marks[..., 1]
        heads = np.stack([rotation_of(*moment.angles) for moment in moments])  # (T, 3, 3)
        eyes = np.stack([rotation_of(*moment.eyes, 0) for moment in moments])
        gaze = angles_from_rotation(torch.from_numpy(heads @ eyes))[:, :2].numpy()
        gaze[[moment.blink > SHUT for moment in moments]] = np.nan
        frontal = torch.from_numpy(marks @ heads)[..., :2]
        groups = {
            HEAD_BOX: np.column_stack([x.min(1), y.min(1), np.ptp(x, axis=1), np.ptp(y, axis=1)]),
            ANGLES: np.array([moment.angles for moment in moments]),
            ("interocular_px",): np.full((len(moments), 1), self.interocular_px),
            GAPS: landmark_gaps(frontal).numpy() / self.interocular_px,
            GAZE: gaze,
            LANDMARK_X: x,
            LANDMARK_Y: y,
        }
        return {name: values[:, i].astype(float) for names, values in groups.items() for i, name in enumerate(names)}

    def _place(self, moment: Moment) -> np.ndarray:
        """Returns the vertices (V, 3) in pixels."""
        eye_yaw, eye_pitch = moment.eyes
        lids = max(moment.blink, LID_DROP_PER_DEG * eye_pitch)
        vertices = self.vertices + lids * self.head.blink + moment.yawn * self.head.yawn
        for eyeball in self.eyeballs:
            centre = (vertices[eyeball].min(0) + vertices[eyeball].max(0)) / 2
            vertices[eyeball] = centre + (vertices[eyeball] - centre) @ rotation_of(eye_yaw, eye_pitch, 0).T
        points = self.head.turned(vertices, rotation_of(*moment.angles)) * self.scale
        return points + np.array([*(self.origin + moment.shift), 0])

    def _draw_cabin(self) -> np.ndarray:
        """What lies behind the head, laid out in millimetres around it. Nothing has the colour of skin."""
        width, height = (OVERSAMPLING * side for side in self.size)
        image = np.full((height, width, 3), (0.30, 0.31, 0.33), np.float32)

        def fill(colour: tuple[float, float, float], *corners: float) -> None:
            outline = OVERSAMPLING * (np.reshape(corners, (-1, 2)) * self.scale + self.origin)
            for _ in range(3):  # round the corners by cutting them
                ahead = np.roll(outline, -1, 0) - outline
                outline = np.stack([outline + 0.15 * ahead, outline + 0.85 * ahead], 1).reshape(-1, 2)
            cv2.fillPoly(image, [outline.round().astype(np.int32)], colour)

        fill((0.46, 0.47, 0.48), -700, -400, 700, -400, 560, -205, -560, -205)  # roof
        fill((0.66, 0.76, 0.84), -520, -180, -175, -175, -150, 30, -560, 40)  # rear window
        fill((0.33, 0.45, 0.34), -540, -20, -400, -60, -290, -15, -165, -45, -155, 28, -550, 38)  # trees
        fill((0.74, 0.82, 0.88), 235, -180, 560, -230, 600, 160, 270, 90)  # side window
        fill((0.42, 0.52, 0.44), 262, 20, 380, -10, 590, 40, 598, 155, 272, 88)
        fill((0.17, 0.18, 0.20), -600, 70, -190, 65, -170, 500, -620, 500)  # back seat
        fill((0.12, 0.12, 0.14), -105, -125, 135, -125, 150, 85, -120, 85)  # head rest
        fill((0.14, 0.14, 0.16), -200, 110, 230, 110, 300, 600, -270, 600)  # seat
        cv2.GaussianBlur(image, (0, 0), 2 * OVERSAMPLING, dst=image)
        fill((0.16, 0.22, 0.34), -60, 105, 60, 105, 215, 175, 275, 600, -275, 600, -215, 175)  # shoulders
        fill((0.07, 0.07, 0.08), 130, 130, 180, 150, -90, 600, -160, 600)  # belt
        blotches = self.random.standard_normal((18, 24), np.float32)
        mottle = cv2.resize(blotches, (width, height), interpolation=cv2.INTER_CUBIC)
        return image * (1 + 0.05 * mottle[..., None])


def write_clip(path: Path, frames: Iterable[np.ndarray], fps: int, quality: int = 23) -> None:
    """RGB `frames` as H.264 with a key frame each second; `quality` is x264's CRF."""
    with av.open(str(path.resolve()), "w") as container:
        # With AVX-512, x264 otherwise writes another file each time.
        repeatable = {"threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", fps, {"crf": str(quality), "g": str(fps)} | repeatable)
        for index, frame in enumerate(frames):
            if index == 0:
                stream.height, stream.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
