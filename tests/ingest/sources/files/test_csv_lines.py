"""Every line of a CSV file is a row, or is accounted for by its number."""

import gzip
import warnings

import pandas as pd
import pytest

import treemill as tm
from tests.ingest.reading import binned, contents, fitted, rows_of

pytestmark = pytest.mark.filterwarnings("error::treemill.TreemillWarning")

LINES = ["x,y,size", *(f"{n % 7},{n % 2},{'big' if n % 3 else 'small'}" for n in range(600))]


@pytest.fixture
def saved(tmp_path):
    def save(lines, name="data.csv", end="\n"):
        content = "".join(line + end for line in lines).encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
        return tmp_path / name

    return save


def with_lines(changes):
    return [changes.get(number, line) for number, line in enumerate(LINES, 1)]


@pytest.mark.parametrize(("name", "end"), [("a.csv", "\n"), ("a.csv.gz", "\r\n"), ("a.csv", "\r")])
@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({102: '1,0,"big'}, 102),
        ({102: '1,0,"big', 300: '1,0,"small'}, 102),
        ({7: '"1,0,big'}, 7),
        ({600: '1,0,"big'}, 600),
        ({1: 'x,y,"size'}, 1),
    ],
)
def test_a_quote_that_never_closes_is_refused_with_its_line(saved, changes, line, name, end):
    with pytest.raises(tm.DataError, match=f"Line {line} of .* opens a quote"):
        rows_of(saved(with_lines(changes), name, end))


def test_one_in_a_file_of_many_blocks_is_found_too(saved):
    with pytest.raises(tm.DataError, match="Line 3 of"):
        rows_of(saved([*with_lines({3: '1,0,"big'}), *LINES[1:] * 700]))


def test_two_stray_quotes_that_pair_up_get_a_warning(saved):
    with pytest.warns(tm.TreemillWarning, match="Lines 10 to 20 "):
        rows_of(saved(with_lines({10: '1,0,"big', 20: '1,0,12"'})))


def test_quoted_line_breaks_and_inch_marks_are_text(saved):
    rows = rows_of(saved(with_lines({2: '1,0,"one\ntwo, ""three""\nfour"', 3: '1,0,12" pipe'})))
    assert rows["size"][:3] == ['one\ntwo, "three"\nfour', '12" pipe', "big"]


@pytest.mark.parametrize("last", ["NA,NA", "NaN,", ",null"])
def test_last_rows_without_values_are_rows(saved, last):
    model = fitted({"a": [1, 2], "b": [1, 2], "y": [0, 1]})
    assert len(model.predict(saved(["a,b", "1,2", "2,1", "1,1", last, last]))) == 5


def test_last_lines_of_bare_delimiters_are_accounted_for(saved):
    with pytest.warns(tm.TreemillWarning, match="last 2 line"):
        assert rows_of(saved(["a,b", "1,2", "NA,NA", ",", ","]))["a"] == [1, None]


@pytest.mark.parametrize(
    "lines",
    [
        LINES[3:],
        ["5.1,3.5,setosa", "4.9,3,rosa"],
        ["a,x", "b,y", "a,x"],
        ["2024-01-31,7", "2024-02-01,8"],
    ],
)
def test_a_first_line_that_looks_like_values_gets_a_warning(saved, lines):
    with pytest.warns(tm.TreemillWarning, match="Line 1 .* looks like values"):
        rows_of(saved(lines))


def test_one_that_cannot_be_names_is_refused_for_that_cause(saved):
    with pytest.raises(tm.DataError, match="looks like values"):
        rows_of(saved(LINES[1:]))


@pytest.mark.parametrize("header", ["0,1,2", "2019,2020,name", "x,50,size"])
def test_numbers_may_be_names(saved, header):
    assert list(rows_of(saved([header, *LINES[1:]]))) == header.split(",")


