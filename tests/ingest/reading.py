"""Short ways to read, bin and train in the tests of sources and encoding."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import treemill as tm
from treemill.device import to_host
from treemill.ingest.binning.packing import unpack
from treemill.ingest.encoding.encoder import Encoder

NAN = np.nan


def binned(source, *stages, device="cpu", max_categories=255, **settings):
    dataset = tm.Read(source, **{"label": "y", **settings}).run(device=device)
    for stage in stages:
        dataset = stage.run(dataset, device=device)
    return tm.Bin(max_categories=max_categories).run(dataset, device=device)


def trained(bins, objective="regression"):
    settings = {"num_iterations": 3, "num_leaves": 8, "min_data_in_leaf": 1}
    categories = {"min_data_per_group": 1, "cat_smooth": 0, "learning_rate": 1}
    return tm.Train(objective=objective, **settings, **categories).run(bins)


def fitted(source, *stages, **settings):
    return trained(binned(source, *stages, **settings))


def encoded(source, **settings):
    """What training makes of each row, with no label in the source."""
    rows = tm.Read(source, **settings).run().streams[0].source.rows
    schema = binned(source, label=np.zeros(rows), **settings).schema
    return to_host(Encoder(schema).encode(source))


def contents(bins):
    """All that training sees of a binned data set, as plain values."""
    sets = {
        name: [unpack(rows.bins).tolist(), rows.query_starts is None or rows.query_starts.tolist()]
        + [to_host(array).tobytes() for array in rows.arrays().values()]
        for name, rows in {None: bins.train, **bins.valid}.items()
    }
    return bins.schema.identity(), [cuts.tolist() for cuts in bins.cuts], sets


def write(folder, *tables, names=None, **options):
    """Write each table, or mapping of columns, to a Parquet file."""
    for number, table in enumerate(tables):
        path = folder / (names[number] if names else f"part.{number}.parquet")
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(table), path, **options)
    return folder


def rows_of(source, **settings):
    return tm.Read(source, **settings).run().to_arrow().to_pydict()
