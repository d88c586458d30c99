"""CSV files as people save them: the clean file's result, or an error that names the cause."""

import gzip

import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.reading import NAN, binned, contents, fitted, rows_of

CLEAN = (
    "city,price,day,y\n"
    "Köln,1.5,2024-01-31,0\n"
    '"Oslo, NA",,2024-02-01,1\n'
    "NA,1200.25,2024-02-13,1\n"
    ",3,,0\n"
)
EUROPEAN = CLEAN.replace(",", ";").replace("Oslo;", "Oslo,").replace(".", ",")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def test_the_clean_file_has_the_values_shown(saved):
    rows = rows_of(saved(CLEAN), exclude="day")
    assert rows["city"] == ["Köln", "Oslo, NA", "NA", None]
    assert rows["price"] == [1.5, None, 1200.25, 3]


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        ("\ufeff" + CLEAN, {}),
        ("\n" + CLEAN.replace("\n", "\n\n"), {}),
        (CLEAN.rstrip(), {}),
        (CLEAN.replace("\n", ",,\n"), {}),
        (CLEAN + ",,,\n,,,\n", {}),
        (CLEAN.replace("city,price", " city , price"), {}),
        (CLEAN.replace("1.5", " 1.5 "), {}),
        (CLEAN.replace(",,2024", ",#N/A,2024"), {}),
        (EUROPEAN, {"delimiter": ";", "decimal": ","}),
    ],
)
def test_a_variant_gives_the_clean_files_bins(saved, content, settings):
    clean = contents(binned(saved(CLEAN, "clean.csv")))
    assert contents(binned(saved(content), **settings)) == clean


def test_compressed_and_tab_separated_files_are_known_by_name(saved):
    tabs = CLEAN.replace(",", "\t").replace("Oslo\t", "Oslo,")
    path = saved(gzip.compress(tabs.encode()), "data.tsv.gz")
    assert rows_of(path) == rows_of(saved(CLEAN))


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        ("a;y\n1;2\n", {"delimiter": ","}, "delimiter=';'"),
        (EUROPEAN, {}, "delimiter"),
        (EUROPEAN, {"delimiter": ";"}, "'price'.*decimal=','"),
        (CLEAN, {"decimal": ","}, "'price'.*numbers"),
        ("Sales report\n" + CLEAN, {}, "title"),
        ("Sales report,,,\n" + CLEAN, {}, "title"),
        (CLEAN + "Total,5\n", {}, "same number of fields"),
        (CLEAN.encode("cp1252"), {}, "UTF-8"),
        (CLEAN.encode("utf-16"), {}, "UTF-8"),
        (CLEAN.replace("1200.25", '"1,200.25"'), {}, "'price'.*numbers"),
        (CLEAN.replace("1.5", "$1.50"), {}, "'price'.*numbers"),
        (CLEAN.replace(",,2024", ",?,2024"), {}, r"'price'.*numbers.*'\?'"),
        (CLEAN.replace("2024-01-31", "31/01/2024"), {}, "'day'.*dates"),
        (CLEAN.replace("price", "city"), {}, "more than one column named 'city'"),
        ("x;y\n1;0,5\n2;1,5\n", {"delimiter": ";"}, "'y'.*decimal=','"),
        ("", {}, "is empty"),
        ("late,Late\n1,2\n", {"label": "LATE"}, "'LATE' is not a column"),
        ("x,y\n" + "".join(f"{n}.5,1\n" for n in range(40)) + "about 3,1\n", {}, "'x'.*'about 3'"),
        ('x,y\n3 Jan 2024,1\n"March 5, 2024",2\n', {}, "'x'.*dates"),
        ("x,y\n", {}, "no rows"),
    ],
)
def test_what_cannot_be_read_names_its_cause(saved, content, settings, cause):
    with pytest.raises(tm.DataError, match=cause):
        binned(saved(content), **settings)


def test_a_fraction_far_down_a_long_file_decides_the_type(saved):
    rows = rows_of(saved("x,y\n" + "1000000,1000000\n" * 100_000 + "0.5,1\n"))
    assert (len(rows["x"]), rows["x"][-1]) == (100_001, 0.5)


def test_text_that_looks_like_numbers_in_new_data_stays_text(saved):
    model = fitted(saved("code,y\n007,1\nA1,2\n"))
    assert_array_equal(model.encode(saved("code\n007\n7\n", "new.csv")).ravel(), [0, NAN])


def test_codes_that_are_all_digits_in_one_file_stay_text(saved, tmp_path):
    saved("code,y\n007,1\n", "a.csv"), saved("code,y\nA1,2\n", "b.csv")
    assert rows_of(tmp_path, categorical="code")["code"] == ["007", "A1"]


@pytest.mark.parametrize("ids", [("01", "1"), ("1.1", "1.10"), (10**19, 10**19 + 1)])
def test_ids_and_codes_that_are_one_number_stay_apart(saved, tmp_path, ids):
    for number, code in enumerate(ids):
        saved(f"code,q,y\n{code},{code},1\n", f"{number}.csv")
    for categorical in ("code", 0):
        bins = binned(tmp_path, query="q", categorical=categorical)
        assert bins.schema.features[0].categories == ids
        assert bins.train.query_starts.tolist() == [0, 1, 2]


def test_codes_that_numbers_tell_apart_are_numbers(saved):
    bins = binned(saved("code,y\n7,1\nNA,1\n12,1\n"), categorical="code")
    assert bins.schema.features[0].categories == (7, 12)


def test_like_reads_as_text_what_was_text(saved):
    first = binned(saved("code,y\nA1,1\n007,2\nA1,3\n"))
    dataset = tm.Read(saved("code,y\n007,1\n", "new.csv"), label="y").run()
    assert contents(tm.Bin(like=first).run(dataset, device="cpu"))[2][None][0] == [[2]]


def test_the_unnamed_index_that_pandas_writes_is_skipped(saved):
    with pytest.warns(tm.TreemillWarning, match="first column"):
        assert rows_of(saved(",x\n0,5\n1,6\n")) == {"x": [5, 6]}
