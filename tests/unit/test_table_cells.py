"""Numbers, dates and labels as people write them are read as in the clean file, or rejected with the remedy."""

import gzip
import zipfile
from datetime import date
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from stickbreak import datasets

DATES = pd.to_datetime(["2024-01-15", "2024-02-03", "2024-11-30"])


@pytest.fixture
def read_column(tmp_path):
    def read_column(cells, other=None, **options):
        table = pd.DataFrame({"x": cells, "other": "a" if other is None else other})
        table.to_csv(tmp_path / "data.csv", index=False)
        return datasets.read_table(tmp_path / "data.csv", ["x"], **options)["x"]

    return read_column


def write_workbook(path, rows, merged_ranges=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell_range in merged_ranges:
        workbook.active.merge_cells(cell_range)
    workbook.save(path)
    return path


@pytest.mark.parametrize("arrow_type", [pa.int64(), pa.uint64(), pa.dictionary(pa.int8(), pa.int64())], ids=str)
@pytest.mark.parametrize("missing_value", [None, 99])
def test_parquet_identifiers_stay_exact_beside_a_missing_value(tmp_path, arrow_type, missing_value):
    identifiers = [2**62 + index for index in range(40)]
    parquet.write_table(pa.table({"id": pa.array([*identifiers, missing_value], arrow_type)}), tmp_path / "ids.parquet")
    table = datasets.read_table(tmp_path / "ids.parquet", ["id"], labels=["id"], missing=["99"])
    assert table["id"].dropna().tolist() == identifiers


def test_parquet_types_do_not_depend_on_nulls_or_the_decimal_mark(tmp_path):
    columns = {
        "flag": [True, None, False],
        "count": [1, None, 7],
        "price": [Decimal("1.500"), None, Decimal("2.250")],
        "answer": pa.array(["yes", "No", "no"]).dictionary_encode(),
    }
    parquet.write_table(pa.table(columns), tmp_path / "types.parquet")
    table = datasets.read_table(tmp_path / "types.parquet", list(columns), decimal=",")
    assert list(table["answer"].cat.categories) == ["yes", "no"]
    assert table.dropna().iloc[:, :3].to_numpy(float).tolist() == [[1, 1, 1.5], [0, 7, 2.25]]


def test_merged_cells_apply_to_all_their_rows(tmp_path):
    rows = [["Trial"], ["site", "age", "y"], [None, None, None], ["a", 30, 1.5], [None, None, 2.5], [None, 41, 8.25]]
    rows += [["b", 52, 0.5], [None, None, 9.5], ["Source: the clinic"]]
    merged_ranges = ["A1:C1", "A2:A3", "B2:B3", "A4:A6", "B4:B5", "A7:A8", "A9:C9"]
    table = datasets.read_table(write_workbook(tmp_path / "merged.xlsx", rows, merged_ranges), ["site", "age", "y"])
    assert table["site"].loc[4:8].tolist() == ["a", "a", "a", "b", "b"]
    np.testing.assert_array_equal(table["age"].loc[4:8], [30, 30, 41, 52, np.nan])
    assert table["y"].dropna().tolist() == [1.5, 2.5, 8.25, 0.5, 9.5]


def test_a_header_of_two_rows_with_merged_cells(tmp_path):
    rows = [["id", "weight"], [None, "before", "after"], ["id", 70.5, 68], ["b", 81, 80.5]]
    path = write_workbook(tmp_path / "header.xlsx", rows, ["A1:A2", "B1:C1"])
    assert datasets.read_table(path, ["id", "after"]).to_dict("list") == {"id": ["id", "b"], "after": [68, 80.5]}
    assert datasets.read_table(path, ["id"])["id"].tolist() == ["id", "b"]


def test_merged_cells_of_an_ods_file(tmp_path):
    def format_cell(text, attributes=""):
        return f'<table:table-cell office:value-type="string" {attributes}><text:p>{text}</text:p></table:table-cell>'

    rows = [
        format_cell("site") + format_cell("y"),
        format_cell("a", 'table:number-rows-spanned="2"') + format_cell(1),
        "<table:covered-table-cell/>" + format_cell(5),
        format_cell("b") + format_cell(2),
    ]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "merged.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {namespaces}><office:body><office:spreadsheet><table:table table:name="Data">'
            f"{body}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    assert datasets.read_table(tmp_path / "merged.ods", ["site"])["site"].tolist() == ["a", "a", "b"]


def test_workbook_text_follows_the_decimal_mark_and_stored_numbers_do_not(tmp_path):
    rows = [["x", "y", "z"], ["1.500", "1.250,5", 1.234], ["2.750", 1.125, 2.345]]
    table = datasets.read_table(write_workbook(tmp_path / "german.xlsx", rows), ["x", "y", "z"])
    assert table.to_dict("list") == {"x": [1500, 2750], "y": [1250.5, 1.125], "z": [1.234, 2.345]}


def test_a_tab_separated_file_shows_its_decimal_comma(tmp_path):
    (tmp_path / "data.tsv").write_text("x\ty\n1.500\t1.250,5\n2.750\t3\n")
    assert datasets.read_table(tmp_path / "data.tsv", ["x"])["x"].tolist() == [1500, 2750]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["(1.75)", "2.5", "(1,200.5)"], [-1.75, 2.5, -1200.5]),
        (["($1.75)", "$(2.50)", "$ -", "$3"], [-1.75, -2.5, 0, 3]),
        (["(1,75 €)", "2,5 €"], [-1.75, 2.5]),
        (["1.75-", "2.5", "12-"], [-1.75, 2.5, -12]),
        (["(3)", "12", "5"], [-3, 12, 5]),
        (["R$ 5,50", "R$ 7"], [5.5, 7]),
        (["12.5 kg", "7 kg", "-1 kg"], [12.5, 7, -1]),
    ],
)
def test_accounting_negatives_and_units(read_column, cells, expected):
    assert read_column(cells).tolist() == expected


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y", "%d/%m/%y", "%Y/%m/%d", "%Y%m%d"),
        *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%d%b%Y", "%a, %d %b %Y", "%Y年%m月%d日", "%Y. %m. %d."),
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%Y-%m-%dT%H:%M:%SZ"),
    ],
)
def test_unambiguous_dates(read_column, pattern):
    expected = DATES + pd.Timedelta("13:05:00" if "%M" in pattern else 0)
    assert read_column([*expected.strftime(pattern), ""]).tolist() == [*expected, pd.NaT]


