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
from treemill.export import Bundle, Export, Score, to_fil, to_lightgbm, to_treelite, verify
from treemill.ingest import Bin, BinnedDataset, Dataset, Read, Transform
from treemill.stage import Context, Stage
from treemill.train import Round, Rows, Train
from treemill.train.model import Model, load
from treemill.version import __version__

__all__ = [
    "Bin",
    "BinnedDataset",
    "Bundle",
    "ClusterError",
    "ConfigError",
    "Context",
    "DataError",
    "Dataset",
    "DeviceError",
    "Export",
    "ExportError",
    "Model",
    "Read",
    "Round",
    "Rows",
    "Score",
    "Stage",
    "Train",
    "Transform",
    "TreemillError",
    "TreemillWarning",
    "__version__",
    "load",
    "to_fil",
    "to_lightgbm",
    "to_treelite",
    "verify",
]
