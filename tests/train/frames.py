"""Small tables with text columns, for tests that go through Read and Bin."""

import numpy as np
import pyarrow as pa

import treemill as tm
from tests.train.tables import table


def frame(objective="regression", rows=400, outputs=1):
    """The shops have more categories than `BIN` has bins, and a query's rows lie apart."""
    own = table(objective, rows, outputs=outputs, categories=(30, 6))
    order = np.random.default_rng(0).permutation(rows)
    own = own[order]
    columns = {f"x{i}": own.x[:, i] for i in range(5)}
    for name, codes in zip(("shop", "kind"), own.x[:, 5:].T, strict=True):
        columns[name] = [None if code != code else f"{name} {code:.0f}" for code in codes]
    labels = {"y": own.y} if own.y.ndim == 1 else {f"y{k}": y for k, y in enumerate(own.y.T)}
    return pa.table(columns | labels | ({} if own.query is None else {"query": own.query}))


def read(rows, **settings):
    labels = [name for name in rows.column_names if name.startswith("y")]
    query = "query" if "query" in rows.column_names else None
    return tm.Read(rows, label=labels, query=query, **settings)


BIN = tm.Bin(max_bin=31, max_categories=12, all_categories=True)


def bins_of(rows, *splits, **settings):
    return tm.Pipeline(read(rows, **settings), *splits, BIN).run(device="cpu", progress=False)


def run_stages(stages, context):
    value = None
    for stage in stages:
        value = stage.run_in(context, value)
    return value


def assert_same_cv(actual, expected):
    assert (actual.fingerprint, actual.history) == (expected.fingerprint, expected.history)
    np.testing.assert_equal(vars(actual.cv), vars(expected.cv))
