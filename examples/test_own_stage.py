import pyarrow as pa
import pytest

import treemill as tm
from examples.own_stage import DropSparseRows


def test_rows_with_too_many_nulls_are_dropped():
    table = pa.table({"a": [1, None, None], "b": [4, 5, None], "y": [7, 8, 9]})
    dataset = DropSparseRows(max_missing=1).run(tm.Read(table, label="y").run())
    assert dataset.to_arrow()["y"].to_pylist() == [7, 8]


def test_a_negative_limit_is_refused():
    with pytest.raises(tm.ConfigError, match="max_missing"):
        DropSparseRows(max_missing=-1)
