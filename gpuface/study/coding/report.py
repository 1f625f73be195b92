"""A folder of tables and plots, and the text that goes with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuface.core.errors import GpufaceError
from gpuface.sheets.sheet import write_sheet
from gpuface.sheets.terminal import text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DECIMALS = 4

Row = dict[str, Any]


class Report:
    """`names` are all the files that this sort of report can have. Those that it does not write are out of date."""

    def __init__(self, folder: Path, names: Sequence[str], inputs: Sequence[Path]) -> None:
        self._paths = {name: folder / name for name in names}
        self._written: list[Path] = []
        self._printed: list[str] = []
        for path in self._paths.values():
            if path.exists() and any(map(path.samefile, inputs)):
                raise GpufaceError(f"{path} would be written over: choose another folder with -o")

    def write_table(self, name: str, rows: list[Row]) -> None:
        if rows:
            write_sheet(self._paths[name], list(rows[0]), (_cells(row, DECIMALS) for row in rows))
            self._written.append(self._paths[name])

    def write_figure(self, name: str, figure: "Figure") -> None:
        from gpuface.study.figures import save_figure

        save_figure(figure, self._paths[name])
        self._written.append(self._paths[name])

    def print_table(self, rows: list[Row], title: str = "", decimals: int = DECIMALS) -> None:
        if rows:
            table = text_table(list(rows[0]), [_cells(row, decimals) for row in rows])
            self._printed.append(f"{title}\n{table}".lstrip())

    def finish(self) -> str:
        """Gives the text to print."""
        for path in set(self._paths.values()) - set(self._written):
            path.unlink(missing_ok=True)
        return "\n\n".join([*self._printed, "\n".join(map(str, self._written))])


def _cells(row: Row, decimals: int) -> list[Any]:
    # Adding zero turns -0.0 into 0.0.
    return [round(float(cell), decimals) + 0.0 if isinstance(cell, float) else cell for cell in row.values()]
