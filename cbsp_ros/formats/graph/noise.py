"""Conversion of a record's noise to a whitener W, with WᵀW the information matrix."""

from dataclasses import dataclass

import numpy as np

from cbsp_ros.errors import FileError, InvalidInput
from cbsp_ros.formats.graph.records import MAX_MAGNITUDE, RecordTable

MATRIX_FORMS = ("information", "sqrt-information", "covariance")
NOISE_FORMS = (*MATRIX_FORMS, "gtsam")
ROUNDING_TOLERANCE = 1e-6
"""How far below zero printing with six digits can move an eigenvalue of a matrix with a unit diagonal."""
MIN_CORRELATION_EIGENVALUE = 1e-14
"""Below this, a covariance is singular."""
_MIN_SIGMA = 1e-12
_G2O_NOTE = (
    "rotation noise was read by g2o's convention, over a quaternion's vector part; for a file from gtsam.writeG2o,"
    " give --noise gtsam"
)
_GTSAM_NOTE = "rotation noise was read by GTSAM's convention, over angles"
_EULER_NOTE = "rotation noise was read by TORO's convention, over angles and after the translation"
_TORO_TO_ROW_ORDER = [0, 1, 4, 2, 5, 3]
_NOISE_HINT = f"Give the form of the numbers, in row order, with the noise option (--noise): {', '.join(MATRIX_FORMS)}"
_REPAIR_HINT = "The repair option (--repair) keeps only the diagonal of such a matrix"


@dataclass(frozen=True)
class NoiseOptions:
    """The arguments `noise`, `repair` and `edge_sigmas` of `read_graph`, validated."""

    form: str | None = None
    repair: bool = False
    edge_sigmas: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.form not in (None, *NOISE_FORMS):
            raise InvalidInput(f"noise must be one of {', '.join(NOISE_FORMS)}, got {self.form!r}")
        sigmas = self.edge_sigmas
        if sigmas is not None and (
            len(sigmas) != 2 or not all(_MIN_SIGMA < sigma < 1 / _MIN_SIGMA for sigma in sigmas)
        ):
            raise InvalidInput(f"edge_sigmas must be two positive, finite numbers, metres and radians, got {sigmas}")


def compute_whiteners(table: RecordTable, options: NoiseOptions, notes: list[str]) -> np.ndarray:
    """Return the whitener of each record.

    Args:
        table: Measurements of one tag.
        options: How to interpret the noise.
        notes: A note is appended for a rotation convention, for assumed noise and for repaired matrices.

    Returns:
        Whiteners of shape (record_count, residual_dim, residual_dim). For a 3-D pose they apply to the rotation in
        radians and then the translation, as in GTSAM; otherwise to the file's axes.

    Raises:
        FileError: A record's noise is absent or invalid, or its form is ambiguous.
    """
    layout = table.layout
    if table.numbers.shape[1] == layout.value_count:
        return _create_assumed_whiteners(table, options.edge_sigmas, notes)
    whiteners = _parse_whiteners(table, None if options.form == "gtsam" else options.form, options.repair, notes)
    if layout.residual_dim != 6:
        return whiteners
    is_half_angle = layout.value_count == 7 and options.form != "gtsam"  # a quaternion's vector part
    note = _G2O_NOTE if is_half_angle else _GTSAM_NOTE if layout.value_count == 7 else _EULER_NOTE
    notes += [] if note in notes else [note]
    return np.concatenate([whiteners[:, :, 3:] / (2 if is_half_angle else 1), whiteners[:, :, :3]], axis=2)


def _create_assumed_whiteners(table: RecordTable, sigmas: tuple[float, float] | None, notes: list[str]) -> np.ndarray:
    if sigmas is None and table.tag == "EDGE3":
        notes.append("the EDGE3 records give no noise, so each has unit information, as in TORO")
        metres, radians = 1.0, 1.0
    elif sigmas is None:
        reason = "has no information matrix, as in SC-LIO-SAM's files. Give its noise with --edge-sigmas METRES RADIANS"
        raise FileError(table.path, f"{table.tag} {reason}", int(table.lines[0]))
    else:
        metres, radians = sigmas
        notes.append(f"the {table.tag} records give no noise, so each has σ = {metres:g} m and {radians:g} rad")
    axis_sigmas = [metres, metres, radians] if table.layout.dimension == 2 else [radians] * 3 + [metres] * 3
    return np.tile(np.diag(1 / np.array(axis_sigmas)), (len(table.lines), 1, 1))


