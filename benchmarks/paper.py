"""Reproduce figures 2 to 5 of Indelman's paper, and check that both information spaces select the same sensors.

The original space needs one determinant for each candidate. On the larger grids its time is extrapolated from a
sample, and its selection is computed from one inverse in each round, unless --full is given (about ten minutes).
"""

import argparse
import sys
from pathlib import Path
from time import process_time

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import threadpool_limits

from cbsp_ros import Belief, place_sensors
from cbsp_ros.plots.canvas import ACCENT_COLOR, write_figure

SENSOR_COUNT = 10
SENSOR_SIGMA = 0.5
GRID_SIDES = (5, 10, 15, 20, 30, 40)
PLOTTED_SIDES = (10, 40)
MAX_UNSAMPLED_SIDE = 15
SAMPLE_SIZE = 40
MIN_SPEEDUP = 1000  # on the largest grid


def sample_covariance(side, rng):
    """Return the covariance of a random field: correlation decays with distance, and the cells' variances differ."""
    cells = np.indices((side, side)).reshape(2, -1).T
    scales = rng.uniform(0.7, 1.3, side**2)
    mixing = np.exp(-(np.linalg.norm(cells[:, None] - cells, axis=2) ** 2) / (side / 5) ** 2)
    mixing *= rng.uniform(0.5, 1.5, mixing.shape)
    mixing *= (scales / np.linalg.norm(mixing, axis=1))[:, None]
    return mixing @ mixing.T + 0.05 * np.eye(side**2)


def compute_posterior_log_determinant(information, site):
    """Return ln|Λ⁺| after a measurement of `site`, by one Cholesky factorisation."""
    posterior = information.copy()
    posterior[site, site] += SENSOR_SIGMA**-2
    return 2 * np.log(lapack.dpotrf(posterior.T, lower=True, clean=False, overwrite_a=True)[0].diagonal()).sum()


def score_by_determinants(information):
    return np.array([compute_posterior_log_determinant(information, site) for site in range(len(information))])


def score_by_inverse(information):
    return np.linalg.slogdet(information)[1] + np.log1p(np.linalg.inv(information).diagonal() / SENSOR_SIGMA**2)


def score_in_conservative_space(information):
    """Return ln|Λ_c⁺| for each site, as in lines 9 to 13 of Algorithm 1."""
    size = len(information)
    return np.log(1 / (size * np.linalg.inv(information).diagonal()) + np.eye(size) / SENSOR_SIGMA**2).sum(axis=1)


def select_greedily(information, score_sites):
    information = information.copy()
    sites = []
    for _ in range(SENSOR_COUNT):
        scores = score_sites(information)
        scores[sites] = -np.inf
        site = int(scores.argmax())
        sites.append(site)
        information[site, site] += SENSOR_SIGMA**-2
    return sites


def select_with_library(information):
    return place_sensors(Belief.from_information(information), SENSOR_COUNT, SENSOR_SIGMA).indices.tolist()


def time_call(function, *arguments):
    """Return the result and the CPU seconds."""
    start = process_time()
    return function(*arguments), process_time() - start


def plot_figure_2(output_directory, rng):
    """Plot equation 21, in which α/β is |Λ_c| / |Λ|, and return its largest error."""
    sizes = np.arange(1, 201)
    computed = []
    predicted = []
    for size in sizes:
        root = rng.normal(size=(size, size))
        information = root @ root.T + np.eye(size)
        site = rng.integers(size)
        conservative_log_determinant = -np.log(size * Belief.from_information(information).variances()).sum()
        ratio = np.exp(compute_posterior_log_determinant(information, site) - np.linalg.slogdet(information)[1])
        computed.append(score_in_conservative_space(information)[site])
        predicted.append(conservative_log_determinant + np.log(size * ratio - (size - 1)))
    with write_figure(output_directory / "figure2.png", 6, 4) as figure:
        axes = figure.subplots()
        axes.plot(sizes, computed, label="computed directly")
        axes.plot(sizes[::5], predicted[::5], "o", mfc="none", color=ACCENT_COLOR, label="equation 21")
        axes.set(xlabel="dimension n", ylabel="ln |Λc⁺|")
        axes.legend()
    return np.abs(np.subtract(computed, predicted)).max()


