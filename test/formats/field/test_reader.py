import numpy as np
import pytest
from scipy import sparse

from cbsp_ros import limits
from cbsp_ros.errors import FileError, LimitExceeded
from cbsp_ros.formats.field import read_field

COVARIANCE = np.array([[4, 1, 0.5], [1, 3, 0.25], [0.5, 0.25, 2]])
READINGS = np.random.default_rng(0).multivariate_normal([20, 21, 22], COVARIANCE, 30).round(2)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_text_file(name, text):
    with open(name, "w") as file:
        file.write(text)
    return name


def compute_covariance(field):
    return field.belief.covariance_times(np.eye(field.belief.size))


def write_readings(readings=READINGS, header="a,b,c"):
    np.savetxt("readings.csv", readings, "%g", ",", header=header, comments="")
    return "readings.csv"


def test_matrix_is_equal_in_every_format():
    np.save("c.npy", COVARIANCE)
    np.savetxt("c.txt", COVARIANCE)
    np.save("l.npy", np.linalg.inv(COVARIANCE))
    sparse.save_npz("l.npz", sparse.csc_matrix(np.linalg.inv(COVARIANCE)))
    triangle = read_field(write_text_file("c.csv", ";a;b;c\na;4;;\nb;1;3;\nc;0,5;0,25;2\n"))
    for field in (*map(read_field, ["c.npy", "c.txt", "l.npz"]), read_field("l.npy", "information"), triangle):
        assert compute_covariance(field) == pytest.approx(COVARIANCE)
    assert triangle.names == ["a", "b", "c"]


@pytest.mark.parametrize("is_lower_triangle", [False, True])
@pytest.mark.parametrize(
    "corner, names", [("", [f"Column {index}" for index in range(9)]), ("id", [str(11 + index) for index in range(9)])]
)
def test_labelled_covariance_keeps_every_row(corner, names, is_lower_triangle):
    covariance = np.cov(np.random.default_rng(0).normal(size=(9, 40))).round(3)
    cells = np.where(np.tri(9, dtype=bool) | (not is_lower_triangle), covariance.astype(str), "")
    rows = [[corner, *names], *([name, *row] for name, row in zip(names, cells))]
    field = read_field(write_text_file("c.csv", "\n".join(map(",".join, rows))))
    assert (field.kind, field.names) == ("covariance", names)
    assert compute_covariance(field) == pytest.approx(covariance)


def test_rounded_covariance_is_inflated_with_note():
    smooth = np.exp(-((np.subtract.outer(np.arange(30), np.arange(30)) / 10) ** 2))
    np.savetxt("c.csv", smooth, "%.4f", ",")
    field = read_field("c.csv")
    assert compute_covariance(field) == pytest.approx(smooth, abs=1e-3)
    assert "rounding" in field.notes[0]


@pytest.mark.parametrize(
    "kernel, expected_correlation",
    [("exponential", 0.36788), ("matern32", 0.48336), ("matern52", 0.52399), ("gaussian", 0.60653)],
)
def test_kernels_match_reference_values(kernel, expected_correlation):
    field = read_field(
        write_text_file("s.csv", "name,y,x\nhall,0,0\nlab,3,4\n"), length_scale=5, kernel=kernel, variance=2
    )
    assert compute_covariance(field)[0] == pytest.approx([2, 2 * expected_correlation], abs=1e-4)
    assert field.names == ["hall", "lab"]
    assert field.sites.positions[1].tolist() == [4, 3]


def test_geographic_distances_are_in_kilometres():
    field = read_field(
        write_text_file("s.csv", "Lat,Lon\n60,179.5\n60,-179.5\n"), length_scale=55.6, kernel="exponential"
    )
    assert compute_covariance(field)[0, 1] == pytest.approx(np.exp(-1), rel=1e-3)


def test_longitude_without_latitude_is_rejected():
    with pytest.raises(FileError, match="both a longitude and a latitude"):
        read_field(write_text_file("s.csv", "id,lon\na,8.5\nb,9.5\n"), length_scale=50)


def test_constant_site_is_dropped_and_others_keep_names_and_indices():
    path = write_readings(np.column_stack([np.full(30, 7), READINGS]), "stuck,a,b,c")
    field = read_field(path, coordinates=write_text_file("s.csv", "id,x,y\nc,3,0\nb,2,0\nother,9,9\na,1,0\n"))
    assert (field.names, field.file_indices.tolist()) == (["a", "b", "c"], [1, 2, 3])
    assert "stuck" in field.notes[0]
    assert field.sites.positions[:, 0].tolist() == [1, 2, 3]
    assert read_field(path, sigmas=write_text_file("n.txt", "9\n0.1\n0.2\n0.3\n")).sigmas.tolist() == [0.1, 0.2, 0.3]
    with pytest.raises(FileError, match="no row for site 'b'"):
        read_field(path, sigmas=write_text_file("n.csv", "site,sigma\na,1\nc,1\n"))


def test_sentinel_is_not_read_as_reading():
    readings = READINGS.copy()
    readings[4, 1] = -999
    with pytest.raises(FileError, match=r"line 6: .*--missing=-999"):
        read_field(write_readings(readings))
    assert read_field("readings.csv", missing=["-999"]).belief.variances().max() < 10


@pytest.mark.parametrize(
    "text, message",
    [
        ("4,1\n2,3\n", "not symmetric.*--kind readings"),
        ("1,2.5\n2.5,1\n", "negative eigenvalue"),
        ("4,1,0.5,0\n1,3,0.25,0\n", "truncated"),
        ("x,y\n0,0\n1,2\n3,1\n", "--length-scale"),
        ("0.5,0\n1,2\n3,1\n", "could be coordinates"),
        ("date,site,value\n" + "2024-01-01,a,1\n2024-01-01,b,2\n" * 5, "--long-format"),
        ("a,a\n2,1\n1,2\n", "two sites are called 'a'"),
    ],
)
def test_invalid_or_ambiguous_field_is_rejected(text, message):
    with pytest.raises(FileError, match=message):
        read_field(write_text_file("f.csv", text))


def test_pickle_is_rejected():
    np.save("f.npy", np.array([[{}]], dtype=object))
    with pytest.raises(FileError, match="file of numbers"):
        read_field("f.npy")


def test_sparse_matrix_with_out_of_range_indices_is_rejected():
    np.savez("f.npz", format="csr", shape=[2, 2], data=[1.0, 1], indices=[0, 10**8], indptr=[0, 1, 2])
    with pytest.raises(FileError, match="save_npz"):
        read_field("f.npz")


def test_oversized_header_shape_is_rejected_before_allocation():
    with open("f.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    with pytest.raises(FileError):
        read_field("f.npy")
    sparse.save_npz("f.npz", sparse.coo_matrix((10**12, 10**12)))
    np.save("sites.npy", np.zeros((limits.MAX_DENSE_STATES + 1, 2)))
    for path, options in (("f.npz", {}), ("sites.npy", {"length_scale": 1})):
        with pytest.raises(LimitExceeded):
            read_field(path, **options)


def test_ozone_table_has_expected_stations_and_missing_values(shared_directory):
    field = read_field(
        shared_directory / "data/field/ozone2.csv", coordinates=shared_directory / "data/field/ozone2_stations.csv"
    )
    assert len(field.names) == 153
    assert field.names[0] == "170010006"
    assert "89 rows with 495 missing values" in field.notes[-1]
    assert field.sites.is_geographic
    assert field.sites.positions[0].tolist() == [-91.404, 39.933]
