"""A simulated episode, as a figure and as an animation."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Affine2D
from PIL import Image, ImageColor, ImageDraw

from cbsp_ros.formats.file_access import FilePath, write_atomically
from cbsp_ros.planning.grid import Grid
from cbsp_ros.plots.canvas import ACCENT_COLOR, BLUE, ORANGE, format_label, subsample_keeping_last, write_figure
from cbsp_ros.sim.episode import ActionRecord, Episode, Frame
from cbsp_ros.sim.metrics import compute_aligned_error

TRUTH_COLOR = "#1a9850"
ESTIMATE_COLOR = BLUE
FRONTIER_COLOR = ORANGE
UNKNOWN_COLOR = "#c8c8c8"
ANIMATION_PIXELS = 480
FRAME_MILLISECONDS = 140
LAST_FRAME_MILLISECONDS = 2500
MAX_FRAME_COUNT = 200
_ERROR_PANEL_INCHES = 2.2
_CAPTION_PIXELS = 22
_ROBOT_RADIUS_PIXELS = 4
_MARGIN_METRES = 1
_PALETTE = ("white", UNKNOWN_COLOR, "black", TRUTH_COLOR, ESTIMATE_COLOR, FRONTIER_COLOR, ACCENT_COLOR)
"""The first three entries are indexed by `_classify_cells`."""


def draw_episode(path: FilePath, episode: Episode, title: str) -> None:
    """Draw the trajectory on the true map, and beside it the robot's own map with the revisits that it selected.

    Below them are the map error and the robot's σ along the way, if the episode has recorded them.
    """
    true_poses = episode.world.trajectory
    poses = episode.estimate.values
    lower, upper = _compute_bounds(episode.get_last_frame())
    width, height = upper - lower
    has_errors = any(action.map_error_m is not None for action in episode.actions)
    row_heights = [1.2 + 5.6 * min(height / width, 1.5)] + [_ERROR_PANEL_INCHES] * has_errors
    with write_figure(path, 12, sum(row_heights)) as figure:
        layout = figure.add_gridspec(len(row_heights), 2, height_ratios=row_heights)
        world_axes = figure.add_subplot(layout[0, 0])
        map_axes = figure.add_subplot(layout[0, 1])
        panels = ((world_axes, episode.world.grid, "The world"), (map_axes, episode.grid, "The robot's map"))
        for axes, grid, panel_title in panels:
            draw_grid(axes, grid)
            axes.set(title=panel_title, xlabel="x (m)", xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]))
        world_axes.plot(*true_poses[:, :2].T, color=TRUTH_COLOR, lw=1, label="true trajectory")
        world_axes.plot(*poses[:, :2].T, color=ESTIMATE_COLOR, lw=1, label="estimate")
        world_axes.plot(*true_poses[0, :2], "k*", ms=11, label="start")
        map_axes.plot(*poses[:, :2].T, color=ESTIMATE_COLOR, lw=0.6)
        revisits = [action for action in episode.actions if action.kind == "revisit"]
        for action in revisits:
            segment = poses[action.first_pose : action.last_pose + 1, :2]
            map_axes.plot(
                *segment.T, color=ACCENT_COLOR, lw=2, label="chosen revisit" if action is revisits[0] else None
            )
        template = "map error {map_error_m:.2f} m (expected {expected_map_error_m:.2f} m), distance {distance_m:.0f} m"
        template += ", coverage {coverage:.1%}, {ended}"
        figure.suptitle(f"{format_label(title)}: {template.format(**episode.compute_summary())}")
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
        if has_errors:
            _draw_errors(figure.add_subplot(layout[1, 0]), figure.add_subplot(layout[1, 1]), episode.actions)


def _draw_errors(map_axes: Axes, robot_axes: Axes, actions: Sequence[ActionRecord]) -> None:
    """Draw the errors at each decision against the distance, and what was predicted for the end of each path."""
    distances = np.cumsum([0, *(action.distance_m for action in actions)])
    panels = ((map_axes, "map_error_m", "Expected map error"), (robot_axes, "robot_sigma_m", "The robot's σ"))
    for axes, name, title in panels:
        axes.plot(distances[:-1], [getattr(action, name) for action in actions], color=BLUE, label="at each decision")
        predictions = np.array([getattr(action, f"predicted_{name}") for action in actions], float)
        axes.plot(distances[1:], predictions, ".", color=ORANGE, ms=3, label="predicted after the path")
        axes.set(title=title, xlabel="distance (m)", ylabel="m", ylim=(0, None))
    map_axes.legend(frameon=False)


def animate_episode(path: FilePath, frames: Sequence[Frame]) -> None:
    """Write a GIF of the robot's map, its trajectory, and each selected path with the tour after it."""
    lower, upper = _compute_bounds(frames[-1])
    scale = ANIMATION_PIXELS / (upper - lower).max()
    width, height = np.ceil((upper - lower) * scale).astype(int).tolist()
    pixel_x, pixel_y = np.meshgrid(lower[0] + np.arange(width) / scale, upper[1] - np.arange(height) / scale)
    pixel_positions = np.stack([pixel_x, pixel_y], axis=-1)
    images = [
        _render_frame(frame, pixel_positions, scale) for frame in subsample_keeping_last(list(frames), MAX_FRAME_COUNT)
    ]
    durations = [FRAME_MILLISECONDS] * (len(images) - 1) + [LAST_FRAME_MILLISECONDS]
    with write_atomically(path) as temporary_path:
        images[0].save(temporary_path, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0)


