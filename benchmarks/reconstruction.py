"""Compare the error of reconstructing held-out days from k sensors with PySensors and with random placement.

Requires `pip install python-sensors`. Each block of days is held out in turn, and the error is the root mean square
over all its readings. A selected station with a missing reading is left out on that day, for every method.
"""

import argparse
import warnings
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pysensors
from threadpoolctl import threadpool_limits

from cbsp_ros import Belief, place_sensors
from cbsp_ros.cli.place import DEFAULT_RELATIVE_SIGMA
from cbsp_ros.formats.field.moments import estimate_moments
from cbsp_ros.formats.field.readings import assign_label_columns
from cbsp_ros.formats.field.table import read_table

DATASETS = {"Intel lab, °C": ("intel_lab_subsfin.txt", 2), "Ozone, ppb": ("ozone2.csv", 5)}  # file and fold count
SENSOR_COUNTS = (5, 10, 20)
RANDOM_DRAW_COUNT = 100
CONDITIONAL_MEAN = "our reconstruction"


def compute_conditional_mean(moments, sigma, sites, readings):
    weights = np.linalg.solve(moments.covariance[np.ix_(sites, sites)] + sigma**2 * np.eye(len(sites)), readings.T)
    return (moments.covariance[:, sites] @ weights).T


def compute_squared_error(test_readings, sites, reconstruct):
    """Return the sum of squared errors over the centred `test_readings`.

    `reconstruct(sites, readings)` receives the sites that have a reading, and returns a prediction for all sites.
    """
    sites = np.asarray(sites)
    masks, mask_indices = np.unique(~np.isnan(test_readings[:, sites]), axis=0, return_inverse=True)
    total = 0.0
    for index, has_reading in enumerate(masks):
        rows = test_readings[mask_indices.ravel() == index]
        observed = sites[has_reading]
        prediction = reconstruct(observed, rows[:, observed]) if observed.size else np.zeros_like(rows)
        prediction[:, observed] = rows[:, observed]
        total += np.nansum((prediction - rows) ** 2)
    return total


def fit_pysensors_models(readings, k):
    """Yield (basis name, optimiser name) and the fitted model, for each configuration of PySensors."""
    max_mode_count = min(readings.shape) - 1
    yield ("identity", "QR"), pysensors.SSPOR(n_sensors=k).fit(readings, quiet=True, seed=0)
    mode_counts = {"k": k, "2k": 2 * k, "all": max_mode_count}
    for (name, mode_count), optimizer_name in product(mode_counts.items(), ("QR", "TPGR")):
        basis = pysensors.basis.SVD(n_basis_modes=min(mode_count, max_mode_count), random_state=0)
        optimizer = pysensors.optimizers.QR() if optimizer_name == "QR" else pysensors.optimizers.TPGR(k)
        yield (f"{name} modes", optimizer_name), pysensors.SSPOR(basis, optimizer, k).fit(readings, quiet=True, seed=0)


def predict_with_pysensors(model, options, sites, readings):
    model.ranked_sensors_ = sites
    model.n_sensors = len(sites)
    return model.predict(readings, **options)


def evaluate_fold(training_readings, test_readings, k):
    """Yield each method and its squared error. A PySensors method is a tuple of basis, optimiser and reconstruction."""
    moments = estimate_moments(training_readings)
    belief = Belief.from_covariance(moments.covariance)
    sigma = DEFAULT_RELATIVE_SIGMA * belief.variances().mean() ** 0.5
    reconstruct = partial(compute_conditional_mean, moments, sigma)
    compute_error = partial(compute_squared_error, test_readings - moments.mean)
    for criterion, exchange in product(("variance", "max_variance", "mutual_information", "entropy"), (False, True)):
        sites = place_sensors(belief, k, sigma, criterion=criterion, exchange=exchange).indices
        yield criterion + ", exchange" * exchange, compute_error(sites, reconstruct)
    rng = np.random.default_rng(0)
    draws = [rng.choice(belief.size, k, replace=False) for _ in range(RANDOM_DRAW_COUNT)]
    yield "random", np.mean([compute_error(sites, reconstruct) for sites in draws])

    imputed = training_readings - moments.mean  # PySensors neither centres the data nor accepts missing values
    for row in np.flatnonzero(np.isnan(imputed).any(axis=1)):
        is_missing = np.isnan(imputed[row])
        prediction = reconstruct(np.flatnonzero(~is_missing), imputed[row, None][:, ~is_missing])
        imputed[row, is_missing] = prediction[0, is_missing]
    reconstructions = {"default": {}, "least squares": {"method": "unregularized"}}
    reconstructions |= {f"noise {multiple}σ": {"noise": multiple * sigma} for multiple in (1, 3)}
    for configuration, model in fit_pysensors_models(imputed, k):
        sites = model.get_selected_sensors().copy()
        yield (*configuration, CONDITIONAL_MEAN), compute_error(sites, reconstruct)
        for name, options in reconstructions.items():
            yield (*configuration, name), compute_error(sites, partial(predict_with_pysensors, model, options))


def cross_validate_methods(readings, fold_count):
    """Return each method's root mean square error for each of `SENSOR_COUNTS`."""
    squared_errors = defaultdict(lambda: np.zeros(len(SENSOR_COUNTS)))
    for test_rows in np.array_split(np.arange(len(readings)), fold_count):
        for column, k in enumerate(SENSOR_COUNTS):
            for method, error in evaluate_fold(np.delete(readings, test_rows, axis=0), readings[test_rows], k):
                squared_errors[method][column] += error
    return {method: np.sqrt(total / np.isfinite(readings).sum()) for method, total in squared_errors.items()}


def print_table(title, errors):
    table = {method: row for method, row in errors.items() if isinstance(method, str)}
    pysensors_errors = {method: row for method, row in errors.items() if method not in table}
    table["PySensors: its defaults"] = pysensors_errors["identity", "QR", "default"]
    table["PySensors: k SVD modes, QR, least squares"] = pysensors_errors["k modes", "QR", "least squares"]
    for label, uses_ours in (("its own reconstruction", False), ("its sensors with our reconstruction", True)):
        rows = [row for method, row in pysensors_errors.items() if (method[2] == CONDITIONAL_MEAN) == uses_ours]
        table[f"PySensors: best of {len(rows)} in hindsight, {label}"] = np.min(rows, axis=0)
    print(f"\n| {title} | {' | '.join(f'k = {k}' for k in SENSOR_COUNTS)} |\n|---|---|---|---|")
    for method, row in table.items():
        print(f"| {method} | {' | '.join(f'{error:.3f}' for error in row)} |")


def load_readings(path):
    table = read_table(path)
    assign_label_columns(table)
    return table.parse_numbers(table.free_columns)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/field"), help="directory of the two tables")
    data_directory = parser.parse_args().data
    for title, (file_name, fold_count) in DATASETS.items():
        print_table(title, cross_validate_methods(load_readings(data_directory / file_name), fold_count))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="pysensors")
    with threadpool_limits(1):
        main()