@pytest.mark.parametrize(
    ("lines", "settings"),
    [
        (["  ", *LINES[:9], "   ", *LINES[9:], "\t"], {}),
        *(([line.replace(",", mark) for line in LINES], {}) for mark in ";\t|"),
        (["X,Y,SIZE", *LINES[1:]], {}),
        (["sep=;", *(line.replace(",", ";") for line in LINES)], {"delimiter": ";"}),
    ],
)
def test_an_ordinary_variant_trains_and_scores_as_the_clean_file(saved, lines, settings):
    clean, path = saved(LINES, "clean.csv"), saved(lines)
    assert contents(binned(path, **settings)) == contents(binned(clean))
    if not settings:
        assert (fitted(clean).predict(path) == fitted(clean).predict(clean)).all()


def test_a_field_of_spaces_among_numbers_is_missing(saved):
    assert rows_of(saved(["x,y", "1,2", " ,3", "4," + " " * 99])) == {
        "x": [1, None, 4],
        "y": [2, 3, None],
    }


def test_headers_that_differ_in_case_between_files_are_one(saved, tmp_path):
    saved(["Zip,y", "007,1"], "a.csv"), saved([" ZIP ,Y", "008,2"], "b.csv")
    assert rows_of(tmp_path, categorical="zip") == {"zip": ["007", "008"], "y": [1, 2]}


def test_very_long_lines_are_read(saved):
    names = [f"a_rather_long_column_name_{n}" for n in range(60_000)]
    assert tm.Read(saved([",".join(names), ",".join("1" * 60_000)])).run().schema.names == names
    rows = rows_of(saved(with_lines({300: "1,0," + "z" * 3_000_000})))
    assert (len(rows["size"]), len(rows["size"][298])) == (600, 3_000_000)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (with_lines({77: "1,0"}), "Line 77 .* 2 field.* has 3"),
        (with_lines({2: '1,0,"a\nb"', 77: "1,0,big,red"}), "Line 78 .* 4 field"),
        (["# exported on Monday", *LINES], "line 1, '# exported on Monday'.*comment"),
        (["sep=;", "x;y", "1;2"], "Line 1 .*delimiter=';'"),
        (["x;y", "1;0", "1,5;2"], "Line 3 .*decimal=','"),
        (["size, net;x;y", "1;2;3"], "Line 2 .*delimiter=';'"),
        (["x;y|z", "1;2|3"], "Line 1 .*delimiter=';'"),
    ],
)
def test_a_fault_is_named_with_its_line_and_the_setting_to_pass(saved, lines, cause):
    with pytest.raises(tm.DataError, match=cause):
        rows_of(saved(lines))


@pytest.mark.parametrize(
    "values",
    [
        ["DE", "NA", "US"],
        ["7", "A1", "007"],
        ["true", "0.5", "2"],
        ["2024-01-31", "5", "NA"],
        ["1", "NA", "2.5"],
    ],
)
def test_a_file_for_each_row_reads_as_one_file(saved, tmp_path, values):
    for number, value in enumerate(values):
        saved(["value,y", f"{value},1"], f"part-{number}.csv")
    whole = saved(["value,y", *(f"{value},1" for value in values)], "whole.csv")
    assert rows_of(tmp_path / "part-*") == rows_of(whole)


def test_zero_padded_numbers_get_a_warning_unless_they_are_parts_of_a_date(saved):
    path = saved(["zip,month,y", "02134,01,1", "10001,12,2"])
    with pytest.warns(tm.TreemillWarning, match="'zip'.*'02134'.*categorical") as caught:
        assert rows_of(path)["zip"] == [2134, 10001]
    assert len(caught) == 1
    assert rows_of(path, categorical="zip")["zip"] == ["02134", "10001"]


def test_the_named_index_that_pandas_writes_gets_a_warning(tmp_path):
    pd.DataFrame({"x": [1, 2] * 100}).rename_axis("row_id").to_csv(tmp_path / "rows.csv")
    with pytest.warns(tm.TreemillWarning, match="'row_id'.*looks like an index"):
        rows_of(tmp_path)
    with warnings.catch_warnings(action="error"):
        assert list(rows_of(tmp_path, exclude="row_id")) == ["x"]
