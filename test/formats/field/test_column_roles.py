"""A column gets a role from an option or from evidence. Otherwise the table is rejected, and the error names both."""

from pathlib import Path

import numpy as np
import pytest

from cbsp_ros.errors import FileError, InvalidInput
from cbsp_ros.formats.field import read_field

SITE_NAMES = ["north", "south", "east", "roof"]
ROW_COUNT = 24
TIMES = [f"2024-03-01 {hour:02}:00" for hour in range(ROW_COUNT)]
EXTRA_NAMES = ["RECORD", "id", "STN", "Nr", "hh", "Tag", "seq", "remark", "cost", "station_no", "value 2", "z_score"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(columns, path="table.csv", has_header=True, encoding="utf-8"):
    rows = [list(columns)] * has_header + list(zip(*columns.values()))
    Path(path).write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding)
    return path


def sample_readings(rng, row_count=ROW_COUNT):
    readings = 18 + rng.normal(size=(row_count, 1)) + rng.normal(size=(row_count, len(SITE_NAMES)))
    return dict(zip(SITE_NAMES, readings.round(2).T.tolist()))


def compute_covariance(field):
    return field.belief.covariance_times(np.eye(field.belief.size))


def sample_extra_column(rng, row_count):
    rows = np.arange(row_count)
    columns = [
        rows + rng.integers(2),
        rng.integers(10**6) + rng.integers(1, 60) * rows,
        row_count - rows,
        np.cumsum(rng.integers(1, 4, row_count)),
        (rows + rng.integers(24)) % 24,
        1.7e9 + 600.5 * rows,
        rng.choice(10**5, row_count, replace=False),
        rng.permutation(row_count),
        [f"S{index}x" for index in rng.permutation(row_count)],
        rng.choice(["ok", "wet", "dry"], row_count),
        ["checked"] * row_count,
    ]
    return np.asarray(columns[rng.integers(len(columns))]).tolist()


def insert_extra_column(rng, columns):
    """Return the columns with a random counter, id or text column among them, and that column's number from 1."""
    items = list(columns.items())
    index = int(rng.integers(len(items) + 1))
    items.insert(index, (str(rng.choice(EXTRA_NAMES)), sample_extra_column(rng, len(items[0][1]))))
    return dict(items), index + 1


def read_or_ignore(column, path, **options):
    """Read a field. If that fails, the error must name an option, and ignoring `column` must succeed."""
    try:
        return read_field(path, **options)
    except FileError as error:
        assert any(f"--{option}-column" in str(error) for option in ("ignore", "coordinate", "name")), error
    return read_field(path, ignore_columns=[column], **options)


@pytest.mark.parametrize("has_header", [True, False])
def test_extra_column_never_changes_readings_silently(has_header):
    rng = np.random.default_rng(0)
    for _ in range(150):
        readings = sample_readings(rng, rng.integers(8, ROW_COUNT + 1))
        columns = {"time": TIMES[: len(readings["north"])]} | readings if rng.random() < 0.5 else readings
        expected = read_field(write_table(columns, has_header=has_header))
        columns, number = insert_extra_column(rng, columns)
        actual = read_or_ignore(number, write_table(columns, has_header=has_header))
        assert actual.names == expected.names, columns
        np.testing.assert_array_equal(compute_covariance(actual), compute_covariance(expected))


@pytest.mark.parametrize("axes", [("x", "y"), ("lon", "lat"), ("x", "y", "z"), ("east", "north"), ("depth",), None])
def test_extra_column_never_changes_coordinates_silently(axes):
    rng = np.random.default_rng(1)
    for _ in range(100):
        positions = np.sort(rng.uniform(0, 50, (rng.integers(5, 15), len(axes or "xy"))).round(2), axis=0)
        columns, number = insert_extra_column(rng, dict(zip(axes or "xy", positions.T.tolist())))
        if axes == ("depth",) and isinstance(list(columns.values())[number - 1][0], float):
            continue  # two columns of fractions are two axes
        field = read_or_ignore(number, write_table(columns, has_header=axes is not None), length_scale=8)
        assert field.sites.positions.tolist() == positions.tolist(), columns


def test_extra_column_never_changes_matching_silently():
    rng = np.random.default_rng(2)
    readings_path = write_table(sample_readings(rng), "readings.csv")
    for _ in range(100):
        order = rng.permutation(len(SITE_NAMES))
        columns = {"where": np.array(SITE_NAMES)[order], "x": order + 0.5, "y": order * 1.5}
        columns, number = insert_extra_column(rng, columns)
        field = read_or_ignore(list(columns)[number - 1], readings_path, coordinates=write_table(columns))
        assert field.sites.positions[:, 0].tolist() == [0.5, 1.5, 2.5, 3.5]


