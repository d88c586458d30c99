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
from treemill.stage import Context, Stage
from treemill.train import Round, Rows, Train
from treemill.version import __version__

__all__ = [
    "ClusterError",
    "ConfigError",
    "Context",
    "DataError",
    "DeviceError",
    "ExportError",
    "Round",
    "Rows",
    "Stage",
    "Train",
    "TreemillError",
    "TreemillWarning",
    "__version__",
]