def test_the_date_order_comes_from_another_column_or_the_option(read_column):
    cells, expected = ["01/02/2024", "03/04/2024"], pd.to_datetime(["2024-02-01", "2024-04-03"]).tolist()
    assert read_column(cells, other=["25/02/2024", ""]).tolist() == expected
    assert read_column(cells, date_order="dmy").tolist() == expected


def test_dates_of_a_workbook_may_be_stored_or_text(tmp_path):
    rows = [["day"], [date(2024, 1, 15)], ["3 Feb 2024"], ["30/11/2024"]]
    assert datasets.read_table(write_workbook(tmp_path / "days.xlsx", rows), ["day"])["day"].tolist() == list(DATES)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["No", "no", "NO", "no", "yes"], ["no", "no", "no", "no", "yes"]),
        (["North.", "north", "south", "ｓｏｕｔｈ"], ["north", "north", "south", "south"]),  # noqa: RUF001
        (["m", "M", "F", "f", "F", "M"], ["M", "M", "F", "F", "F", "M"]),
        (["0.5", "0.50", "1", "1.0"], ["0.5", "0.5", "1", "1"]),
        (["0,5", "0,50", "placebo"], ["0,5", "0,5", "placebo"]),
        (["7", "7.0", "12.0"], [7, 7, 12]),
        (["NA", "EU", "APAC"], ["NA", "EU", "APAC"]),
    ],
)
def test_spellings_of_one_label_are_merged(read_column, cells, expected):
    assert read_column(cells, labels=["x"]).tolist() == expected


@pytest.mark.parametrize(
    "cells", [["AA", "Aa", "aa"], ["AaBb", "AABB", "aabb"], ["1.1", "1.9", "1.10"], ["1a", "2a"], ["4th", "5th"]]
)
def test_distinct_codes_stay_distinct(read_column, cells):
    assert read_column(cells, labels=["x"] * (cells[0] == "1.1")).tolist() == cells


