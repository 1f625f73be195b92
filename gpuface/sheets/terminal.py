"""Tables for the terminal."""

import io
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuface.core.errors import printable

MAX_WIDTH = 10_000  # so wide that no cell is wrapped or cut short


def text_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns that are also a Markdown table. None and NaN are empty cells."""
    table = Table(box=box.MARKDOWN)
    for name in header:
        table.add_column(_cell(name))
    for row in rows:
        table.add_row(*map(_cell, row))
    text = io.StringIO()
    Console(file=text, width=MAX_WIDTH, color_system=None, force_jupyter=False).print(table)
    return text.getvalue().strip()


def _cell(value: object) -> Text:
    """As Text, which Rich does not search for markup."""
    is_missing = value is None or value != value
    return Text("" if is_missing else printable(str(value)))
