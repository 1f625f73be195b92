"""Renders a driver in a drawn cabin, whose pose, landmarks, lids and gaze are known exactly.

`python -m gpuface.rendering demo|sequences|head` remakes what is rendered or bundled. The head's colours come from
NASA's public-domain portrait of Eileen Collins in scikit-image.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import av
import cv2
import numpy as np
import torch
import typer
from safetensors.numpy import save_file
from scipy.interpolate import RBFInterpolator
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from gpuface.core.columns import ANGLES, GAPS, GAZE, HEAD_BOX, LANDMARK_X, LANDMARK_Y, Columns
from gpuface.core.errors import GpufaceError
from gpuface.core.geometry import angles_from_rotation, landmark_gaps
from gpuface.core.release import ASSETS
from gpuface.sheets.sheet import write_sheet
from gpuface.training import head as mesh
from gpuface.training.head import Head, draw_triangles, load_head, ramp, rotation_of, vertex_normals

OVERSAMPLING = 2
SHUT = 0.5  # of a full blink; beyond it there is no gaze
LID_DROP_PER_DEG = 0.011  # of a full blink: the upper lids follow eyes that look down

# The portrait's 68 landmarks as x, y, model-labelled by MediaPipe Face Mesh.
_PORTRAIT_LANDMARKS = np.array([
    179, 102, 179, 114, 179, 126, 181, 138, 185, 148, 192, 159, 201, 168, 211, 175, 222, 177, 233, 175, 244, 170,
    253, 162, 261, 152, 266, 142, 268, 130, 270, 119, 271, 107, 187, 92, 192, 88, 201, 87, 209, 88, 217, 91, 234, 92,
    242, 91, 251, 90, 259, 92, 263, 97, 225, 101, 224, 109, 224, 117, 224, 125, 212, 129, 217, 131, 223, 133, 229, 132,
    235, 130, 195, 101, 200, 97, 207, 98, 212, 103, 207, 104, 200, 104, 237, 104, 243, 100, 250, 100, 255, 104,
    248, 106, 242, 106, 202, 139, 210, 139, 218, 139, 223, 140, 229, 139, 238, 140, 245, 140, 236, 150, 228, 154,
    222, 155, 217, 154, 209, 150, 204, 140, 214, 141, 223, 142, 232, 142, 243, 141, 231, 149, 222, 150, 214, 148,
], float).reshape(68, 2)  # fmt: skip
# The portrait's jaw, nostril and brow points lie elsewhere than ICT's, and its smile is wider.
_ANCHORS = [3, 5, 8, 11, 13, *range(17, 31), 33, *range(36, 60), 61, 62, 63, 65, 66, 67]
_SKIN, _HAIR, _LASHES, _SHIRT = (0.84, 0.68, 0.58), (0.24, 0.17, 0.10), (0.16, 0.10, 0.08), (0.16, 0.22, 0.34)
_SCLERA, _IRIS, _PUPIL = (0.8, 0.76, 0.72), (0.24, 0.15, 0.08), (0.03, 0.03, 0.03)

# The script of the bundled clip.
FPS, SECONDS = 15, 20
BLINKS_S = (1.0, 2.4, 7.0, 11.4, 16.2, 19.4)
CLOSURE_S = (17.2, 18.6)
YAWN_S = (12.4, 15.2)
LOOKS = ((3.4, 6.0, 48), (8.0, 10.6, -42))  # by the head: start, end and yaw
GLANCES = ((1.37, 2.03, (0, 25)), (16.5, 17.03, (-30, 0)))  # by the eyes alone: start, end, and yaw and pitch
LOOK_EASE_S, GLANCE_EASE_S = 0.35, 0.04  # half of the time that the head and the eyes take to move
# Where the true events begin and end. They are fixed, so that the truth stays put when a setting is tuned.
YAWN_GAP, HEAD_YAW_DEG = 0.3, 25

# The stand-ins for the sequences of Anishchenko et al., with the ranges of yaw, pitch and roll in their Table 1.
SEQUENCES, SEQUENCE_FRAMES, SEQUENCE_FPS = 6, 122, 30
RANGES = np.array([(-16.3, 31.1), (-27.5, 17.1), (-18.9, 23.2)])
MARKING_ERROR_PX = 0.5  # exact landmarks would flatter the features that use them

app = typer.Typer(no_args_is_help=True, add_completion=False)


@dataclass(frozen=True)
class Moment:
    """What the driver, the light and the camera do in one frame."""

    angles: tuple[float, float, float] = (0, 0, 0)  # yaw, pitch, roll in degrees
    blink: float = 0  # 1 is shut
    yawn: float = 0  # 1 is wide open
    shift: tuple[float, float] = (0, 0)  # pixels
    light: tuple[float, float, float] = (0.25, -0.4, -1)  # towards the lamp
    exposure: float = 1
    noise: float = 2  # standard deviation in gray levels
    eyes: tuple[float, float] = (0, 0)  # yaw and pitch of the eyes within the head, in degrees


class Scene:
    """The driver as an orthographic camera sees them."""

    def __init__(self, width: int = 480, height: int = 360, interocular_px: float = 35) -> None:
        self.size, self.interocular_px = (width, height), interocular_px
        self.head = load_head()
        self.vertices, self.colours = self.head.with_hair(thickness_mm=11), vertex_colours(self.head)
        self.scale = interocular_px / self.head.interocular  # pixels per mm
        self.origin = np.array([0.52 * width, 0.44 * height])
        self.eyeballs = [(self.head.part == mesh.EYEBALL) & (side * self.vertices[:, 0] > 0) for side in (-1, 1)]
        self.random = np.random.default_rng(0)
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
        """Returns the frame table's columns for `moments`. Landmarks are ICT-FaceKit's own 68 vertices."""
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
        """Draws what lies behind the head, laid out in millimetres around it. Nothing has the colour of skin."""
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


def vertex_colours(head: Head) -> np.ndarray:
    """Returns RGB colours (V, 3) from 0 to 1."""
    x, y, z = head.vertices.T
    colours = np.tile(_SKIN, (len(x), 1))

    def paint(colour: tuple | np.ndarray, share: np.ndarray) -> None:
        colours[:] += share[:, None] * (colour - colours)

    # Only the front is taken from the photo: towards its edge lie hair and backdrop.
    in_oval = ramp(np.hypot(x / 64, (y + 8) / 84), 1, 0.8)
    in_front, below_hair = ramp(z, -55, -70), ramp(y, -74, -66)
    paint(_portrait_colours(head), in_oval * in_front * below_hair)
    # The photo shows no eyelids, so they get plain skin, with lashes along their edge.
    paint(np.multiply(_SKIN, 0.86), 0.85 * ramp(head.blink[:, 1], 1, 3))
    for first in (36, 42):
        lashes = _distance_to_line(head.vertices, head.landmarks[first : first + 4])
        paint(_LASHES, ramp(lashes, 3.4, 1.4))
    for first in (17, 22):
        brow = _distance_to_line(head.vertices, head.landmarks[first : first + 5] + np.array([0, 3, 0]))
        paint(_HAIR, 0.6 * ramp(brow, 5.5, 1.5))
    strands = 1 + 0.25 * np.sin(np.arctan2(x, z + 20) * 37) + 0.2 * np.random.default_rng(0).standard_normal(len(x))
    paint(strands[:, None] * _HAIR, mesh.hair_share(head.vertices))
    paint(_SHIRT, ramp(y + 0.35 * z, 112, 126))

    paint((0.62, 0.36, 0.33), head.part == mesh.EYE_SOCKET)
    paint(np.outer(ramp(z, -90, -110), (0.35, 0.1, 0.1)) + np.array([0.1, 0.03, 0.03]), head.part == mesh.MOUTH_INSIDE)
    paint(np.outer(0.4 + 0.6 * ramp(z, -92, -106), (0.78, 0.75, 0.66)), head.part == mesh.TEETH)
    eyeball = head.part == mesh.EYEBALL
    left_eyeball = head.vertices[eyeball & (x > 0)]
    pupil_x, pupil_y, _ = left_eyeball[left_eyeball[:, 2].argmin()]
    from_pupil = np.hypot(np.abs(x) - pupil_x, y - pupil_y)
    lid_shadow = 0.6 + 0.4 * ramp(y - pupil_y, -5, 0)
    paint(np.outer(lid_shadow, _SCLERA), eyeball)
    paint(_IRIS, eyeball * ramp(from_pupil, 7, 5.8))
    paint(_PUPIL, eyeball * ramp(from_pupil, 3, 2))
    return colours.clip(0, 1).astype(np.float32)


def _portrait_colours(head: Head) -> np.ndarray:
    try:
        from skimage.data import astronaut
    except ImportError:
        raise GpufaceError("rendering needs scikit-image: pip install scikit-image") from None
    parted = (head.vertices + 0.25 * head.yawn)[:, :2]  # lips apart, as in the photo
    warp = RBFInterpolator(parted[head.landmark_vertices[_ANCHORS]], _PORTRAIT_LANDMARKS[_ANCHORS], smoothing=3)
    where = warp(parted).T[::-1]
    planes = astronaut().transpose(2, 0, 1) / 255
    return np.column_stack([map_coordinates(plane, where, order=1, mode="nearest") for plane in planes])


def _distance_to_line(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    return KDTree(np.linspace(corners[:-1], corners[1:], 12).reshape(-1, 3)).query(points)[0]


def write_clip(path: Path, frames: Iterable[np.ndarray], fps: int, quality: int) -> None:
    """Writes RGB `frames` as H.264 with a key frame each second; `quality` is x264's CRF."""
    with av.open(str(path.resolve()), "w") as container:
        # With AVX-512, x264 otherwise writes another file each time.
        repeatable = {"threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", fps, {"crf": str(quality), "g": str(fps)} | repeatable)
        for index, frame in enumerate(frames):
            if index == 0:
                stream.height, stream.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