@pytest.mark.parametrize("cells", [["AB", "Ab", "ab"], ["II", "Ii", "ii"], ["Co", "CO", "Fe"], ["M", "m", "M"]])
def test_short_codes_that_differ_in_case_are_rejected(read_column, cells):
    with pytest.raises(ValueError, match=f"{cells[0]!r} in line 2 and {cells[1]!r} in line 3"):
        read_column(cells)


@pytest.mark.parametrize(
    ("cells", "options", "is_label"),
    [
        (["NA", "EU", "AS"], {}, True),
        (["NA", "US", "DE", ""], {}, True),
        (["NA", "US", "DE"], {"not_missing": ["NA"]}, True),
        (["NA", "EU", "AS"], {"missing": ["NA"]}, False),
        (["NA", "CA", "NY"], {"other": ["1.5", "NA", "2"]}, False),
        (["NA", "male", "female"], {}, False),
        (["NA", "YES", "NO"], {}, False),
        (["NA", "AG", "GG"], {}, False),
    ],
)
def test_na_is_a_label_only_among_codes(read_column, cells, options, is_label):
    assert (read_column(cells, **options).iloc[0] == "NA") == is_label


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024' in line 2.*--date-order dmy or --date-order mdy"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], "line 4 has '02/15/2024', which is not a valid date"),
        (["2024-01-15", "2024-01-16", "soon"], "line 4 has 'soon', which is not a date"),
        (["15. März 2024", "3. Mai 2024"], "line 2 .* month is not English"),
        (["Jan-24", "Feb-24"], "line 2 .* lacks its year or its day"),
        (["1/15/55", "2/20/91"], "line 2 .* century is ambiguous"),
        (["2024-01-02", "2024-03-04", "13/02/2024"], "line 4, so a spreadsheet may have swapped"),
        (["1.5", "(1)", "2.5"], "line 3, which may be a negative number, a footnote mark"),
        ([f"{index} {'kg' if index % 2 else 'g'}" for index in range(20)], "line 2, but not all with the same unit"),
        (["NA", "US", "DE"], "'NA' in line 2.*--missing NA or --not-missing NA"),
        (["a", "A", "b"], "'a' in line 2 and 'A' in line 3"),
        (["north", "", "", "south", ""], "each label once, with empty cells under it, as in line 3"),
    ],
)
def test_ambiguous_cells_are_rejected(read_column, cells, message):
    with pytest.raises(ValueError, match=message):
        read_column(cells)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("prefix", ["", "\ufeff"])
def test_utf16_with_accents(tmp_path, encoding, prefix):
    (tmp_path / "data.txt").write_text(f"{prefix}size\ty\r\ngroß\t1.5\r\nklein\t2\r\n", encoding=encoding)
    assert datasets.read_table(tmp_path / "data.txt", ["size"])["size"].tolist() == ["groß", "klein"]


@pytest.mark.parametrize(
    "content", ["y,g\n(kg),\n1.5,a\n2,b\n", "y,g\n1.5,a\ny,g\n2,b\n", "```csv\ny,g\n1.5,a\n2,b\n```\n"]
)
def test_units_repeated_headers_and_code_fences_are_not_data(tmp_path, content):
    (tmp_path / "data.csv").write_text(content)
    assert datasets.read_table(tmp_path / "data.csv", ["y", "g"]).to_dict("list") == {"y": [1.5, 2], "g": ["a", "b"]}


def test_ldac_is_recognized_by_its_content(tmp_path):
    (tmp_path / "corpus.dat").write_text("0\n2 0:1 1:3\n")
    (tmp_path / "corpus.txt.gz").write_bytes(gzip.compress(b"1 0:1\n"))
    (tmp_path / "table.dat").write_text("y\n1\n2\n")
    names = "corpus.dat", "corpus.txt.gz", "table.dat", "absent.dat"
    assert [datasets.is_ldac(tmp_path / name) for name in names] == [True, True, False, False]