@pytest.mark.parametrize("decimals", [0, 1, 3])
def test_clean_readings_need_no_option(decimals):
    rng = np.random.default_rng(3)
    for _ in range(40):
        shape = (rng.integers(15, 100), rng.integers(4, 12))
        readings = rng.uniform(0, 90) + rng.normal(size=shape).cumsum(axis=0) + 2 * rng.normal(size=shape)
        path = write_table({f"s{index}": column for index, column in enumerate(readings.round(decimals).T)})
        assert read_field(path).belief.size == shape[1]


def test_logger_export_is_read_without_its_counter_and_states_roles():
    readings = sample_readings(np.random.default_rng(0))
    expected = compute_covariance(read_field(write_table(readings)))
    header, *rows = Path(write_table({"TIMESTAMP": TIMES, "RECORD": range(24)} | readings)).read_text().splitlines()
    lines = ["TOA5,plot,CR1000,1,Std.32,CPU:plot.CR1,1,Hourly", header, "TS,RN" + ",Deg C" * 4, ",,Avg" + ",Avg" * 3]
    Path("logger.dat").write_text("\n".join(lines + rows))
    field = read_field("logger.dat")
    assert field.columns == {"logger.dat": {"labels": ["TIMESTAMP", "RECORD"], "sites": SITE_NAMES}}
    np.testing.assert_array_equal(compute_covariance(field), expected)


@pytest.mark.parametrize("name", ["Second floor", "Day room", "Station 5", "sensor_1", "Time Square"])
def test_site_whose_name_contains_a_label_word_is_kept(name):
    readings = sample_readings(np.random.default_rng(0))
    readings[name] = readings.pop("roof")
    assert read_field(write_table(readings)).names[-1] == name


def test_site_columns_settle_a_site_that_looks_like_a_counter():
    path = write_table(sample_readings(np.random.default_rng(0)) | {"meter": range(0, 48, 2)})
    with pytest.raises(FileError, match=r"'meter' has the steps of a counter.*--ignore-columns.*--site-columns"):
        read_field(path)
    assert read_field(path, site_columns=["south:meter"]).names == ["south", "east", "roof", "meter"]


def test_cumulative_meters_are_rejected_until_site_columns_are_stated():
    totals = np.random.default_rng(0).integers(1, 9, (3, ROW_COUNT)).cumsum(axis=1)
    path = write_table(dict(zip("abc", totals)))
    with pytest.raises(FileError, match=r"steps of a counter.*--site-columns"):
        read_field(path)
    assert read_field(path, site_columns=["a:c"]).names == ["a", "b", "c"]


@pytest.mark.parametrize("site_names", [SITE_NAMES, [11, 12, 13, 14]])
def test_long_log_is_rejected_until_its_columns_are_stated(site_names):
    readings = sample_readings(np.random.default_rng(0))
    expected = compute_covariance(read_field(write_table(readings)))
    values = np.transpose(list(readings.values())).ravel()
    columns = {"time": np.repeat(TIMES, 4), "where": site_names * 24, "celsius": values, "humidity": values[::-1] * 3}
    with pytest.raises(FileError, match=r"'where'.*--long-format"):
        read_field(write_table(columns))
    field = read_field("table.csv", long_format=["time", "where", "celsius"])
    assert field.names == list(map(str, site_names))
    np.testing.assert_allclose(compute_covariance(field), expected)


