"""Apache's files of Parquet's encodings, codecs and oddities."""

import datetime as dt
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.reading import NAN, binned, encoded
from treemill.ingest.binning.packing import unpack
from treemill.ingest.encoding.encoder import Encoder

REFUSED = {
    "datapage_v2.snappy.parquet": ["e"],
    "list_columns.parquet": ["int64_list", "utf8_list"],
    "int96_from_spark.parquet": ["a"],
}


def plainly_encoded(feature, values):
    def one(value):
        if feature.kind == "category":
            return feature.categories.index(value.decode() if isinstance(value, bytes) else value)
        if feature.kind == "time":
            return (
                value - dt.datetime(1970, 1, 1) - dt.timedelta(0, feature.origin)
            ).total_seconds()
        return float(value)

    return np.float32([NAN if value is None else one(value) for value in values])


@pytest.mark.filterwarnings("ignore::treemill.TreemillWarning")
def test_every_file_gives_its_values_or_names_the_column_it_refuses(shared):
    paths = sorted((shared / "parquet-testing").glob("*.parquet"))
    assert len(paths) == 30
    for path in paths:
        table = pq.read_table(path, coerce_int96_timestamp_unit="us").flatten()
        text = [f.name for f in table.schema if re.search("string|binary", str(f.type))]
        settings = {"label": np.zeros(len(table)), "categorical": text, "max_categories": 1000}
        refused = REFUSED.get(path.name, [])
        for count, name in enumerate(refused):
            with pytest.raises(tm.DataError, match=rf"Column '{name}'.*exclude=\['{name}'\]"):
                binned(path, exclude=refused[:count], **settings)
        if refused == table.column_names:
            continue
        bins = binned(path, exclude=refused, **settings)
        matrix, packed = Encoder(bins.schema).encode(path), unpack(bins.train.bins)
        assert bins.schema.names == [name for name in table.column_names if name not in refused]
        for i, feature in enumerate(bins.schema.features):
            expected = plainly_encoded(feature, table[feature.name].to_pylist())
            assert_array_equal(matrix[:, i], expected, err_msg=f"{path.name} {feature.name}")
            codes = expected if feature.categories else np.searchsorted(bins.cuts[i], expected)
            assert_array_equal(packed[:, i], np.where(np.isnan(expected), 0, codes + 1))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("float16_nonzeros_and_nans", [NAN, 1, -2, NAN, 0, -1, -0.0, 2]),
        ("fixed_length_decimal", range(1, 25)),
        ("concatenated_gzip_members", range(1, 514)),
    ],
)
def test_values_are_those_that_the_files_authors_wrote(shared, name, values):
    assert_array_equal(encoded(shared / "parquet-testing" / f"{name}.parquet").ravel(), values)


def test_int96_beyond_the_nanosecond_range_does_not_wrap_around(tmp_path):
    times = [dt.datetime(1, 1, 2), dt.datetime(2024, 1, 1), dt.datetime(9999, 12, 31, 3)]
    path = tmp_path / "spark.parquet"
    pq.write_table(pa.table({"t": times}), path, use_deprecated_int96_timestamps=True)
    assert tm.Read(path).run().to_arrow()["t"].to_pylist() == times
