import numpy as np
import pyarrow as pa
import pytest

import treemill as tm
from tests.ingest.reading import binned, trained

NAMES = ["feature_b", "feature_a", "feature_w", "code_1", "target_2", "target_1", "paid?", "paid!"]
TABLE = pa.table({name: np.arange(1.0, 41) % (3 + k) + 1 for k, name in enumerate(NAMES)})


def schema(source=TABLE, **settings):
    return tm.Read(source, **settings).run().schema


def test_patterns_give_columns_in_the_order_of_the_source():
    found = schema(label="target_*", features=["code_1", "feature_*"], categorical="*_1")
    assert found.labels == ("target_2", "target_1")
    assert found.names == ["code_1", "feature_b", "feature_a", "feature_w"]
    assert [feature.kind for feature in found.features] == ["category", *["number"] * 3]
    assert schema(label="target_1", exclude=["target_*", "f*"]).names == ["code_1", *NAMES[-2:]]


def test_a_pattern_passes_over_columns_with_other_roles():
    assert schema(label="target_1", weight="feature_w", features="f*").names == NAMES[:2]
    assert schema(label="target_*", weight="target_2").labels == ("target_1",)
    with pytest.raises(tm.DataError, match="only columns with other roles, such as 'target_2'"):
        schema(label="target_*", features="t*")


def test_a_real_column_wins_and_only_the_star_is_special():
    assert schema(TABLE.append_column("feature_*", TABLE[0]), features="feature_*").names == [
        "feature_*"
    ]
    assert schema(features="*d?").names == ["paid?"]
    lists = pa.table({"e0": [1], "e": [[1.0, 2.0]], "u": [{"a1": 1, "b": 2, "a2": 3}]})
    assert schema(lists, features=["e[*]", "u.a*"]).names == ["e[0]", "e[1]", "u.a1", "u.a2"]


@pytest.mark.parametrize("setting", ["features", "exclude", "categorical", "label"])
def test_a_pattern_that_matches_nothing_is_refused(setting):
    with pytest.raises(tm.DataError, match=rf"In {setting}, the pattern 'x_\*' matches no column"):
        schema(**{setting: "x_*"})


def test_labels_that_are_values_are_no_patterns():
    stars = binned(TABLE, label=["good*", "poor*"] * 20)
    assert stars.schema.label_values == ("good*", "poor*")


def test_other_sources_are_read_with_the_labels_that_training_found():
    other = TABLE.select(NAMES[::-1]).append_column("target_3", TABLE[0])
    bins = binned(TABLE, label="target_*", valid=other)
    assert np.array_equal(bins.valid["valid"].labels, bins.train.labels)
    model = trained(bins)
    assert model.evaluate(other)["l2"] == model.metrics["valid"]["l2"]


def test_codes_in_csv_keep_their_spelling(tmp_path):
    (path := tmp_path / "a.csv").write_text("zip_a,y\n007,1\n7,2\n")
    assert set(binned(path, categorical="zip_*").schema.features[0].categories) == {"007", "7"}
