"""Gradient-boosted trees on the GPU, from partitioned Parquet to FIL."""

from treemill.errors import (
    ClusterError,
    ConfigError,
    DataError,
    DeviceError,
    ExportError,
    TreemillError,
    TreemillWarning,
)
from treemill.ingest import Dataset, Read, Transform
from treemill.stage import Context, Stage
from treemill.train import Round, Rows, Train
from treemill.version import __version__

__all__ = [
    "ClusterError",
    "ConfigError",
    "Context",
    "DataError",
    "Dataset",
    "DeviceError",
    "ExportError",
    "Read",
    "Round",
    "Rows",
    "Stage",
    "Train",
    "Transform",
    "TreemillError",
    "TreemillWarning",
    "__version__",
]
