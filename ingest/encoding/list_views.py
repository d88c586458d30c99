"""A column of fixed-size lists of numbers, viewed as the matrix that its values' buffer is."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from treemill.ingest.encoding.column_views import ColumnViews, view_matrix
from treemill.ingest.tables.arrow_types import numpy_dtype
from treemill.ingest.tables.buffers import numpy_flags
from treemill.ingest.tables.nested import all_items


def view_lists(lists: pa.FixedSizeListArray) -> ColumnViews:
    """Return a view for each item. A null list is missing in all of them."""
    items, shape = all_items(lists), (len(lists), lists.type.list_size)
    dtype = numpy_dtype(items.type)
    values = np.frombuffer(items.buffers()[1], dtype, len(items), items.offset * dtype.itemsize)
    matrix = values.reshape(shape)
    if items.null_count:
        absent, null_rows = numpy_flags(items.is_null()), numpy_flags(lists.is_null())
        absent = absent.reshape(shape)
        # Only if a list that is there has a null does each item need a bitmap of its own.
        if np.count_nonzero(absent[null_rows]) < items.null_count:
            return view_matrix(np.ma.masked_array(matrix, absent | null_rows[:, None]))
    columns = view_matrix(matrix)
    if lists.null_count:
        columns.views["validity"] = lists.buffers()[0].address
        columns.views["first_bit"] = lists.offset
    return replace(columns, owners=(lists,))
