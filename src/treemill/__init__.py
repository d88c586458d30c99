"""Gradient-boosted trees on the GPU, from partitioned Parquet to FIL."""

from importlib import import_module as _import_module

from treemill import former_modules as _former_modules
from treemill.context import Context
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
from treemill.pickling import _unpickle as _unpickle
from treemill.pipelines import Pipeline
from treemill.stage import Stage
from treemill.train import Round, Rows, Train
from treemill.train.model.model import Model, load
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
    "Pipeline",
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

_former_modules.register()


def __getattr__(name: str) -> type:
    """Give the estimators on first use, as they import scikit-learn."""
    if name not in ("TreemillClassifier", "TreemillRanker", "TreemillRegressor"):
        raise AttributeError(f"module 'treemill' has no attribute {name!r}")
    try:
        estimator: type = getattr(_import_module("treemill.pipelines.estimators"), name)
    except ImportError as error:
        raise ImportError(
            f"{name} needs scikit-learn 1.6 or newer ({error}); install it."
        ) from error
    return estimator
