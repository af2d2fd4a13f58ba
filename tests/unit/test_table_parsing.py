"""A file as people save it gives the clean table, or an error that names the cause and the option that settles it."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from stickbreak import datasets, models
from stickbreak.datasets import formats

CLEAN = pd.DataFrame({"y": [1.5, 2000, np.nan], "g": ["a", "None", "b c"]})


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, **options):
        (file := tmp_path / "data.csv").write_bytes(content)
        return datasets.read_table(file, ["y", "g"], **options)

    return read_content


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"y,g\n1.5,a\n2000,None\n,b c\n", {}),
        (b"\xef\xbb\xbfy,g\r\n1.5,a\r\n2e3,None\r\nNA,b c", {}),
        (b"id;y;g\n1;1,5;a\n2;2.000;None\n3;n/a;b c\n", {}),
        (b"g\ty\ra\t1.5\rNone\t2,000\rb c\t\r", {}),
        (b' Y , G \n\n 1.5 , a\n"2 000","None"\n,\n,b c\n\n', {}),
        (b'"Trial of y, by g"\ny\n\ny,g\n1.5,a,\n2000,None,\n,b c,\n', {}),
        (b"sep=;\ny;g\n$1.5;a\n$2000;None\n;b c\n", {}),
        ("y\tg\n1.5\ta\n2000\tNone\n\tb c\n".encode("utf-16"), {}),
        (b"y,g\n1.5,a\n2000,None\n-99,b c\nTotal,\nSource: us,\n", {"missing": ["-99"], "footer": 2}),
        (b"y;g\n1,500;a\n2000;None\n;b c\n", {"decimal": ","}),
        (b"y,g\n1.5,a\n2000.0,None\n-99.0,b c\n", {"missing": ["-99"]}),
        (b"title\r\ry,g\r1.5,a\r2000,None\r,b c\r", {}),
        (b'y,g,note\n1.5,a,"Dear Sir\nyes, no, ""maybe""" \n2000,None,x,\n,b c,z\n', {}),
    ],
)
def test_saved_forms_of_one_table(read_content, content, options):
    pd.testing.assert_frame_equal(read_content(content, **options).reset_index(drop=True), CLEAN)


def encode_labels(words, encoding):
    return ("y,g\r\n" + "".join(f"{index}.25,{words[index % 2]}\r\n" for index in range(500))).encode(encoding)


@pytest.mark.parametrize("words", [["Müller", "Köln"], ["café", "thé"], ["Größe", "°C"]])
def test_western_text_is_read_and_its_encoding_named(read_content, words):
    assert list((table := read_content(encode_labels(words, "cp1252")))["g"][:2]) == words
    assert "1252" in table.attrs["notes"][0]


@pytest.mark.parametrize(
    ("encoding", "words"), [("cp949", ["남자", "여자"]), ("cp932", ["男性", "女性"]), ("cp1251", ["Москва", "Казань"])]
)
def test_a_named_encoding_is_used(read_content, encoding, words):
    assert list((table := read_content(encode_labels(words, encoding), encoding=encoding))["g"][:2]) == words
    assert not table.attrs["notes"]


def test_a_late_accent_is_seen(read_content):
    assert read_content(("y,g\n" + "1,abc\n" * 60_000 + "2,café\n").encode())["g"].iloc[-1] == "café"


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_random_numbers_survive_any_way_of_writing(read_content, delimiter):
    rng = np.random.default_rng(0)
    for _ in range(12):
        digits, (decimal, thousands) = (
            rng.integers(5),
            [(".", ""), (".", ","), (",", ""), (",", "."), (",", " ")][rng.integers(5)],
        )
        values = np.round(rng.normal(size=3) * 10.0 ** rng.integers(6), digits)
        written = [f"{value:,.{digits}f}".translate({44: thousands, 46: decimal}) for value in values]
        content = pd.DataFrame({"y": written, "g": "a"}).to_csv(sep=delimiter, index=False).encode()
        assert list(read_content(content, decimal=decimal)["y"]) == list(values)
        if delimiter == ";" or thousands != "." or digits:  # Else 1.234 is a decimal, as the manual says.
            try:
                actual = list(read_content(content)["y"])
            except ValueError as error:
                actual = list(values) * ("--decimal" in str(error))
            assert actual == list(values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no column 'y'"),
        (b"My table\nz,g\n1,a\n", "data.csv has no column 'y'. Its columns are 'z', 'g'"),
        (b"y,y,g\n1,2,a\n", "more than one column 'y'"),
        (b"y,g\n", "no rows"),
        (b"y;g\n1,500;a\n2;b\n", "'1,500' in line 2.*--decimal"),
        (b"y;g\n1.500;a\n2;b\n", "'1.500' in line 2.*--decimal"),
        (b"y;g\n1,5;a\n2.5;b\n", "decimal point in line 3 and a comma in line 2"),
        (b"y,g\n1,3\n2,oops\n3,4\n", "'g' holds numbers, but line 3 has 'oops'.*--missing.*--factor"),
        (b"y,g\n1,3\n2,?\n2,?\n2,?\n3,4\n", "'g' holds numbers, but line 3 has '\\?'"),
        (b"y,g\n1,<5\n2,>7\n", "'g' holds numbers, but line 2 has '<5'"),
        (b"y,g\n1,mW\n2,MW\n", "'mW' in line 2 and 'MW' in line 3"),
        (b"y,g\n1,5,a\n2,5,b\n", "line 2 has more than the header"),
        (b"y,g\n1,5,a,7,8\n2,5,b,7,8\n", "same fields in every line"),
        (b'y,g\n1,"a\n2,b\n', "same fields in every line"),
        (b"g,y\na,1\nb,2\nTotal,4\n", "Line 4 begins with 'Total'.*--footer 1"),
        (b"g,y\na,1\nb,2\nTotal (n=2),3\nSource\nNote\nUpdated\n", "Line 4 begins with 'Total .*--footer 4"),
        (b"g,y\na,1\nb,2\nTotal,3\nMean,1.5\nMin,1\nMax,2\n", "Line 4 begins with 'Total'.*--footer 4"),
        (b'y\tg\n1\t"Great, he said\n2\tok\n3\tthe 12" one\n4\tok\n', "quote in line 2 runs on"),
        (b'y,g\n1,a\n2,"\n3,"\n', "quote in line 3 runs on"),
        (b"y,g,note\n900,31,\n1,200,34,\n", "line 3 has more than the header"),
        ("y,g\n1,a\n10²,b\n3,c\n".encode(), "line 3 has '10²'"),
    ],
)
def test_unparsable_files_are_rejected_with_the_cause(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content)


