"""Figures that need no display, and whose labels are never parsed as markup."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cbsp_ros.formats.file_access import FilePath, write_atomically

ACCENT_COLOR = "#d81b60"
BLUE = "#31688e"
ORANGE = "#e08214"
MAX_LABEL_LENGTH = 50


@contextmanager
def write_figure(path: FilePath, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches, and write it atomically to `path` when the block ends."""
    with rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}):
        figure = Figure(figsize=(width, height), layout="compressed")
        yield figure
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=150, bbox_inches="tight")


def format_label(text: str) -> str:
    """Return a user's text on one line of at most `MAX_LABEL_LENGTH` characters."""
    line = "".join(character if character.isprintable() else " " for character in text)
    return line if len(line) <= MAX_LABEL_LENGTH else f"{line[: MAX_LABEL_LENGTH - 1]}…"


def scatter_points(axes: Axes, points: ArrayLike, **style: Any) -> PathCollection:
    """Draw a scatter plot of points of shape (2,) or (point_count, 2)."""
    x, y = np.reshape(points, (-1, 2)).T
    return axes.scatter(x, y, **style)


def annotate_point(axes: Axes, text: str, point: np.ndarray, offset: float = 5) -> None:
    """Draw `text` on a white box, `offset` typographic points above and to the right of `point`."""
    box_style = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
    axes.annotate(text, (point[0], point[1]), (offset, offset), textcoords="offset points", bbox=box_style, zorder=9)


def subsample_keeping_last[T](items: list[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced items, in order and including the last."""
    stride = 1 + len(items) // max_count
    return items[::-stride][::-1]