def _render_frame(frame: Frame, pixel_positions: np.ndarray, scale: float) -> Image.Image:
    """Render a frame, given each pixel's map position, of shape (height, width, 2), and the pixels per metre."""
    height, width, _ = pixel_positions.shape
    max_cell = np.subtract(frame.grid.cells.shape[::-1], 1)
    cells = np.clip(frame.grid.to_cells(pixel_positions), 0, max_cell).astype(int)
    image = Image.new("L", (max(width, ANIMATION_PIXELS), height + _CAPTION_PIXELS))
    image.paste(Image.fromarray(_classify_cells(frame.grid)[cells[..., 1], cells[..., 0]]), (0, _CAPTION_PIXELS))
    image.putpalette([channel for color in _PALETTE for channel in ImageColor.getrgb(color)])

    def convert_to_pixels(points: np.ndarray) -> np.ndarray:
        return (points[:, :2] - pixel_positions[0, 0]) * (scale, -scale) + (0, _CAPTION_PIXELS)

    drawing = ImageDraw.Draw(image)
    path = np.concatenate([frame.poses[-1:, :2], frame.path[:, :2]])
    path_color = ACCENT_COLOR if frame.kind == "revisit" else FRONTIER_COLOR
    lines = (
        (frame.true_poses, TRUTH_COLOR, 1),
        (frame.poses, ESTIMATE_COLOR, 1),
        (frame.tour, path_color, 1),
        (path, path_color, 3),
    )
    for points, color, line_width in lines:
        if len(points):
            drawing.line(convert_to_pixels(points).ravel().tolist(), _PALETTE.index(color), line_width)
    robot = convert_to_pixels(path)[0]
    drawing.ellipse([*(robot - _ROBOT_RADIUS_PIXELS), *(robot + _ROBOT_RADIUS_PIXELS)], _PALETTE.index("black"))
    map_error = compute_aligned_error(frame.poses[:, :2], frame.true_poses[:, :2])
    captions = (
        (6, f"map error {map_error:.2f} m", "black"),
        (150, "truth", TRUTH_COLOR),
        (210, "estimate", ESTIMATE_COLOR),
        (330, frame.kind, path_color),
    )
    for x, text, color in captions:
        drawing.text((x, 3), text, _PALETTE.index(color), font_size=14)
    return image


def _compute_bounds(frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper corners, in metres, of a box around the mapped cells and the true trajectory."""
    mapped_positions = frame.grid.to_map(np.argwhere(frame.grid.cells >= 0)[:, ::-1])
    points = np.concatenate([mapped_positions, frame.true_poses[:, :2]])
    return points.min(axis=0) - _MARGIN_METRES, points.max(axis=0) + _MARGIN_METRES


def _classify_cells(grid: Grid) -> np.ndarray:
    """Return 0 for free cells, 1 for unknown cells and 2 for occupied cells."""
    return np.select([grid.free, grid.cells < 0], [0, 1], 2).astype(np.uint8)


def draw_grid(axes: Axes, grid: Grid) -> None:
    """Draw free cells in white, unknown ones in grey and obstacles in black."""
    map_T_cells = Affine2D().scale(grid.resolution).rotate(grid.origin[2]).translate(*grid.origin[:2])
    extent = (0, grid.cells.shape[1], 0, grid.cells.shape[0])
    pixels = np.array([255, 200, 40], np.uint8)[_classify_cells(grid)]
    axes.imshow(pixels, "gray", vmin=0, vmax=255, origin="lower", extent=extent, transform=map_T_cells + axes.transData)
    axes.set_facecolor(UNKNOWN_COLOR)
