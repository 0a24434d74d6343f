"""For any mutation of a valid file, its reader returns finite numbers or raises a CbspError."""

import io
import re
from contextlib import suppress

import numpy as np
import pytest
from scipy import sparse

from cbsp_ros import CbspError, place_sensors, read_graph
from cbsp_ros.formats.candidates import read_candidates
from cbsp_ros.formats.field import read_field

UNIT_INFORMATION = "1 0 0 0 0 0 1 0 0 0 0 1 0 0 0 1 0 0 1 0 1"
PLANAR = """VERTEX_SE2 0 0 0 0\nVERTEX_XY 5 1 1\nFIX 0\nEDGE_SE2 0 1 1 0 0 9 1 2 16 3 25\nEDGE2 1 2 1 0 1 9 1 16 25 2 3
ODOMETRY 2 0 -1 1 -1 1 0 0 1 0 1\nEDGE_SE2_XY 1 5 0 1 4 0 4\nBR 2 6 0.5 2 0.1 0.2\nEDGE_BEARING_SE2_XY 0 7 1 50
EDGE_BEARING_SE2_XY 1 7 2 50\nEDGE_PRIOR_SE2_XY 2 2 0 1 0 1\nEDGE_PRIOR_XY 6 2 2 1 0 1\n"""
SPATIAL = f"""PARAMS_SE3OFFSET 0 0 0 1 0 0 0 1\nVERTEX_SE3:QUAT 0 0 0 0 0 0 0 1
EDGE_SE3:QUAT 0 1 1 0 0 0 0 0.6 0.8 {UNIT_INFORMATION}
EDGE3 1 2 1 0 0 0 0 1 {UNIT_INFORMATION}
EDGE_SE3_PRIOR 1 0 1 0 0 0 0 0 1 {UNIT_INFORMATION}
VERTEX_SWITCH 2 1\nEDGE_SWITCH_PRIOR 2 1 1\nEDGE_SE3_SWITCHABLE 0 2 2 1 1 0 0 0 0 1 {UNIT_INFORMATION}
EDGE_SE3_PRIORXY 2 1 1 1 0 1\nEDGE_SE3_PRIORVEC 1 0 0 -1 0 0 -1 1 0 0 1 0 1\nEDGE_SE3_PRIORQUAT 0 1 0 0 0 1 0 0 1 0 1
EDGE_SE3_TRACKXYZ 2 5 0 1 2 3 1 0 0 1 0 1\n"""
ACTIONS = """actions:\n- id: a\n  cost: 1\n  path: [[1, 2, 0], {position: {x: 1}}]\n  measurements:
  - &m {kind: range, source_step: 0, target_key: l3, sigmas: [0.1]}\n  - {<<: *m, source_step: current}\n"""
READINGS = "Title\ndate;a;b;c\n" + "".join(f"0{n}.01.2024;{n % 3},5;{n % 4};{n * n % 7}\n" for n in range(1, 9))
TOKENS = [
    b"",
    b"0",
    b"1",
    b"2",
    b"-1",
    b"1e-30",
    b"1e29",
    b"1e308",
    b"nan",
    b"inf",
    b"9" * 25,
    b"x",
    b'"',
    b"\n",
    b"\xff",
]
TOKENS += [b"[", b"{}", b"*m", b",", b";", b"#", b"Total", "²".encode()]


def serialize_matrix(save, matrix):
    save(file := io.BytesIO(), matrix)
    return file.getvalue()


def compute_graph_error(path):
    graph, values = read_graph(path)
    return graph.error(values)


def compute_field_gains(path, **options):
    return place_sensors(read_field(path, **options).belief, 1).gains


SAMPLES = {
    "planar.g2o": (PLANAR.encode(), compute_graph_error),
    "spatial.g2o": (SPATIAL.encode(), compute_graph_error),
    "actions.yaml": (ACTIONS.encode(), lambda path: [spec.cost + spec.poses.sum() for spec in read_candidates(path)]),
    "readings.csv": (READINGS.encode(), compute_field_gains),
    "covariance.csv": (b",a,b\na,2,1\nb,1,3\n", compute_field_gains),
    "sites.txt": (b"id lon lat\n1 8.5 47\n2 8.6 47.5\n", lambda path: compute_field_gains(path, length_scale=9)),
    "covariance.npy": (serialize_matrix(np.save, np.eye(2)), compute_field_gains),
    "information.npz": (serialize_matrix(sparse.save_npz, sparse.identity(3, format="csr")), compute_field_gains),
}


def mutate_bytes(data, rng):
    for _ in range(rng.integers(1, 4)):
        parts = re.split(rb"([\s,;]+)" if rng.random() < 0.7 else rb"(\n)", data)
        target_index, source_index = 2 * rng.integers(len(parts) // 2 + 1, size=2)
        parts[target_index] = TOKENS[rng.integers(len(TOKENS))] if rng.random() < 0.6 else parts[source_index]
        offset = rng.integers(len(data) + 1)
        corrupted = data[:offset] + rng.bytes(1) + data[offset + 1 :]
        if rng.random() < 0.7:
            data = b"".join(parts)
        else:
            is_truncated = rng.random() >= 0.7
            data = data[:offset] if is_truncated else corrupted
    return data


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_file_is_read_or_rejected(name, tmp_path):
    data, read_numbers = SAMPLES[name]
    path = tmp_path / name
    rng = np.random.default_rng(0)
    for content in (data, *(mutate_bytes(data, rng) for _ in range(400))):
        path.write_bytes(content)
        with suppress(*(() if content is data else (CbspError,))):
            assert np.isfinite(read_numbers(path)).all(), content
