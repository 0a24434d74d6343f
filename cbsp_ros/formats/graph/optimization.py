"""Optimisation from a good initial guess, including the well-posed graphs on which GTSAM's Cholesky fails."""

from collections.abc import Callable

import gtsam

MAX_ITERATIONS = 100
RELATIVE_TOLERANCE = 1e-6
ABSOLUTE_TOLERANCE = 1e-12
MAX_COLAMD_VARIABLES = 10_000
"""GTSAM recurses over its elimination tree, which COLAMD can make as deep as the graph is long; METIS cannot."""
MAX_NON_IMPROVING_STEPS = 3
"""Consecutive steps that may fail to lower the best error. Very stiff edges make the error rise before it falls."""
MAX_DAMPING = 1e12


def optimize_graph(
    graph: gtsam.NonlinearFactorGraph, initial_values: gtsam.Values, on_iteration: Callable[[], object]
) -> gtsam.Values:
    """Return the optimum by Gauss-Newton or, if that diverges, by Levenberg-Marquardt from its best iterate."""
    if initial_values.size() > MAX_COLAMD_VARIABLES:
        ordering = gtsam.Ordering.MetisNonlinearFactorGraph(graph)
    else:
        ordering = gtsam.Ordering.ColamdNonlinearFactorGraph(graph)
    values, has_converged = _run_gauss_newton(graph, initial_values, ordering, on_iteration)
    if has_converged:
        return values
    parameters = gtsam.LevenbergMarquardtParams()
    parameters.setOrdering(ordering)
    parameters.setMaxIterations(MAX_ITERATIONS)
    parameters.setRelativeErrorTol(RELATIVE_TOLERANCE)
    parameters.setlambdaUpperBound(MAX_DAMPING)
    parameters.iterationHook = lambda *_: on_iteration()
    return gtsam.LevenbergMarquardtOptimizer(graph, values, parameters).optimize()


def _run_gauss_newton(
    graph: gtsam.NonlinearFactorGraph,
    values: gtsam.Values,
    ordering: gtsam.Ordering,
    on_iteration: Callable[[], object],
) -> tuple[gtsam.Values, bool]:
    """Return the iterate with the lowest error, and whether it converged. Switches to QR if Cholesky fails."""
    error = graph.error(values)
    best_values = values
    best_error = error
    use_qr = False
    non_improving_steps = 0
    for _ in range(MAX_ITERATIONS):
        linear_graph = graph.linearize(values)
        try:
            step = linear_graph.optimize(ordering, gtsam.EliminateQR) if use_qr else linear_graph.optimize(ordering)
        except RuntimeError:  # the system is numerically indeterminate for this elimination
            if use_qr:
                break
            use_qr = True
            continue
        values = values.retract(step)
        previous_error = error
        error = graph.error(values)
        on_iteration()
        if error < best_error:
            best_values = values
            best_error = error
            non_improving_steps = 0
        else:
            non_improving_steps += 1
        if (
            abs(error - previous_error) + abs(error - best_error)
            <= RELATIVE_TOLERANCE * best_error + ABSOLUTE_TOLERANCE
        ):
            return best_values, True
        if non_improving_steps > MAX_NON_IMPROVING_STEPS:
            break
    return best_values, False
