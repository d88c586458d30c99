import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.train.random_models import edge_rows, leaf, model_of, random_model, split

ROWS = pa.table({"id": [7, 8], "a": [1.0, -1.0], "b": [1.0, 1.0], "c": [-1.0, 1.0], "d": [0, 0]})


@pytest.fixture
def model():
    """Above 0, `a` adds 1 to the mean, `b` adds 4 and `c` adds 4. `d` does nothing."""
    trees = [split(i, leaf(0), leaf(step)) for i, step in enumerate([2, 8, 8])]
    return model_of("abcd", trees)


def scored(model, folder, rows=ROWS, **settings):
    return pq.read_table(tm.Score(rows, folder / "out", **settings).run(model))


def test_reasons_come_by_size_and_then_in_the_features_order(model, tmp_path):
    table = scored(model, tmp_path, keep="id", explain=3)
    names = ["id", "prediction"]
    names += [f"{kind}_{place}" for place in (1, 2, 3) for kind in ("reason", "contribution")]
    assert table.column_names == names
    assert [list(row.values()) for row in table.to_pylist()] == [
        pytest.approx([7, 10, "b", 4, "c", -4, "a", 1]),
        pytest.approx([8, 16, "b", 4, "c", 4, "a", -1]),
    ]


def test_a_feature_that_adds_nothing_is_no_reason(model, tmp_path):
    table = scored(model, tmp_path, explain=9)
    assert table.column_names[-2:] == ["reason_4", "contribution_4"]
    assert table["reason_4"].to_pylist() == [None, None]
    assert table["contribution_4"].to_pylist() == [0, 0]


def test_all_writes_every_contribution_and_the_bias(model, tmp_path):
    table = scored(model, tmp_path, explain="all")
    assert table.column_names == ["prediction", *(f"contribution_{f}" for f in "abcd"), "bias"]
    np.testing.assert_array_equal(np.transpose(table.columns[1:]), model.explain(ROWS))


def test_each_of_several_outputs_has_its_own_columns(tmp_path, device):
    model = random_model("targets", categorical=0)
    rows = pa.table(list(edge_rows(model, 40).T), model.schema.names)
    values = model.explain(rows)[:, 2]
    strongest = np.abs(values[:, :-1]).argmax(1)
    few, every = (
        pq.read_table(tm.Score(rows, tmp_path / "out", explain=own).run(model, device=device))
        for own in (2, "all")
    )
    assert few["reason_y2_1"].to_pylist() == [f"x{place}" for place in strongest]
    np.testing.assert_array_equal(few["contribution_y2_1"], values[range(40), strongest])
    np.testing.assert_array_equal(every["contribution_y2_x3"], values[:, 3])
    np.testing.assert_array_equal(every["bias_y2"], values[:, -1])


def test_no_rows_give_the_same_columns(model, tmp_path):
    table = scored(model, tmp_path, ROWS.slice(0, 0), explain=1)
    assert (len(table), table.column_names) == (0, ["prediction", "reason_1", "contribution_1"])


@pytest.mark.parametrize("explain", [0, -1, True, 2.5, "3", "some", ["a"]])
def test_explain_is_a_count_or_all(explain):
    with pytest.raises(tm.ConfigError, match="number of reasons from 1 up, or 'all'"):
        tm.Score(ROWS, "out", explain=explain)


def test_columns_of_one_name_are_refused(model, tmp_path):
    with pytest.raises(tm.ConfigError, match="keep names 'bias', which Score writes"):
        scored(model, tmp_path, ROWS.append_column("bias", [[0, 0]]), keep="bias", explain="all")
    clashing = model_of(["b_c", "c"], [], [0, 0], labels=("a", "a_b"))
    with pytest.raises(tm.ConfigError, match="two columns named 'contribution_a_b_c'"):
        scored(clashing, tmp_path, pa.table({"b_c": [1], "c": [1]}), explain="all")
