"""Matplotlib figures that need no window and no pyplot. Importing this takes half a second."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from gpuface.core.files import atomic_path

DPI = 110


class Plot(Figure):
    """A figure that shows itself in a notebook, which a plain one does only once pyplot has drawn something."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def new_figure(width: float, height: float) -> Plot:
    """The size is in inches."""
    return Plot((width, height), dpi=DPI, layout="constrained")


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_path(path) as temporary:
        figure.savefig(temporary)


def literal(text: str, max_length: int = 40) -> str:
    """A user's text as a label. Between dollar signs, Matplotlib would take it for a formula."""
    shortened = text if len(text) <= max_length else "…" + text[1 - max_length :]
    return shortened.replace("$", r"\$")
