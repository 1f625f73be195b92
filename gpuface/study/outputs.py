"""Writing a study's tables and figures without losing a user's changes to them, and printing tables."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuface.core.errors import GpufaceError, printable
from gpuface.core.files import atomic_path, checksum, keep_if_edited
from gpuface.sheets.sheet import write_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHECKSUMS = ".gpuface-checksums"  # a folder beside the outputs, with the checksum of each as it was written
DECIMALS = 4
MAX_TEXT_WIDTH = 10_000  # so wide that no cell is wrapped or cut short

Row = dict[str, Any]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path`. A file there that someone edited is kept under another name."""
    record = path.parent / CHECKSUMS / path.name
    with atomic_path(path) as temporary:
        yield temporary
        if path.exists() and checksum(path) != checksum(temporary):
            _keep_if_edited(path)
    record.parent.mkdir(exist_ok=True)
    record.write_text(str(checksum(path)))


def _keep_if_edited(path: Path) -> None:
    record = path.parent / CHECKSUMS / path.name
    keep_if_edited(path, lambda found: record.exists() and record.read_text() == str(found))


def save_rows(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as temporary:
        write_rows(temporary, rows)


def save_figure(path: Path, figure: "Figure") -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary)


def check_not_input(path: Path, inputs: Sequence[Path]) -> None:
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise GpufaceError(f"{path} is an input and would be lost: choose another name with -o")


class Report:
    """A folder of tables and figures, and the text that goes with it.

    `names` are all the files that this sort of report can have. Those that it does not write are out of date, and go.
    """

    def __init__(self, folder: Path, names: Sequence[str], inputs: Sequence[Path]) -> None:
        self._paths = {name: folder / name for name in names}
        self._written: list[Path] = []
        self._printed: list[str] = []
        for path in self._paths.values():
            check_not_input(path, inputs)

    def write_table(self, name: str, rows: list[Row]) -> None:
        if rows:
            save_rows(self._paths[name], _rounded(rows, DECIMALS))
            self._written.append(self._paths[name])

    def write_figure(self, name: str, figure: "Figure") -> None:
        save_figure(self._paths[name], figure)
        self._written.append(self._paths[name])

    def print_table(self, rows: list[Row], title: str = "", decimals: int = DECIMALS) -> None:
        if rows:
            self._printed.append(f"{title}\n{printed_table(rows, decimals)}".lstrip())

    def finish(self) -> str:
        """Remove the files that are out of date, and return the text to print."""
        for path in set(self._paths.values()) - set(self._written):
            _keep_if_edited(path)
            path.unlink(missing_ok=True)
        return "\n\n".join([*self._printed, "\n".join(map(str, self._written))])


def _rounded(rows: list[Row], decimals: int) -> Iterator[list[Any]]:
    """The header, and then each row's cells."""
    yield list(rows[0])
    for row in rows:
        # Adding zero turns -0.0 into 0.0.
        yield [round(float(cell), decimals) + 0.0 if isinstance(cell, float) else cell for cell in row.values()]


def printed_table(rows: list[Row], decimals: int) -> str:
    header, *cells = _rounded(rows, decimals)
    return text_table(header, cells)


def text_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns that are also a Markdown table. None and NaN are empty cells."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*map(printable, header), box=box.MARKDOWN)
    for row in rows:
        table.add_row(*("" if value is None or value != value else printable(str(value)) for value in row))
    console = Console(width=MAX_TEXT_WIDTH, color_system=None, force_jupyter=False, markup=False, emoji=False)
    with console.capture() as captured:
        console.print(table)
    return captured.get().strip()