def plot_figures_3_and_4(output_directory, side, covariance):
    with write_figure(output_directory / f"figure3_{side}x{side}.png", 9, 4) as figure:
        images = {"Prior variance of each cell": covariance.diagonal().reshape(side, side), "Prior Σ": covariance}
        for axes, (title, image) in zip(figure.subplots(1, 2), images.items()):
            figure.colorbar(axes.imshow(image), ax=axes)
            axes.set_title(title)
    with write_figure(output_directory / f"figure4_{side}x{side}.png", 12, 3.2) as figure:
        panels = figure.subplots(1, 4, sharey=True)
        for axes, k in zip(panels, (1, 3, 6, SENSOR_COUNT)):
            placement = place_sensors(Belief.from_covariance(covariance), k, SENSOR_SIGMA)
            image = axes.imshow(placement.after.reshape(side, side), vmin=0, vmax=placement.before.max())
            axes.scatter(placement.indices % side, placement.indices // side, color=ACCENT_COLOR, ec="white")
            axes.set_title(f"k = {k}")
        figure.colorbar(image, ax=panels, label="variance")


def plot_figure_5(output_directory, scores_by_side, times):
    with write_figure(output_directory / "figure5.png", 14, 4) as figure:
        *panels, time_axes = figure.subplots(1, 3)
        for axes, (side, (original_scores, conservative_scores)) in zip(panels, scores_by_side.items()):
            order = np.argsort(original_scores)
            twin_axes = axes.twinx()
            axes.plot(original_scores[order])
            twin_axes.plot(conservative_scores[order], "--", color=ACCENT_COLOR)
            axes.set(title=f"{side}x{side}: impact of each candidate", xlabel="candidates, in order of |Λ⁺|")
            axes.set_ylabel("ln |Λ⁺|", color="C0")
            twin_axes.set_ylabel("ln |Λc⁺|", color=ACCENT_COLOR)
            axes.ticklabel_format(useOffset=False)
            twin_axes.ticklabel_format(useOffset=False)
        labels = "one determinant a candidate", "Algorithm 1 as printed", "place_sensors"
        time_axes.semilogy(np.square(GRID_SIDES), times, "o-", label=labels)
        time_axes.set(title=f"Placing {SENSOR_COUNT} sensors", xlabel="cells n", ylabel="CPU seconds")
        time_axes.yaxis.set_major_formatter("{x:g}")
        time_axes.legend()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/paper"), help="output directory for the figures")
    parser.add_argument("--full", action="store_true", help="compute every determinant on every grid")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(arguments.seed)
    print(f"Equation 21 for n = 1 to 200: largest error in ln|Λc⁺| {plot_figure_2(arguments.out, rng):.1e}")
    print("grid   determinants (s)  Algorithm 1 (s)  ours (s)  speed-up  sensors")
    scores_by_side = {}
    times = []
    all_identical = True
    for side in GRID_SIDES:
        covariance = sample_covariance(side, rng)
        information = np.linalg.inv(covariance)
        is_sampled = not arguments.full and side > MAX_UNSAMPLED_SIDE
        score_sites = score_by_inverse if is_sampled else score_by_determinants
        original_sites, original_seconds = time_call(select_greedily, information, score_sites)
        if is_sampled:
            samples = [time_call(compute_posterior_log_determinant, information, i)[1] for i in range(SAMPLE_SIZE)]
            original_seconds = np.mean(samples) * SENSOR_COUNT * side**2
        conservative_sites, conservative_seconds = time_call(select_greedily, information, score_in_conservative_space)
        runs = [time_call(select_with_library, information) for _ in range(3)]
        sites, seconds = sorted(runs, key=lambda run: run[1])[1]
        is_identical = original_sites == conservative_sites == sites
        all_identical &= is_identical
        speedup = original_seconds / seconds
        times.append((original_seconds, conservative_seconds, seconds))
        print(
            f"{side:2}x{side:<2}  {original_seconds:15.3f}{'*' if is_sampled else ' '} {conservative_seconds:16.3f} "
            f"{seconds:9.4f} {speedup:8.0f}x  {'identical' if is_identical else 'DIFFERENT'} {sites}"
        )
        if side in PLOTTED_SIDES:
            plot_figures_3_and_4(arguments.out, side, covariance)
            scores_by_side[side] = score_sites(information), score_in_conservative_space(information)
    plot_figure_5(arguments.out, scores_by_side, times)
    footnote = "" if arguments.full else f"* from a sample of {SAMPLE_SIZE}. "
    print(f"{footnote}The figures are in {arguments.out}.")
    return 0 if all_identical and speedup >= MIN_SPEEDUP else 1


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
