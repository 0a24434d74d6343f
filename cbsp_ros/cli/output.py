"""Terminal output: text, tables, JSON and progress bars."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_REDIRECTED_WIDTH = 1000
"""Console width when the output is not a terminal, so that rows are not wrapped."""


def escape_text(text: object) -> str:
    """Escape control characters, and characters that the terminal's encoding cannot represent."""
    printable = "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))
    encoding = sys.stdout.encoding or "utf-8"
    return printable.encode(encoding, "backslashreplace").decode(encoding)


def print_lines(*lines: str, notes: Iterable[str] = ()) -> None:
    """Print `lines`, then each of `notes` on a line that starts with "Note:"."""
    for line in (*lines, *(f"Note: {note}." for note in notes)):
        print(escape_text(line))


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with right-aligned numbers of four significant digits. No text is parsed as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for column, heading in enumerate(headings):
        is_text = any(isinstance(row[column], str) and row[column] for row in rows)
        table.add_column(Text(escape_text(heading)), justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_format_cell(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = _REDIRECTED_WIDTH
    console.print(Text(f"\n{title}", style="bold"), table, sep="")


def print_json(report: dict[str, Any]) -> None:
    """Print a report, which may contain NumPy arrays and scalars."""
    print(json.dumps(report, indent=2, allow_nan=False, default=lambda array: array.tolist()))


@contextmanager
def show_progress(description: str, step_count: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a progress bar on standard error, if that is a terminal, and yield a function that advances it one step."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (description, BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=step_count)
        yield lambda: progress.advance(task)


def _format_cell(cell: object) -> str:
    return f"{cell:#.4g}".rstrip(".") if isinstance(cell, float) else escape_text(cell)
