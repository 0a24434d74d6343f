from types import SimpleNamespace

import numpy as np
import pytest

from cbsp_ros.errors import FileError
from cbsp_ros.formats.field.readings import assign_label_columns
from cbsp_ros.formats.field.table import read_table

CLEAN = "hall,lab,roof\n1.5,2,-3.25\n4,,6.5\n7.5,8,9\n"
NUMBERS = np.array([[1.5, 2, -3.25], [4, np.nan, 6.5], [7.5, 8, 9]])


def prepend_label_column(heading, labels, separator=","):
    rows = zip([heading, *labels], CLEAN.replace(",", separator).splitlines())
    return "\n".join(separator.join(row) for row in rows)


@pytest.fixture
def table_reader(tmp_path):
    def read_table_text(text, **options):
        (tmp_path / "table.csv").write_bytes(text.encode())
        table = read_table(tmp_path / "table.csv", **options)
        assign_label_columns(table)
        names = [table.get_name(column) for column in table.free_columns] if table.header else None
        numbers = table.parse_numbers(table.free_columns)
        return SimpleNamespace(numbers=numbers, column_names=names, roles=table.summarize_roles(), notes=table.notes)

    return read_table_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",,", ",NA,").replace(",", "   "),
        CLEAN.replace(",,", ",NA,").replace(",", " ").replace(".", ","),
        CLEAN.replace(",", ", ").replace("-", "−"),
        'hall,lab,roof\n"1,5",2,"-3,25"\n4,#N/A,"6,5"\n"7,5",8,9\n',
        "Office temperatures\n\n" + CLEAN,
        "Temperatures 2024,,\n,,\n" + CLEAN + ",,\nSource: facilities,,\n",
        "# " + CLEAN,
        "Exported,2024\n" + CLEAN,
        "2024-03-01,,,\n" + prepend_label_column("day", ["Mon", "Tue", "Wed"]),
        "# by hand\n" + CLEAN.replace("\n", ",\n"),
        CLEAN.replace("roof\n", "roof\n°C,°C,°C\n"),
        prepend_label_column("when", ["2024-01-30 10:00", "2024-01-31 10:00", "2024-02-01 10:00"]),
        prepend_label_column("Datum", ["30.01.2024", "31.01.2024", "01.02.2024"], ";"),
        prepend_label_column("date", ["240130", "240131", "240201"]) + "\nTotal,13,10,12.25",
        prepend_label_column("", ["0", "1", "2"]),
        prepend_label_column(",", [",0", ",1", ",2"]),
        prepend_label_column("", ['"1"', '"2"', '"3"'])[1:],
    ],
)
def test_equivalent_tables_give_same_numbers(table_reader, text):
    table = table_reader(text)
    np.testing.assert_array_equal(table.numbers, NUMBERS)
    assert table.column_names == ["hall", "lab", "roof"]


@pytest.mark.parametrize(
    "text, names",
    [
        ("date,11,12\n870603,1.5,2\n870604,3,4\n", ["11", "12"]),
        (",0,1\n0,1.5,2\n1,3,4\n", ["0", "1"]),
        ("0,1\n1.5,2\n3,4\n", ["0", "1"]),
        ("1701,1702\n1.5,2\n3,4\n5,6\n", ["1701", "1702"]),
        ("1.5,2\n3,4\n", None),
        ("2024-01-01,1.5,2\n2024-01-02,3,4\n", None),
    ],
)
def test_numeric_header_is_distinguished_from_readings(table_reader, text, names):
    table = table_reader(text)
    assert (table.column_names, table.numbers[:2].tolist()) == (names, [[1.5, 2], [3, 4]])


def test_integers_are_data_unless_header_option_is_set(table_reader):
    assert table_reader("1,2,3\n2,9,1\n3,1,20\n").numbers.shape == (3, 3)
    assert table_reader("20,21\n19,22\n21,23\n18,20\n").column_names is None
    assert table_reader("20,21\n19,22\n21,23\n", header=True).column_names == ["20", "21"]
    assert table_reader("0,1\n1.5,2\n", header=False).numbers.shape == (2, 2)


def test_first_row_without_readings_is_not_header(table_reader):
    table = table_reader("Mon,NA,NA\nTue,1.5,2\nWed,3,4\n")
    assert (table.column_names, table.numbers[-2:].tolist()) == (None, [[1.5, 2], [3, 4]])


def test_header_of_unnamed_index_and_one_column_is_not_title(table_reader):
    table = table_reader(",sigma\n0,1.5\n1,2\n")
    assert (table.column_names, table.numbers.tolist()) == (["sigma"], [[1.5], [2]])


def test_unnamed_timestamp_column_becomes_labels(table_reader):
    table = table_reader("".join(f"{1700000000 + 31 * row} {row % 3}.5 {row % 4}\n" for row in range(10)))
    assert table.numbers.shape == (10, 2)
    assert table.roles["labels"] == ["1"]


@pytest.mark.parametrize("row", ["1,200.5;3,000;0.25", "1.200,5;3.000;0,25", "1\u00a0200,5;3 000;0,25"])
def test_unambiguous_thousands_separators_are_parsed(table_reader, row):
    assert table_reader(f"a;b;c\n{row}\n").numbers.tolist() == [[1200.5, 3000, 0.25]]


def test_custom_marker_is_missing_value(table_reader):
    np.testing.assert_array_equal(table_reader(CLEAN.replace(",,", ",-999.0,"), missing=["-999"]).numbers, NUMBERS)
    np.testing.assert_array_equal(table_reader(CLEAN.replace(",,", ",ERR,"), missing=["err"]).numbers, NUMBERS)


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "no row of numbers"),
        ("hall,lab\n", "no row of numbers"),
        (CLEAN + "1,2\n", "line 5: this row has 2 cells"),
        (CLEAN + "1,2,3,4\n", "line 5: this row has 4 cells"),
        (CLEAN + "1,broken,3\n", "line 5: 'broken'.*--missing"),
        (CLEAN + "1,inf,3\n", "line 5: 'inf'"),
        (CLEAN + "#DIV/0!,2,3\n", "line 5: '#DIV/0!'"),
        ("a;b\n1,5;2.5\n2;3\n", "line 2: '2.5'.*one decimal mark"),
        ("a;b\n1.200;950\n1.350;870\n", "line 2: '1.200' in column 'a' could be"),
        ('a,b\n"1,200",950\n"1,350",870\n', "line 2: '1,200' in column 'a' could be"),
        ("a,b,c\n1,2,(5.5)\n3,4,(6.5)\n", r"line 2: '\(5.5\)'"),
        ("a,b,c\n1,2,5 °C\n3,4,6 °C\n", "line 2: '5 °C'"),
    ],
)
def test_invalid_or_ambiguous_table_is_rejected_with_reason(table_reader, text, message):
    with pytest.raises(FileError, match=message):
        table_reader(text)