@app.command()
def demo(folder: Annotated[Path, typer.Argument()] = ASSETS) -> None:
    """Render demo.mp4 with demo_truth.csv and demo_events.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    times = np.arange(FPS * SECONDS) / FPS
    scene, moments = Scene(), script(times)
    write_clip(folder / "demo.mp4", map(scene.render, moments), FPS, quality=21)

    truth = scene.truth(moments)
    columns = {"frame": np.arange(len(times)), "time_s": times.round(4)}
    for name, values in truth.items():
        columns[name] = values.round(3 if name in GAPS else 1) + 0.0  # the sum turns -0.0 into 0.0
    write_sheet(folder / "demo_truth.csv", list(columns), zip(*columns.values(), strict=True))
    write_sheet(folder / "demo_events.csv", ["kind", "start_s", "end_s", "direction"], _events(times, moments, truth))


def script(times: np.ndarray) -> list[Moment]:
    """The bundled clip's turns, glances, blinks and yawn."""

    def held(start: float, stop: float, ease: float) -> np.ndarray:
        """1 from `start` to `stop`, with edges that take twice `ease`."""
        return ramp(times, start - ease, start + ease) * ramp(times, stop + ease, stop - ease)

    def sway(size: float, period: float) -> np.ndarray:
        return size * np.sin(2 * np.pi * times / period)

    yawn = held(*YAWN_S, 0.45)
    blinks = [held(time - 0.1, time + 0.1, 0.06) for time in BLINKS_S]
    lids = np.max([held(*CLOSURE_S, 0.12), 0.25 * yawn, *blinks], 0)
    eyes = np.sum([np.outer(held(start, stop, GLANCE_EASE_S), angles) for start, stop, angles in GLANCES], 0)
    yaw = sway(3, 5.3) + sum(angle * held(start, stop, LOOK_EASE_S) for start, stop, angle in LOOKS)
    pitch = sway(2, 3.7) - 7 * yawn + 5 * held(*CLOSURE_S, 0.5)
    roll = sway(3, 6.1) - 0.08 * yaw
    right, down = sway(3, 7.3), sway(1.5, 2.9)
    lamp, exposure = sway(0.6, 13), 0.92 + sway(0.08, 4.3)
    return [
        Moment(
            angles=(yaw[i], pitch[i], roll[i]),
            blink=lids[i],
            yawn=yawn[i],
            shift=(right[i], down[i]),
            light=(lamp[i], -0.4, -1),
            exposure=exposure[i],
            eyes=tuple(eyes[i]),
        )
        for i in range(len(times))
    ]