def _parse_whiteners(table: RecordTable, noise: str | None, repair: bool, notes: list[str]) -> np.ndarray:
    """Return whiteners over the file's axes. `noise` overrides the form that the tag implies."""
    layout = table.layout
    entries = table.numbers[:, layout.value_count :]
    entries = np.where(np.abs(entries) < 1 / MAX_MAGNITUDE, 0.0, entries)
    if layout.noise_form == "sigmas":
        table.reject_records(entries.min(axis=1) <= 0, "has a standard deviation that is not positive")
        return np.eye(layout.residual_dim) / entries[:, None, :]
    if table.tag == "LANDMARK2" and noise is None:
        reason = "comes from the first iSAM, whose files seem to hold square-root information under g2o's tags"
        table.reject_records(np.arange(len(entries)) == 0, f"{reason}. {_NOISE_HINT}")
    form = noise or layout.noise_form
    table.reject_records(np.abs(entries).max(axis=1) == 0, "has noise that is all zero")
    if form == "sqrt-information":
        return _unpack_upper_triangular(entries, layout.residual_dim)

    scales, normalized = _equilibrate_matrices(_build_validated_matrices(table, entries, form, repair, notes))
    eigenvalues, eigenvectors = np.linalg.eigh(normalized)
    power = -1 if form == "covariance" else 1
    row_scales = np.sqrt(eigenvalues.clip(0) ** power)
    return row_scales[:, :, None] * eigenvectors.transpose(0, 2, 1) * scales[:, None, :] ** power


def _build_validated_matrices(
    table: RecordTable, entries: np.ndarray, form: str, repair: bool, notes: list[str]
) -> np.ndarray:
    """Return positive definite covariances, or positive semidefinite information matrices."""
    size = table.layout.residual_dim
    matrices = _unpack_symmetric(entries[:, _TORO_TO_ROW_ORDER] if form == "toro" else entries, size)
    min_eigenvalues = _compute_min_eigenvalues(matrices)
    if form == "toro":
        is_valid_in_row_order = _compute_min_eigenvalues(_unpack_symmetric(entries, size)) > ROUNDING_TOLERANCE
        table.reject_records(
            (min_eigenvalues < ROUNDING_TOLERANCE) & is_valid_in_row_order,
            f"has noise that is not positive definite in TORO's order. {_NOISE_HINT}",
        )
    is_covariance = form == "covariance"
    is_invalid = min_eigenvalues < (MIN_CORRELATION_EIGENVALUE if is_covariance else -ROUNDING_TOLERANCE)
    matrix_name = "covariance" if is_covariance else "information"
    if repair and is_invalid.any():
        matrices[is_invalid] *= np.eye(size)
        has_invalid_diagonal = (np.einsum("mii->mi", matrices) <= 0).any(axis=1)
        table.reject_records(is_invalid & has_invalid_diagonal, f"has {matrix_name} whose diagonal is not positive")
        notes.append(f"{is_invalid.sum():,} {table.tag} records had invalid {matrix_name} and keep only its diagonal")
    else:
        defect = "singular or indefinite" if is_covariance else "indefinite"
        table.reject_records(is_invalid, f"has {defect} {matrix_name}. {_REPAIR_HINT}")
    return matrices


def _unpack_upper_triangular(entries: np.ndarray, size: int) -> np.ndarray:
    matrices = np.zeros((len(entries), size, size))
    matrices[:, *np.triu_indices(size)] = entries
    return matrices


def _unpack_symmetric(entries: np.ndarray, size: int) -> np.ndarray:
    upper = _unpack_upper_triangular(entries, size)
    return upper + np.triu(upper, 1).transpose(0, 2, 1)


def _equilibrate_matrices(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scales and the matrices scaled to a unit diagonal, on which tolerances do not depend on units."""
    scales = np.sqrt(np.abs(np.einsum("mii->mi", matrices)))
    scales[scales == 0] = 1
    return scales, matrices / scales[:, :, None] / scales[:, None, :]


def _compute_min_eigenvalues(matrices: np.ndarray) -> np.ndarray:
    return np.linalg.eigvalsh(_equilibrate_matrices(matrices)[1])[:, 0]
