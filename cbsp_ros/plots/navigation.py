"""Navigation trials side by side: the planned routes, the driven ones, and the arrival errors."""

from collections.abc import Mapping

import numpy as np
from matplotlib.patches import Circle

from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.plots.canvas import ACCENT_COLOR, BLUE, ORANGE, format_label, scatter_points, write_figure
from cbsp_ros.plots.episode import draw_grid
from cbsp_ros.sim.navigation import NavigationTrial, Scenario, get_selected_route


def draw_navigation(path: FilePath, scenario: Scenario, trials: Mapping[str, NavigationTrial], title: str) -> None:
    """Draw up to two `trials`, by name, on the map, and beside it their errors on arrival."""
    with write_figure(path, 12, 5.5) as figure:
        map_axes, error_axes = figure.subplots(1, 2, width_ratios=(1.7, 1))
        draw_grid(map_axes, scenario.grid)
        for (name, trial), color in zip(trials.items(), (BLUE, ACCENT_COLOR)):
            route = get_selected_route(trial.first_plan)
            if route is None:
                continue
            summary = trial.compute_summary()
            label = f"{name}: {summary['length_m']:.1f} m, predicted σ {summary['arrival_sigma_m']:.2f} m"
            map_axes.plot(*np.vstack([scenario.start[:2], route[:, :2]]).T, color=color, lw=2.5, label=label)
            for run in trial.runs:
                map_axes.plot(*run.trajectory.T, color=color, lw=0.5, alpha=0.35)
            scatter_points(error_axes, [run.error for run in trial.runs if not run.failure_reason], color=color, s=12)
            error_axes.add_patch(Circle((0, 0), 2 * summary["arrival_sigma_m"], color=color, fill=False, ls="--"))
        scatter_points(map_axes, scenario.landmarks, color=ORANGE, marker="^", zorder=4, label="landmark")
        scatter_points(map_axes, scenario.start[:2], color="black", marker="*", s=120, zorder=5, label="start")
        scatter_points(map_axes, scenario.goal, color="black", marker="X", s=70, zorder=5, label="goal")
        lower, upper = np.sort(scenario.grid.to_map(np.array([(0, 0), scenario.grid.cells.shape[::-1]])), axis=0)
        map_axes.set(title="The first plans, and the true trajectories", xlabel="x (m)", ylabel="y (m)")
        map_axes.set(xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]))
        error_axes.set(title="Errors on arrival, and twice the predicted σ", xlabel="x (m)", aspect="equal")
        error_axes.autoscale_view()
        figure.suptitle(format_label(title))
        figure.legend(loc="outside lower center", ncols=5, frameon=False)
