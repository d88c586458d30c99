"""Gradient-boosted trees on the GPU, from partitioned Parquet to FIL."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from treemill import former_modules as _former_modules
from treemill.context import Context
from treemill.errors import (
    ClusterError,
    ConfigError,
    DataError,
    DeviceError,
    EvaluationError,
    ExportError,
    TreemillError,
    TreemillWarning,
)
from treemill.ingest import Bin, BinnedDataset, Dataset, Read, Split, Transform
from treemill.pickling import _unpickle as _unpickle
from treemill.stage import Stage
from treemill.version import __version__

if _TYPE_CHECKING:
    from treemill.export import (
        Bundle,
        Evaluate,
        Export,
        Score,
        to_fil,
        to_lightgbm,
        to_onnx,
        to_treelite,
        verify,
    )
    from treemill.pipelines import Branch, Pipeline
    from treemill.pipelines.fitting.callbacks import (
        early_stopping,
        log_evaluation,
        record_evaluation,
    )
    from treemill.train import Blend, Round, Rows, Train, Tune
    from treemill.train.model.findings import Evaluation
    from treemill.train.model.model import Model, load

__all__ = [
    "Bin",
    "BinnedDataset",
    "Blend",
    "Branch",
    "Bundle",
    "ClusterError",
    "ConfigError",
    "Context",
    "DataError",
    "Dataset",
    "DeviceError",
    "Evaluate",
    "Evaluation",
    "EvaluationError",
    "Export",
    "ExportError",
    "Model",
    "Pipeline",
    "Read",
    "Round",
    "Rows",
    "Score",
    "Split",
    "Stage",
    "Train",
    "Transform",
    "TreemillError",
    "TreemillWarning",
    "Tune",
    "__version__",
    "early_stopping",
    "load",
    "log_evaluation",
    "record_evaluation",
    "to_fil",
    "to_lightgbm",
    "to_onnx",
    "to_treelite",
    "verify",
]

_LATER = {
    "train": ("Blend", "Round", "Rows", "Train", "Tune"),
    "train.model.findings": ("Evaluation",),
    "train.model.model": ("Model", "load"),
    "export": (
        "Bundle",
        "Evaluate",
        "Export",
        "Score",
        "to_fil",
        "to_lightgbm",
        "to_onnx",
        "to_treelite",
        "verify",
    ),
    "pipelines": ("Branch", "Pipeline"),
    "pipelines.fitting.callbacks": ("early_stopping", "log_evaluation", "record_evaluation"),
    "mlflow": (),
}
"""Every job reads rows, but few do all of the rest, which is imported when it is first named."""
_ESTIMATORS = (
    *("TreemillClassifier", "TreemillRanker", "TreemillRegressor"),
    *("TreemillTunedClassifier", "TreemillTunedRanker", "TreemillTunedRegressor"),
)

_former_modules.register()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> _Any:
    if name in _LATER:
        return _import_module(f"treemill.{name}")
    for module, names in _LATER.items():
        if name in names:
            return globals().setdefault(name, getattr(_import_module(f"treemill.{module}"), name))
    if name not in _ESTIMATORS:
        raise AttributeError(f"module 'treemill' has no attribute {name!r}")
    try:
        return getattr(_import_module("treemill.pipelines.estimators"), name)
    except ImportError as error:
        raise ImportError(
            f"{name} needs scikit-learn 1.6 or newer ({error}); install it."
        ) from error
