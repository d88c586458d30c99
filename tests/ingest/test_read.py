"""Read: which columns play which role, and which rows belong to which set."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import treemill as tm
from tests.ingest.reading import NAN, binned, contents, write
from treemill.device import Device, to_host
from treemill.ingest.binning.packing import unpack

TABLE = pa.table(
    {"a": [1, 2, 3], "b": list("uvu"), "y": [0.5, 1, 2], "w": [1, 0, 2], "q": [7, 7, 3]}
)


def names(**settings):
    return tm.Read(TABLE, **settings).run().schema.names


def test_features_are_the_columns_with_no_other_role():
    assert names(label="y", weight="w", query="q") == ["a", "b"]
    assert names(label=["y", "w"], exclude=["b", -1]) == ["a"]
    assert names(label="y", features=["w", 0], weight="w") == ["w", "a"]
    assert names(label="y", features=pd.Index(["b", "a"]), exclude="a") == ["b"]


def test_a_dataset_prints_its_shape():
    assert repr(tm.Read(TABLE, label="y", valid=0.5).run()) == (
        "<Dataset of the table: 3 rows, 4 features (1 categorical), label 'y', "
        "validation set 'valid'>"
    )


@pytest.mark.parametrize("hold", [list, np.array, pa.array, pd.Series, "device"])
def test_roles_may_be_names_or_arrays(hold, device):
    hold = Device(device).xp.asarray if hold == "device" else hold
    roles = {"label": "y", "weight": "w", "query": "q", "offset": "a"}
    by_name = binned(TABLE, device=device, **roles)
    arrays = {role: hold(TABLE[name].to_pylist()) for role, name in roles.items()}
    assert contents(binned(TABLE.select(["b"]), device=device, **arrays)) == contents(by_name)
    assert to_host(by_name.train.labels).tolist() == [[0.5, 1, 2]]
    assert to_host(by_name.train.weights).tolist() == [1, 0, 2]
    assert to_host(by_name.train.offsets).tolist() == [[1, 2, 3]]
    assert by_name.train.query_starts.tolist() == [0, 2, 3]


def test_the_bins_do_not_share_the_callers_labels():
    y = np.float32([1, 2, 3])
    assert not np.shares_memory(binned(TABLE, label=y).train.labels, y)


def test_an_array_of_labels_leaves_a_column_called_label_a_feature():
    bins = binned({"label": [1, 2]}, label=[5, 6])
    assert (bins.schema.names, bins.train.labels.tolist()) == (["label"], [[5, 6]])
    assert unpack(bins.train.bins).tolist() == [[1], [2]]


def test_a_series_taken_from_the_frame_does_not_leak_silently():
    frame = TABLE.to_pandas()
    for label in (frame["y"], frame[["y", "w"]]):
        with pytest.raises(tm.DataError, match="'y' is still a feature"):
            tm.Read(frame, label=label).run()
    with pytest.warns(tm.TreemillWarning, match="'w' is still a feature"):
        dataset = tm.Read(frame, label=frame["y"], weight=frame["w"], exclude="y").run()
    assert dataset.schema.names == ["a", "b", "w", "q"]


def test_a_number_that_is_both_a_position_and_another_columns_name_is_refused():
    frame = pd.DataFrame(np.eye(3), columns=[2, 1, 0])
    assert tm.Read(frame, exclude=[1, "0"]).run().schema.names == ["2"]
    with pytest.raises(tm.DataError, match="another is named '0'"):
        tm.Read(frame, exclude=[0]).run()


def test_several_labels_may_have_gaps():
    y = pd.DataFrame({"u": [1, NAN, 3], "v": [True, False, True]})
    for label in (y, y.to_numpy(float), pa.table(y)):
        assert_array_equal(binned(TABLE, label=label).train.labels, [[1, NAN, 3], [1, 0, 1]])
    assert binned(TABLE, label=y).schema.labels == ("u", "v")


@pytest.mark.parametrize(
    ("label", "values"),
    [
        (["pear", "apple", "pear"], ("apple", "pear")),
        (pd.Categorical(["v", "u", "v"], ["v", "unused", "u"]), ("u", "v")),
        (np.array([True, False, True]), (False, True)),
    ],
)
def test_text_and_boolean_labels_become_positions(label, values, device):
    bins = binned(TABLE, label=label, device=device)
    assert (bins.schema.label_values, to_host(bins.train.labels).tolist()) == (values, [[1, 0, 1]])


def test_a_validation_set_shares_the_training_labels_positions():
    train = {"x": [1, 2], "y": ["b", "a"]}
    assert binned(train, valid=pa.table({"x": [1], "y": ["b"]})).valid["valid"].labels == [[1]]
    with pytest.raises(tm.DataError, match="'y' is 'c' in the validation set 'valid'"):
        binned(train, valid=pa.table({"x": [1], "y": ["c"]}))


@pytest.mark.parametrize(
    ("role", "values", "problem"),
    [
        ("label", [1, NAN, NAN], "missing or NaN"),
        ("label", [1, None, 2], "missing or NaN"),
        ("label", ["a", None, "b"], "missing or NaN"),
        ("label", [1, -np.inf, 2], "infinite"),
        ("label", [1, 1e300, 2], "infinite or beyond float32"),
        ("weight", [1, -0.5, -1], r"negative \(-0.5\)"),
        ("weight", [1, NAN, 1], "missing or NaN"),
        ("offset", [1, np.inf, 1], "infinite"),
        ("query", ["a", None, "b"], "missing"),
        ("query", [1, NAN, 2], "missing"),
    ],
)
def test_a_bad_value_names_its_column_file_and_first_row(tmp_path, device, role, values, problem):
    table = TABLE.append_column("bad", [values])
    write(tmp_path, table[:1], table)
    with pytest.raises(tm.DataError, match=rf"{role} 'bad' is {problem}.* row 1 .*part\.1"):
        binned(tmp_path, device=device, **{role: "bad"})


@pytest.mark.parametrize("role", ["label", "weight", "offset", "query"])
def test_a_bad_value_in_a_filtered_row_does_no_harm(role):
    pytest.importorskip("polars")
    table = TABLE.append_column("bad", [[1, NAN, None]])
    assert binned(table, tm.Transform(filter="a = 1"), **{role: "bad"}).train.total_rows == 1


def test_sizes_past_the_limits_are_refused_before_any_row_is_read():
    def ones(*shape):
        return np.broadcast_to(np.int8(1), shape)

    with pytest.raises(tm.DataError, match="takes 1,048,576"):
        tm.Read(ones(10, 2**20 + 1)).run()
    with pytest.raises(tm.DataError, match="takes 16,777,216"):
        tm.Read(sparse.csr_matrix((10, 2**24 + 1))).run()
    with pytest.raises(tm.DataError, match="at most 4,096 outputs"):
        tm.Read(ones(3, 1), label=ones(3, 50_000_000)).run()
    with pytest.raises(tm.DataError, match=r"3,000,000,000 rows.*2,147,483,647"):
        binned(ones(3 * 10**9, 2), label="f0")


def test_the_limit_on_rows_counts_those_that_a_filter_keeps(monkeypatch):
    pytest.importorskip("polars")
    monkeypatch.setattr("treemill.ingest.binning.passes.MOST_ROWS", 1)
    assert binned(TABLE, tm.Transform(filter="a > 2")).train.total_rows == 1
    with pytest.raises(tm.DataError, match="2 rows"):
        binned(TABLE, tm.Transform(filter="a > 1"))


@pytest.mark.parametrize(
    "ids",
    [
        ["b", "a", "b", "c", "a"],
        [b"\xff", b"", b"\xff", b"c", b""],
        [9, -1, 9, 2**62, -1],
        [0.0, 1, -0.0, 2, 1],
    ],
)
def test_queries_are_grouped_by_value_in_order_of_appearance(ids, device):
    rows = binned({"x": range(5), "y": range(5), "q": ids}, query="q", device=device).train
    assert to_host(rows.labels).tolist() == [[0, 2, 1, 4, 3]]
    assert unpack(rows.bins).ravel().tolist() == [1, 3, 2, 5, 4]
    assert rows.query_starts.tolist() == [0, 2, 4, 5]


def test_fractions_are_disjoint_and_of_the_size_asked():
    dataset = tm.Read({"x": np.arange(10_000)}, valid={"a": 0.1, "b": 0.3}).run()
    sets = [dataset.to_arrow(name)["x"].to_pylist() for name in (None, "a", "b")]
    assert sorted(x for rows in sets for x in rows) == list(range(10_000))
    assert [len(rows) for rows in sets] == pytest.approx([6000, 1000, 3000], abs=150)


def test_a_fraction_takes_whole_queries():
    dataset = tm.Read({"x": np.arange(600), "q": np.arange(600) % 60}, query="q", valid=0.3).run()
    train, valid = (set(dataset.to_arrow(name)["q"].to_pylist()) for name in (None, "valid"))
    assert (len(train | valid), train & valid) == (60, set())
    assert 8 < len(valid) < 30


def test_validation_rows_never_shape_the_bins():
    rows = np.arange(100)
    held = np.isin(rows, tm.Read({"x": rows}, valid=0.6).run().to_arrow("valid")["x"])
    table = {
        "x": np.where(held, 1000 + rows, rows % 3),
        "word": np.where(held, "held", "kept"),
        "when": np.where(held, 10**9, 5).astype("M8[s]"),
        "y": rows,
    }
    bins = binned(table, valid=0.6)
    assert bins.schema.identity() == [[], ["kept"], 5]
    assert len(bins.cuts[0]) == 2
    assert (unpack(bins.valid["valid"].bins) == [3, 0, 1]).all()


def test_validation_sets_of_every_kind_keep_their_order(tmp_path):
    other = TABLE.select(["w", "y", "b", "a"])
    valid = {
        "files": write(tmp_path, other),
        "arrays": tm.Read(other.drop_columns("y"), label=[7, 8, 9], weight=None),
        "settings": {"source": other, "label": "a"},
    }
    bins = binned(TABLE, weight="w", exclude="q", valid=valid)
    assert list(bins.valid) == list(valid)
    assert [rows.labels.tolist() for rows in bins.valid.values()] == [
        [[0.5, 1, 2]],
        [[7, 8, 9]],
        [[1, 2, 3]],
    ]
    assert [rows.weights is None for rows in bins.valid.values()] == [False, True, False]
    for rows in bins.valid.values():
        assert_array_equal(unpack(rows.bins), unpack(bins.train.bins))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "Y1"}, "The label 'Y1' is not a column"),
        ({"label": ["y", "absent"]}, "'absent' is not a column"),
        ({"exclude": ["aa"]}, "'aa' is not a column.*Did you mean 'a'"),
        ({"categorical": [5]}, "position 5"),
        ({"features": []}, "No column"),
        ({"exclude": "*"}, r"No column.*features=\[\]"),
        ({"label": [1, 2]}, "2 values, but the table has 3 rows"),
        ({"query": [2, 1]}, "not the queries' sizes"),
        ({"weight": "b"}, "weight 'b' is string"),
        ({"weight": np.ones((3, 2))}, "weight has 2 columns"),
        ({"label": ["y", "b"]}, "label 'b' is string"),
        ({"valid": TABLE.drop_columns("a")}, "'a' is not a column.*validation set 'valid'"),
        ({"label": [1, 2, 3], "valid": TABLE}, r"valid=Read\(source, label=\.\.\.\)"),
        ({"valid": tm.Read(TABLE, label="b")}, "label 'b' is string, but double in training"),
        ({"valid": TABLE.set_column(0, "a", TABLE["b"])}, "'a' is string, but int64 in training"),
        ({"label": ["y", "w"], "valid": tm.Read(TABLE, label=["w", "y"])}, "same order"),
        ({"valid": TABLE[:0]}, "no rows in the validation set 'valid'"),
    ],
)
def test_columns_that_do_not_fit_are_named(settings, message):
    with pytest.raises(tm.DataError, match=message):
        binned(TABLE, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"valid": 1}, "below 1"),
        ({"valid": NAN}, "above 0"),
        ({"valid": {"a": 0.5, "b": 0.5}}, "their sum"),
        ({"valid": (np.ones((2, 2)), np.ones(2))}, r"valid=Read\(x, label=y\)"),
        ({"valid": [(np.ones((2, 2)), np.ones(2))]}, r"valid=Read\(x, label=y\)"),
        ({"valid": tm.Read(TABLE, valid=0.1)}, "plain Read"),
        ({"label": 0}, "name, as text"),
        ({"label": None}, "no label"),
        ({"categorical": [True, False]}, "not booleans"),
        ({"features": ["a", "y"]}, "names the label 'y'"),
        ({"delimiter": ";;"}, "one character"),
        ({"decimal": "comma"}, "decimal"),
        ({"filesystem": "s3"}, "filesystem"),
        ({"lable": "y"}, "Did you mean 'label'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(tm.ConfigError, match=message):
        binned(TABLE, **settings)


def test_relative_paths_start_at_the_folder():
    valid = {"a": 0.1, "b": ["b/*", "/abs"], "c": tm.Read(Path("c")), "d": "memory://d"}
    moved = tm.Read("train", valid=valid).relative_to(Path("/jobs"))
    valid |= {"b": ["/jobs/b/*", "/abs"], "c": tm.Read(Path("/jobs/c"))}
    assert moved == tm.Read("/jobs/train", valid=valid) == pickle.loads(pickle.dumps(moved))


def test_identity_changes_with_any_file_and_is_none_for_memory(tmp_path):
    read = tm.Read(write(tmp_path / "train", TABLE), valid=write(tmp_path / "valid", TABLE))
    before = read.cache_identity()
    assert before == read.cache_identity() is not None
    write(tmp_path / "valid", TABLE[:1])
    assert read.cache_identity() != before
    assert tm.Read(tmp_path / "train", valid=TABLE).cache_identity() is None


@pytest.mark.parametrize(("theirs", "ours"), [("group", "query"), ("base_margin", "offset")])
def test_another_librarys_setting_gets_our_name(theirs, ours):
    with pytest.raises(tm.ConfigError, match=f"no setting '{theirs}'. Use {ours}"):
        tm.Read("flights/", **{theirs: [1]})


@pytest.mark.parametrize("kind", [tm.Bin, tm.Train])
def test_every_numeric_setting_takes_numpys_numbers(kind):
    defaults = {
        n: f.default for n, f in kind.model_fields.items() if isinstance(f.default, int | float)
    }
    stage = kind(**{name: np.array(value)[()] for name, value in defaults.items()})
    assert stage == kind(**defaults)
    assert all(type(getattr(stage, name)) is type(value) for name, value in defaults.items())


def test_so_do_lists_mappings_and_choices():
    one = np.int64(1)
    stage = tm.Train(
        gradient_bits=np.int8(8), monotone_constraints={one: one}, interaction_constraints=[[one]]
    )
    assert stage == tm.Train(
        gradient_bits=8, monotone_constraints={1: 1}, interaction_constraints=[[1]]
    )
    assert tm.Read("a", categorical=[one], valid=np.float64(0.1)) == tm.Read(
        "a", categorical=[1], valid=0.1
    )


@pytest.mark.parametrize(
    "source",
    [
        {"caf\udce9": [1], "y": [1]},
        pd.DataFrame([[1, 1]], columns=pd.Index(["caf\udce9", "y"], dtype=object)),
        {"x": ["caf\udce9"], "y": [1]},
    ],
)
def test_a_lone_surrogate_is_a_data_error(source):
    with pytest.raises(tm.DataError, match=r"caf\\udce9|'x'"):
        binned(source)


def test_no_share_of_values_is_claimed_before_the_rows_are_counted():
    dataset = tm.Read({"x": [1.0, None], "y": [0, 1]}, label="y").run()
    assert dataset.schema.features[0].present is None
    assert tm.Bin().run(dataset, device="cpu").schema.features[0].present == 0.5