def _events(times: np.ndarray, moments: list[Moment], truth: Columns) -> list[tuple[str, float, float, str]]:
    """An event lasts while the lids are over half shut, or the mouth or head is past its limit."""
    shut = np.array([moment.blink > SHUT for moment in moments])
    in_closure = (times > CLOSURE_S[0] - 0.3) & (times < CLOSURE_S[1] + 0.3)
    states = [
        ("blink", "", shut & ~in_closure),
        ("long_closure", "", shut & in_closure),
        ("yawn", "", truth["mouth_gap"] > YAWN_GAP),
        ("head_off_road", "right", truth["yaw"] > HEAD_YAW_DEG),
        ("head_off_road", "left", truth["yaw"] < -HEAD_YAW_DEG),
    ]
    # As in ISO 15007, a glance runs from the move away to the move back.
    glances = [(start - LOOK_EASE_S, stop - LOOK_EASE_S, (yaw, 0)) for start, stop, yaw in LOOKS]
    glances += [(start - GLANCE_EASE_S, stop - GLANCE_EASE_S, angles) for start, stop, angles in GLANCES]
    for start, stop, (yaw, pitch) in glances:
        direction = "down" if pitch else "right" if yaw > 0 else "left"
        states.append(("eyes_off_road", direction, (times > start) & (times <= stop)))
    events = []
    for kind, direction, state in states:
        changes = np.flatnonzero(np.diff(state, prepend=False, append=False))
        for start_s, end_s in (changes / FPS).round(3).reshape(-1, 2).tolist():
            events.append((kind, start_s, end_s, direction))
    return sorted(events, key=lambda event: event[1])


