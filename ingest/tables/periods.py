"""pandas' periods, such as months. Arrow stores their ordinals, whose unit is in the type."""

import json

import pyarrow as pa

from treemill.errors import DataError

PERIOD_TIME = pa.timestamp("us")

_EXTENSION = "pandas.period"


def period_type(field: pa.Field) -> pa.DataType | None:
    """Return our type for a column of periods, which is the same with or without pandas loaded."""
    dtype, metadata = field.type, field.metadata or {}
    if getattr(dtype, "extension_name", "") == _EXTENSION:
        described = dtype.__arrow_ext_serialize__()
    elif metadata.get(b"ARROW:extension:name") == _EXTENSION.encode():
        described = metadata[b"ARROW:extension:metadata"]
    else:
        return None
    period: pa.DataType = pa.opaque(pa.int64(), json.loads(described)["freq"], _EXTENSION)
    return period


def is_period(dtype: pa.DataType | None) -> bool:
    """Say whether `period_type` gave this type."""
    return isinstance(dtype, pa.OpaqueType) and dtype.vendor_name == _EXTENSION


def period_starts(ordinals: pa.Array, dtype: pa.DataType) -> pa.Array:
    """Return the time at which each period of type `dtype` begins."""
    try:
        import pandas
    except ImportError as error:
        raise DataError("A column holds pandas' periods. Install pandas to read it.") from error
    filled = ordinals.fill_null(-(2**63)).to_numpy()  # NaT.
    starts = pandas.PeriodIndex.from_ordinals(filled, freq=dtype.type_name).to_timestamp()
    return pa.array(starts, from_pandas=True).cast(PERIOD_TIME, safe=False)
