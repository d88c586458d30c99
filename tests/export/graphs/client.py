"""A client of our graphs, written from docs/onnx.md alone, and a table of every kind of column."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import treemill as tm
from treemill.export.graphs.libraries import load_package

runtime = load_package("onnxruntime")
_PLAIN = {"double": pa.float64(), "int64": pa.int64(), "uint64": pa.uint64(), "string": pa.string()}
_NULLS = {"double": np.nan, "int64": -(2**63), "uint64": 2**64 - 1, "string": "__null__"}
CITIES = ["Oslo", "Zürich", "東京", "🌲", "", " Oslo", "oslo", 'a "b"', "a\0b", None]


def session_of(content):
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(content, options)


def as_input(column, dtype):
    column = column.combine_chunks()
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("us"), safe=False)
    elif pa.types.is_duration(column.type):
        return column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
    plain = column.cast(_PLAIN[dtype]).fill_null(pa.scalar(_NULLS[dtype], _PLAIN[dtype]))
    return plain.to_numpy(zero_copy_only=False)


def run(proto, table):
    """Return all outputs of a graph, or of its file's bytes, for a table's rows."""
    session = session_of(proto if isinstance(proto, bytes) else proto.SerializeToString())
    inputs = session.get_inputs()
    return session.run(None, {i.name: as_input(table[i.name], i.type[7:-1]) for i in inputs})


def mixed_table(rows=1200, seed=0):
    """Every column bears on `y`. Another seed brings unseen categories."""
    random = np.random.default_rng(seed)

    def holed(values, dtype=None):
        return pa.array(values, dtype, mask=random.random(rows) < 0.08)

    def drawn(values, dtype):
        return pa.array(values, dtype).take(holed(random.integers(0, len(values), rows)))

    seconds = random.integers(-(10**8), 2 * 10**9, rows)
    ids = range(seed, seed + 8)
    columns = {
        "x": holed(random.normal(size=rows)),
        "half": holed(random.normal(size=rows).astype(np.float16)),
        "small": holed(random.integers(-9, 9, rows), pa.int8()),
        "large": holed(2**60 + random.integers(0, 20, rows) * 2**36 + random.integers(-1, 2, rows)),
        "unsigned": holed(random.integers(0, 2**64 - 1, rows, np.uint64)),
        "flag": holed(random.random(rows) < 0.5),
        "price": drawn([Decimal(k) / 4 for k in range(50)], pa.decimal128(9, 2)),
        'größe "m"\\\n': drawn([*CITIES, f"new {seed}"], pa.string()),
        "shop": drawn([f"shop {k}" for k in range(seed, seed + 60)], pa.large_string()),
        "id": drawn([2**62 + k for k in ids], pa.int64()),
        "hash": drawn([2**64 - 2 - k for k in ids], pa.uint64()),
        "long id": drawn([Decimal(10**30 + k) for k in ids], pa.decimal128(38, 0)),
        "short id": drawn([Decimal(10**17 + k) for k in ids], pa.decimal128(18, 0)),
        "grade": drawn(
            [0.1, 0.1 + 1e-12, -0.0, 0.0, 2.0**40 + 1, np.inf, seed + 0.7], pa.float64()
        ),
        "at": holed(seconds * 10**6 + random.integers(0, 10**6, rows), pa.timestamp("us", "UTC")),
        "stamp": holed(random.permutation(seconds) * 10**9, pa.timestamp("ns")),
        "day": holed(random.integers(-400, 20_000, rows).astype(np.int32), pa.date32()),
        "wait": holed(random.integers(0, 5000, rows), pa.duration("ns")),
    }
    y = np.zeros(rows)
    for column in columns.values():
        ranks = pc.rank(column.cast(pa.float32()) if column is columns["half"] else column)
        y += np.sin(ranks.to_numpy() * 7 / rows)
    return pa.table(
        columns | {"empty": pa.nulls(rows), "y": y, "exposure": random.normal(size=rows) / 4}
    )


IDS = ["id", "hash", "long id", "short id", "grade"]
DERIVED = {
    "hour": 'EXTRACT(hour FROM "at")',
    "route": "shop || '/' || CASE WHEN small > 0 THEN 'up' ELSE 'down' END",
    "x": "COALESCE(x / small, hour * 0.5)",
    "age": "stamp - day",
}


def mixed_model(label=None, offset=None, derived=DERIVED, **settings):
    table = mixed_table()
    y = table["y"].to_numpy()
    exclude = ["y"] + ["exposure"] * (offset is None)
    return tm.Pipeline(
        tm.Read(
            table, label=label(y) if label else y, offset=offset, exclude=exclude, categorical=IDS
        ),
        *[tm.Transform(columns=derived)] * bool(derived),
        tm.Bin(),
        tm.Train(
            **{"num_iterations": 8, "min_data_in_leaf": 5, "min_data_per_group": 5} | settings
        ),
    ).run(device="cpu", threads=1)