@app.command()
def sequences(folder: Path) -> None:
    """Render six clips and their labels.csv, for `gpuface pose-features`."""
    folder.mkdir(parents=True, exist_ok=True)
    random, scene = np.random.default_rng(0), Scene(320, 240)

    def wander(channels: int) -> np.ndarray:
        """Makes smooth movement (sequences, frames, channels) that spans 0 to 1 in each channel."""
        rates = random.uniform(0.2, 0.9, (3, SEQUENCES, 1, channels))
        phases = random.random(rates.shape)
        waves = np.sin(2 * np.pi * (rates * np.arange(SEQUENCE_FRAMES)[:, None] / SEQUENCE_FPS + phases)).sum(0)
        return (waves - waves.min((0, 1))) / np.ptp(waves, axis=(0, 1))

    angles = RANGES[:, 0] + wander(3) * np.ptp(RANGES, axis=1)
    shifts = 30 * wander(2) - 15
    lamps = wander(2) - [0.5, 0.8]
    exposures = 0.6 + 0.5 * wander(1)
    rows = []
    names = (*ANGLES, *LANDMARK_X, *LANDMARK_Y)
    for index, noise in enumerate(np.linspace(1, 6, SEQUENCES)):
        frames = zip(angles[index], shifts[index], lamps[index], exposures[index], strict=True)
        moments = [
            Moment(tuple(angle), shift=tuple(shift), light=(lamp[0], lamp[1], -1), exposure=exposure[0], noise=noise)
            for angle, shift, lamp, exposure in frames
        ]
        clip = f"sequence{index + 1}.mp4"
        write_clip(folder / clip, map(scene.render, moments), SEQUENCE_FPS, quality=18)
        truth = scene.truth(moments)
        values = np.column_stack([truth[name] for name in names])
        landmarks = values[:, len(ANGLES) :]
        landmarks += random.normal(0, MARKING_ERROR_PX, landmarks.shape)
        rows += [[clip, index + 1, frame, *row] for frame, row in enumerate(values.round(2))]
    write_sheet(folder / "labels.csv", ["clip", "sequence", "frame", *names], rows)
    print(folder / "labels.csv")


@app.command("head")
def bundle_head(ict_facekit_npz: Path) -> None:
    """Cut the bundled head.safetensors from the full ICT-FaceKit model."""
    about = {"format": "1", "source": "ICT-FaceKit Light (MIT): see head.LICENSE.md"}
    save_file(mesh.reduced(ict_facekit_npz), mesh.HEAD, about)


if __name__ == "__main__":
    app()
