"""Detection of implausible noise in a graph file. Information gains are only as accurate as that noise."""

from typing import NamedTuple

import gtsam
import numpy as np
from scipy.special import chdtri

from cbsp_ros.formats.graph.model import EdgeGroup, find_duplicates
from cbsp_ros.formats.graph.reader import GraphFile

MAX_STIFFNESS_RATIO = 1000
"""Limit on the median σ of a tag and axis, divided by an edge's σ."""
OUTLIER_PROBABILITY = 1e-6
MAX_VARIANCE_RATIO = 10
"""Limit on χ² per degree of freedom, and on its reciprocal."""
MIN_DEGREES_OF_FREEDOM = 30
MIN_SINGULAR_VALUE = 1e-4
"""Limit for a whitener whose columns have unit norm."""
MAX_ROTATION_SIGMA_RATIO = 3
"""Limit on an edge's smallest σ in radians, divided by its largest σ in metres."""
_IDENTITY_TOLERANCE = 1e-9
_QUATERNION_IDENTITY = np.diag([0.25] * 3 + [1] * 3)
"""Identity information over a quaternion's vector part and a translation, converted to angles."""


class NoiseFinding(NamedTuple):
    """A description and the ascending line numbers of the affected records; no lines if it concerns the whole graph."""

    text: str
    lines: list[int]


def find_suspicious_noise(graph_file: GraphFile, values: gtsam.Values) -> list[NoiseFinding]:
    """Check each record's noise, and its consistency with the residuals at `values`."""
    lines_by_text: dict[str, list[int]] = {}
    for edges in graph_file.model.edge_groups:
        for text, is_affected in _classify_edges(edges).items():
            lines_by_text.setdefault(text, []).extend(edges.lines[is_affected].tolist())

    chi_squared = np.array([2 * factor.error(values) for factor in graph_file.factors])
    residual_dims = np.array([factor.dim() for factor in graph_file.factors])
    outlier_lines = graph_file.factor_lines[chi_squared > chdtri(residual_dims, OUTLIER_PROBABILITY)]
    lines_by_text["residual far beyond the stated noise: a false match, or noise too small"] = outlier_lines.tolist()
    findings = [NoiseFinding(text, sorted(lines)) for text, lines in lines_by_text.items() if lines]

    degrees_of_freedom = residual_dims.sum() + sum(anchor.dim() for anchor in graph_file.anchors) - values.dim()
    if degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM:
        variance_ratio = chi_squared.sum() / degrees_of_freedom
        if not 1 / MAX_VARIANCE_RATIO < variance_ratio < MAX_VARIANCE_RATIO:
            verb = "overstates" if variance_ratio < 1 else "understates"
            text = f"the noise {verb} the residuals: χ² per degree of freedom is {variance_ratio:.2g}, not 1"
            findings.append(NoiseFinding(text, []))
    return findings


def _classify_edges(edges: EdgeGroup) -> dict[str, np.ndarray]:
    """Return a mask over the edges for the text of each finding."""
    whiteners = edges.whiteners
    edge_count, residual_dim, _ = whiteners.shape
    information = whiteners.transpose(0, 2, 1) @ whiteners
    axis_weights = np.linalg.norm(whiteners, axis=1)

    identities = [np.eye(6), _QUATERNION_IDENTITY] if residual_dim == 6 else [np.eye(residual_dim)]
    identity_distances = np.min([np.abs(information - identity).max(axis=(1, 2)) for identity in identities], axis=0)
    normalized = whiteners / np.where(axis_weights > 0, axis_weights, 1)[:, None, :]
    is_singular = np.linalg.svd(normalized, compute_uv=False)[:, -1] < MIN_SINGULAR_VALUE
    is_stiff = (axis_weights > MAX_STIFFNESS_RATIO * np.median(axis_weights, axis=0)).any(axis=1)
    records = np.column_stack([edges.sources, edges.targets, edges.measurements.reshape(edge_count, -1), axis_weights])
    masks = {
        "identity information, which is usually a placeholder": identity_distances < _IDENTITY_TOLERANCE,
        "singular or nearly singular information: some direction is not measured": is_singular,
        f"σ over {MAX_STIFFNESS_RATIO:,} times smaller than is typical here": is_stiff,
        "the same measurement again, so it counts twice": find_duplicates(records),
    }
    if residual_dim == 6:
        is_swapped = axis_weights[:, 3:].min(axis=1) > MAX_ROTATION_SIGMA_RATIO * axis_weights[:, :3].max(axis=1)
        masks["σ much larger in radians than in metres: rotation and translation may be swapped"] = is_swapped
    return masks
