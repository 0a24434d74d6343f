"""From a graph file to a GTSAM graph: parse, initialise, anchor and optimise."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass

import gtsam
import numpy as np

from cbsp_ros.errors import FileError
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.formats.graph.factors import build_anchor_factors, build_measurement_factors, build_values
from cbsp_ros.formats.graph.initialization import solve_linear_relaxation
from cbsp_ros.formats.graph.model import GraphModel, read_model
from cbsp_ros.formats.graph.noise import NoiseOptions
from cbsp_ros.formats.graph.optimization import optimize_graph
from cbsp_ros.linalg.components import label_components


@dataclass(frozen=True)
class GraphFile:
    """A file's graph before optimisation.

    Attributes:
        model: The records as arrays. `model.notes` lists what was ignored or assumed.
        factors: The measurements, in the file's order.
        anchors: Priors for `FIX` records, and for each connected component that has no absolute reference.
        start: The initial value of every variable.
    """

    model: GraphModel
    factors: list[gtsam.NonlinearFactor]
    anchors: list[gtsam.NonlinearFactor]
    start: gtsam.Values

    @property
    def factor_lines(self) -> np.ndarray:
        """The line number of each of `factors`."""
        return np.sort(np.concatenate([edges.lines for edges in self.model.edge_groups]))

    def build_graph(self) -> gtsam.NonlinearFactorGraph:
        """Return a graph of the factors, followed by the anchors."""
        return build_factor_graph(self.factors + self.anchors)

    def optimize(
        self, on_iteration: Callable[[], object] = lambda: None
    ) -> tuple[gtsam.NonlinearFactorGraph, gtsam.Values]:
        """Return the anchored graph and its optimum, calling `on_iteration` after each iteration."""
        graph = self.build_graph()
        return graph, optimize_graph(graph, self.start, on_iteration)


def read_graph(
    path: FilePath,
    *,
    noise: str | None = None,
    repair: bool = False,
    ignore_records: Collection[str] = (),
    edge_sigmas: tuple[float, float] | None = None,
) -> tuple[gtsam.NonlinearFactorGraph, gtsam.Values]:
    """Read, anchor and optimise a graph. Whatever is ignored or assumed is logged as a warning.

    Args:
        path: A g2o, TORO or Victoria Park file.
        noise: "information", "sqrt-information" or "covariance": the form of every noise matrix, in row order.
            By default each record's tag determines the form. "gtsam" is for `gtsam.writeG2o`, whose information is
            over angles and not over a quaternion's vector part.
        repair: Whether to keep the diagonal of an indefinite noise matrix instead of rejecting the file.
        ignore_records: Tags of records to skip, such as "EDGE_SE3_PLANE".
        edge_sigmas: The σ in metres and in radians of relative poses that give no noise.

    Returns:
        The anchored graph and its optimised values. Keys are the file's ids.

    Raises:
        FileError: The file is missing or invalid. The error gives the line and the reason.
    """
    graph_file = load_graph(path, noise=noise, repair=repair, ignore_records=ignore_records, edge_sigmas=edge_sigmas)
    for note in graph_file.model.notes:
        logging.getLogger(__name__).warning("%s: %s", path, note)
    return graph_file.optimize()


def load_graph(
    path: FilePath,
    *,
    noise: str | None = None,
    repair: bool = False,
    ignore_records: Collection[str] = (),
    edge_sigmas: tuple[float, float] | None = None,
    relax: bool = True,
) -> GraphFile:
    """Read a graph's factors and initial values, without optimising.

    Args:
        path: A g2o, TORO or Victoria Park file.
        noise: As for `read_graph`.
        repair: As for `read_graph`.
        ignore_records: As for `read_graph`.
        edge_sigmas: As for `read_graph`.
        relax: If true, the initial values are the file's vertices or a linear relaxation, whichever has the lower
            error. If false, they are the vertices, and the file must give all of them.

    Raises:
        FileError: The file is missing or invalid.
    """
    ignored_tags = [ignore_records] if isinstance(ignore_records, str) else ignore_records
    model = read_model(path, NoiseOptions(noise, repair, edge_sigmas), ignored_tags)
    factors = build_measurement_factors(model)
    component_labels = _compute_component_labels(model)

    guesses = [model.vertices] if model.has_vertex.all() else []
    if relax:
        keeps_vertex = (model.is_fixed & model.has_vertex)[:, None, None]
        guesses.append(np.where(keeps_vertex, model.vertices, solve_linear_relaxation(model, component_labels)))
    elif not guesses:
        raise FileError(path, f"{(~model.has_vertex).sum():,} variables have no vertex, so the graph must be optimised")

    graph = build_factor_graph(factors)
    guess_values = [build_values(model, transforms) for transforms in guesses]
    errors = np.nan_to_num([graph.error(values) for values in guess_values], nan=np.inf, posinf=np.inf)
    best_index = int(errors.argmin())
    if not np.isfinite(errors[best_index]):
        raise FileError(path, "the measurements span too many orders of magnitude to be solved")
    anchors = build_anchor_factors(model, component_labels, guesses[best_index])
    return GraphFile(model, factors, anchors, guess_values[best_index])


def build_factor_graph(factors: list[gtsam.NonlinearFactor]) -> gtsam.NonlinearFactorGraph:
    """Return a graph of `factors`."""
    graph = gtsam.NonlinearFactorGraph()
    for factor in factors:
        graph.add(factor)
    return graph


def _compute_component_labels(model: GraphModel) -> np.ndarray:
    """Return each variable's connected component, numbered consecutively from 0."""
    sources = np.concatenate([edges.sources for edges in model.edge_groups])
    targets = np.concatenate([edges.targets for edges in model.edge_groups])
    return np.unique(label_components(len(model.keys), sources, targets), return_inverse=True)[1]