@pytest.mark.parametrize(
    "times, reason",
    [(range(48), "round the times"), (np.arange(48) // 4, "line 2: a later row has another value")],
)
def test_long_log_with_unshared_or_repeated_times_is_rejected(times, reason):
    path = write_table({"time": times, "site": ["a", "b"] * 24, "value": np.random.default_rng(0).random(48)})
    with pytest.raises(FileError, match=reason):
        read_field(path, long_format=["time", "site", "value"])


@pytest.mark.parametrize("code, rows", [(99.0, [3]), (999.9, [3]), (-7999, [3]), (-127, [3, 9]), (0, [3, 9])])
def test_gap_code_is_rejected_until_it_is_declared(code, rows):
    readings = sample_readings(np.random.default_rng(0))
    readings["south"] = [code if row in rows else value for row, value in enumerate(readings["south"])]
    with pytest.raises(FileError, match=rf"line 5: .*--missing={code:g};.*--not-missing"):
        read_field(write_table(readings))
    assert f"{len(rows)} missing" in read_field("table.csv", missing=[str(code)]).notes[-1]
    assert " 0 missing" in read_field("table.csv", not_missing=[code]).notes[-1]


@pytest.mark.parametrize(
    "text, expected_roles",
    [
        ("name,station_latitude,station_longitude\na,2,1\nb,4,3.5", {"longitude": "station_longitude", "name": "name"}),
        ("decimalLongitude,decimalLatitude\n1,2\n3.5,4", {"latitude": "decimalLatitude"}),
        ("STN,east,north\n253,1,2\n312,3.5,4", {"name": "STN", "x": "east"}),
        ("x_error,x (m),y (m),cost\n9,1,2,7\n9,3.5,4,8", {"x": "x (m)"}),
        ("name,country,type,owner,x,y\na,NO,rural,city,1,2\nb,NO,rural,city,3.5,4", {"name": "name"}),
        ("x,y,landuse\n1,2,grass\n3.5,4,grass", {"ignored": "landuse"}),
        ("name,x,y\n#1,1,2\n#2 well,3.5,4", {"name": "name"}),
    ],
)
def test_evident_roles_of_site_table(text, expected_roles):
    Path("sites.csv").write_text(text)
    field = read_field("sites.csv", length_scale=1)
    assert field.sites.positions.tolist() == [[1, 2], [3.5, 4]]
    assert {role: field.columns["sites.csv"][role][0] for role in expected_roles} == expected_roles


@pytest.mark.parametrize(
    "text, reason",
    [
        ("a,b,c\n1.5,2,3\n4,5.5,6", "'a', 'b', 'c'; give --coordinate-columns"),
        ("depth,cost\n1.5,2.5\n4,5.5", "--coordinate-columns"),
        ("x,y,z_score\n1.5,2,3\n4,5.5,6", "'z_score' could be axes"),
        ("name,lat,lon,height\na,59d26'N,10d45'E,7\nb,58d21'N,10d3'E,9", "line 2: .*decimal degrees"),
        ("name,x,y\nhall,1,2\n#roof,3,4\nlab,5,6", "line 3: .*--comments.*--no-comments"),
        ("name,x,y\nhall,1,2\nhall,3,4", "two sites are called 'hall'; give another --name-column"),
    ],
)
def test_ambiguous_site_table_names_the_option(text, reason):
    Path("sites.csv").write_text(text)
    with pytest.raises(FileError, match=reason):
        read_field("sites.csv", length_scale=1)


def test_every_role_of_site_table_can_be_stated():
    Path("sites.csv").write_text("Art,Ort,Breite,Länge,Preis,Rauschen\nA,hall,2,1,30,0.1\n#B,roof,4,3,50,0.2\n")
    options = {"name_column": "Ort", "coordinate_columns": ["Länge", 3], "geographic": True, "length_scale": 1}
    field = read_field("sites.csv", cost_column="Preis", sigma_column=6, comments=False, **options)
    assert (field.names, field.costs.tolist(), field.sigmas.tolist()) == (["hall", "roof"], [30, 50], [0.1, 0.2])
    assert (field.sites.positions.tolist(), field.sites.is_geographic) == ([[1, 2], [3, 4]], True)
    assert read_field("sites.csv", comments=True, **options).names == ["hall"]
    with pytest.raises(FileError, match="--cost-column 'price' matches no column of 'Art', 'Ort'"):
        read_field("sites.csv", cost_column="price", comments=False, **options)
    with pytest.raises(FileError, match="'Ort' is given two roles"):
        read_field("sites.csv", cost_column="Ort", comments=False, **options)


def test_numeric_ids_are_matched_by_value_and_never_silently_by_row():
    readings = dict(zip([1701, 1702, 1703, 1704], sample_readings(np.random.default_rng(0)).values()))
    path = write_table({"date": TIMES} | readings)
    sites = {"Kennung": [1704, 1703, 1702, 1701], "x": [4, 3, 2, 1], "y": [0.5] * 4}
    assert read_field(path, coordinates=write_table(sites, "s.csv")).sites.positions[:, 0].tolist() == [1, 2, 3, 4]
    sites["Kennung"][0] = 9999
    with pytest.raises(FileError, match=r"no row for site '1704' in column 'Kennung'.*--name-column"):
        read_field(path, coordinates=write_table(sites, "s.csv"))
    field = read_field(path, coordinates="s.csv", ignore_columns=["Kennung"])
    assert field.sites.positions[:, 0].tolist() == [4, 3, 2, 1]
    assert "row by row" in field.notes[-1]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encoding_is_rejected_until_it_is_stated(encoding):
    path = write_table({"name": ["Zürich", "Köln"], "x": [1, 2], "y": [3, 5]}, encoding=encoding)
    with pytest.raises(FileError, match="--encoding"):
        read_field(path, length_scale=1)
    assert read_field(path, length_scale=1, encoding=encoding).names == ["Zürich", "Köln"]
    with pytest.raises(InvalidInput, match="'klingon'"):
        read_field(path, length_scale=1, encoding="klingon")