def test_workbooks_and_parquet_keep_exact_numbers(tmp_path):
    table = CLEAN.assign(y=[1.234, 1 / 3 * 1e-9, np.nan], z=[1.234, 2.345, 3.456])
    table.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["y and g"]}).to_excel(book, sheet_name="notes")
        table.to_excel(book, sheet_name="2024", startrow=3, startcol=1, index=False)
    for name, rows in (("t.parquet", [1, 2, 3]), ("t.xlsx", [5, 6, 7])):
        pd.testing.assert_frame_equal(
            datasets.read_table(tmp_path / name, ["y", "g", "z"]),
            table.set_axis(rows),
            rtol=1e-15,
            atol=0,
            check_index_type=False,
        )
    assert list(datasets.read_table(tmp_path / "t.xlsx", ["z"], decimal=",")["z"]) == list(table["z"])
    with pd.ExcelWriter(tmp_path / "t.xlsx", mode="a") as book:
        table.assign(y=7).to_excel(book, sheet_name="2025")
    with pytest.raises(ValueError, match="--sheet"):
        datasets.read_table(tmp_path / "t.xlsx", ["y"])
    assert list(datasets.read_table(tmp_path / "t.xlsx", ["y"], sheet="2025")["y"]) == [7] * 3
    for name in ("bad.xlsx", "bad.parquet"):
        (tmp_path / name).write_text("y\n1\n")
        with pytest.raises(ValueError, match="cannot be read as"):
            datasets.read_table(tmp_path / name, ["y"])


def test_oversized_files_are_rejected(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as handle:
        handle.truncate(formats.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="the limit is 500 MB"):
        datasets.read_table(tmp_path / "huge.csv", ["y"])
    monkeypatch.setattr(formats, "MAX_BYTES", 1_000_000)
    monkeypatch.setattr(formats, "MAX_ROWS", 2)
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", b"0" * 3_000_000)
    CLEAN.to_parquet(tmp_path / "long.parquet")
    CLEAN.to_csv(tmp_path / "long.csv")
    for name, message in (("packed.xlsx", "3 MB unpacked"), ("long.parquet", "3 rows"), ("long.csv", "3 rows")):
        with pytest.raises(ValueError, match=message):
            datasets.read_table(tmp_path / name, ["y"])


def test_a_formula_gives_the_columns_that_it_says():
    table = pd.DataFrame({"a.b": [1.0, 2, 4], "x y": [3.0, 5, 7], "C": ["f1[T.0]", "u", "u"], "n": [1, 2, 1]})
    formula = models.Formula.parse("z ~ a.b^2 + log(`x y`) + I(-a.b / `x y` + 1) + C * C(n) + a.b:`x y` + sqrt(a.b)**3")
    design, (a, x) = formula.design(table), table.iloc[:, :2].to_numpy().T
    assert (formula.response, formula.columns, formula.factors) == ("z", list(table), ["n"])
    expected = {
        "a.b**2": a**2,
        "log(x y)": np.log(x),
        "-a.b / x y + 1": 1 - a / x,
        "a.b:x y": a * x,
        "sqrt(a.b)**3": a**1.5,
        "C[T.u]:n[T.2]": [0, 1, 0],
    }
    assert set(design) == {*expected, "C", "n"}
    np.testing.assert_allclose(design[list(expected)].T, list(expected.values()))
    pd.testing.assert_frame_equal(formula.design(table[1:2], like=table), design[1:2])


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').getcwd()",
        "I(a.real.x())",
        "open(a)",
        "I([a][0])",
        "(a - 1)**2",
        "a - 1",
        "0 + a",
        "a +",
        "a | a",
        "a ~ a",
        "",
        "log(a - 1)",
        "b",
        "I(9**9**9**9)",
    ],
)
def test_an_unsupported_formula_is_rejected_without_evaluation(text):
    with pytest.raises(ValueError, match="formula"):
        models.Formula.parse(text).design({"a": [1.0, 2.0]})
