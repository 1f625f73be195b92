"""Looking at the driver's upper body about once a second, and scoring what was seen. Importing this needs no torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuface.activity.looking import SIDE, choose_looks, picture_records, upper_body
from gpuface.activity.model import model_folder, model_hash
from gpuface.activity.wordings import log_odds
from gpuface.core.activities import EMBEDDING, LOG_ODDS, embeddings_by_row, probability_of, without_embeddings
from gpuface.core.columns import Columns
from gpuface.core.event_settings import EventSettings
from gpuface.core.types import Heads
from gpuface.engine.link import EMBED, Link

if TYPE_CHECKING:
    from torch import Tensor

    from gpuface.activity.pictures import PictureEmbedder

MAX_PICTURES = 256  # in one request to a server


class ActivityWatcher:
    """Embeds pictures of the driver, in this process or in a GPU's server."""

    def __init__(self, settings: EventSettings, runner: "PictureEmbedder | Link") -> None:
        self._settings, self._runner = settings, runner
        self.model_hash = model_hash(model_folder(settings.activity_model))
        self.width = self._runner.on_patches(EMBED, picture_records([np.zeros((SIDE, SIDE), np.uint8)])).shape[1]

    def in_window(self, frames: "Tensor", times: np.ndarray, heads: Heads, seats: Heads) -> np.ndarray:
        """The int8 embeddings (N, D) of uint8 frames (N, H, W), all zero in those that are not looked at.

        Where the head is unknown, it looks at the seat. There is a seat for each frame, or none at all.
        """
        heads = heads.copy()
        if len(seats):
            heads[~heads.known] = seats[~heads.known]
        pixels = frames.cpu().numpy()
        looks = choose_looks(pixels, times, heads)
        return self._embed(np.array([upper_body(pixels[look], heads[[look]]) for look in looks]), looks, len(times))

    def in_stills(self, pictures: np.ndarray) -> Columns:
        """Each activity's probability (N,) in pictures (N, SIDE, SIDE) from `upper_body`; NaN for a black one."""
        embeddings = self._embed(pictures, np.arange(len(pictures)), len(pictures))
        shown = np.flatnonzero(embeddings.any(1))
        scores = log_odds(embeddings[shown], self._settings, self.model_hash)
        return {name: _spread(probability_of(odds), shown, len(pictures)) for name, odds in scores.items()}

    def _embed(self, pictures: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
        """Puts each picture's embedding in its row of an int8 matrix (count, D). Black pictures are left out."""
        embeddings = np.zeros((count, self.width), np.int8)
        shown = np.flatnonzero(pictures.any((1, 2)))
        for start in range(0, len(shown), MAX_PICTURES):
            some = shown[start : start + MAX_PICTURES]
            found = self._runner.on_patches(EMBED, picture_records(pictures[some]))
            embeddings[rows[some]] = np.round(127 * found / np.abs(found).max(1, keepdims=True))
        return embeddings


def with_activity_scores(columns: Columns, settings: EventSettings, video: Mapping[str, Any]) -> Columns:
    """The columns with each activity's log odds in the place of the embeddings. `video` is from the provenance."""
    if EMBEDDING not in columns:
        return columns
    rows, embeddings = embeddings_by_row(columns)
    scores = log_odds(embeddings, settings, video["activity_model_hash"])
    columns = without_embeddings(columns)
    return columns | {LOG_ODDS + name: _spread(odds, rows, len(columns["time_s"])) for name, odds in scores.items()}


def _spread(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """A column of `count` rows that is NaN in all but these."""
    column = np.full(count, np.nan, np.float32)
    column[rows] = values
    return column
