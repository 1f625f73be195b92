"""Looking at the driver's upper body about once a second, and scoring what was seen. Importing this needs no torch."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from gpuface.activity.model import model_folder, model_hash
from gpuface.activity.wordings import log_odds
from gpuface.core.activities import EMBEDDING, LOG_ODDS, embeddings_by_row, split_embeddings
from gpuface.core.columns import Columns
from gpuface.core.config import Config
from gpuface.core.event_settings import EventSettings
from gpuface.core.types import Heads

if TYPE_CHECKING:
    from torch import Tensor

SIDE = 224  # of a picture, in pixels
BODY_HEADS = 2.6  # the same in head sizes
BELOW_HEAD = 0.3  # head sizes from the head's centre down to the picture's


def upper_body(frame: np.ndarray, head: Heads) -> np.ndarray:
    """The uint8 square (SIDE, SIDE) around one head in a gray frame. It is black if the head is unknown."""
    if not head.known[0]:
        return np.zeros((SIDE, SIDE), np.uint8)
    side = max(round(BODY_HEADS * head.size[0]), 1)
    x, y = (head.centre[0] + (0, BELOW_HEAD * head.size[0]) - side / 2).round().astype(int)
    square = cv2.warpAffine(frame, np.array([[1.0, 0, -x], [0, 1, -y]]), (side, side), flags=cv2.INTER_NEAREST)
    return cv2.resize(square, (SIDE, SIDE), interpolation=cv2.INTER_AREA if side > SIDE else cv2.INTER_CUBIC)


class ActivityWatcher:
    """Embeds pictures of the driver, in this process or in the GPU's server that `runner` reaches."""

    def __init__(self, config: Config, runner: Any) -> None:
        import torch

        from gpuface.activity.pictures import PictureEmbedder

        self._settings = config.events
        folder = model_folder(config.events.activity_model)
        self.model_hash = model_hash(folder)
        self.width = json.loads((folder / "config.json").read_bytes())["vision_config"].get("hidden_size", 768)
        self._embedder = PictureEmbedder(folder, torch.device("cpu"), config.eight_bit)

    def in_window(self, frames: "Tensor", times: np.ndarray, heads: Heads, seats: Heads) -> np.ndarray:
        """The int8 embeddings (N, D) of uint8 frames (N, H, W), all zero in those that are not looked at."""
        embeddings = np.zeros((len(times), self.width), np.int8)
        heads = heads.copy()
        if len(seats):
            heads[~heads.known] = seats[np.flatnonzero(~heads.known) % len(seats)]
        looks = np.flatnonzero((np.diff(np.floor(times + 0.5), prepend=np.floor(times[0] + 0.5)) > 0) & heads.known)
        if len(looks):
            pictures = [upper_body(frames[look].cpu().numpy(), heads[[look]]) for look in looks]
            embeddings[looks] = self._embed(np.stack(pictures))
        return embeddings

    def in_stills(self, pictures: np.ndarray) -> Columns:
        """Each activity's probability (N,) in pictures (N, SIDE, SIDE) from `upper_body`; NaN for a black one."""
        shown = pictures.any((1, 2))
        embeddings = self._embed(pictures[shown]) if shown.any() else np.zeros((0, self.width))
        scores = log_odds(embeddings, self._settings, self.model_hash)
        return {name: _spread((1 + np.tanh(odds / 2)) / 2, shown, len(shown)) for name, odds in scores.items()}

    def _embed(self, pictures: np.ndarray) -> np.ndarray:
        embeddings = self._embedder(pictures)
        return np.round(127 * embeddings / np.abs(embeddings).max(1, keepdims=True)).astype(np.int8)


def with_activity_scores(columns: Columns, settings: EventSettings, video: Mapping[str, Any]) -> Columns:
    """The columns with each activity's log odds in the place of the embeddings. `video` is from the provenance."""
    if EMBEDDING not in columns:
        return columns
    rows, embeddings = embeddings_by_row(columns)
    scores = log_odds(embeddings, settings, video["activity_model_hash"])
    columns, _ = split_embeddings(columns)
    return columns | {LOG_ODDS + name: _spread(odds, rows, len(columns["time_s"])) for name, odds in scores.items()}


def _spread(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """A column of `count` rows that is NaN in all but these."""
    column = np.full(count, np.nan, np.float32)
    column[rows] = values
    return column
