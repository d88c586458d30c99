"""The MLflow flavour: a `Model` as an MLflow model, which also loads as a pyfunc on raw columns."""

import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from treemill.device import Array
from treemill.errors import ConfigError, DataError
from treemill.ingest.schema import Schema
from treemill.model_format import MODEL_FILE_NAME
from treemill.paths import FilePath, local_path
from treemill.train.model.model import Model, load
from treemill.version import __version__

try:
    import mlflow
    import mlflow.pyfunc
    from mlflow.types.schema import AnyType, ColSpec, TensorSpec
except ImportError as error:
    raise ImportError(
        f"treemill.mlflow needs MLflow 3 and pandas ({error}); install treemill's 'mlflow' extra."
    ) from error

__all__ = ["FLAVOR_NAME", "load_model", "log_model", "model_signature", "save_model"]

FLAVOR_NAME = "treemill"


def log_model(model: Model, name: str = "model", **options: Any) -> Any:
    """Log `model` to the tracking store, and return MLflow's `ModelInfo`.

    `options` are those of `save_model`, and MLflow's own, such as `registered_model_name`.
    """
    _check_model(model)
    flavour = sys.modules[__name__]
    return mlflow.models.Model.log(None, flavour, name=name, model=model, **options)


def save_model(
    model: Model,
    path: FilePath,
    *,
    mlflow_model: Any = None,
    signature: Any = None,
    input_example: Any = None,
    **options: Any,
) -> None:
    """Write `model` as an MLflow model's folder, by default with its `model_signature`.

    `options`, such as `pip_requirements`, go to `mlflow.pyfunc.save_model`.
    """
    _check_model(model)
    described = mlflow_model or mlflow.models.Model()
    described.add_flavor(
        FLAVOR_NAME,
        data=f"data/{MODEL_FILE_NAME}",
        treemill_version=__version__,
        fingerprint=model.fingerprint,
    )
    if options.get("pip_requirements") is None and options.get("conda_env") is None:
        extras = "mlflow,polars" if model.schema.derived else "mlflow"
        more = options.pop("extra_pip_requirements", None) or []
        options["pip_requirements"] = [f"treemill[{extras}]=={__version__}", *more]
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder, MODEL_FILE_NAME))
        mlflow.pyfunc.save_model(
            str(local_path(path)),
            loader_module=__name__,
            data_path=str(file),
            mlflow_model=described,
            signature=model_signature(model, input_example) if signature is None else signature,
            input_example=input_example,
            **options,
        )


def load_model(model_uri: str, dst_path: str | None = None) -> Model:
    """Return the `Model` at a URI of MLflow's, such as 'models:/delays/1', or in a local folder."""
    folder = Path(mlflow.artifacts.download_artifacts(str(model_uri), dst_path=dst_path))
    flavours = mlflow.models.Model.load(str(folder)).flavors
    if FLAVOR_NAME not in flavours:
        raise DataError(
            f"{model_uri} has the flavours {', '.join(flavours)}, and not treemill's. Load it "
            "with one of those."
        )
    return load(folder / flavours[FLAVOR_NAME]["data"])


def model_signature(model: Model, input_example: Any = None) -> Any:
    """Return the raw columns that the pyfunc takes, with any offsets, and the shape that it gives.

    MLflow's integers cannot be null, its times have no zones, and its strings cannot be pandas
    categories. So those columns, as far as training or `input_example` shows them, take any type.
    """
    schema = model.schema
    if schema.matrix_columns is not None:
        inputs = [ColSpec(AnyType()) for _ in range(schema.matrix_columns)]
    else:
        given = getattr(input_example, "dtypes", {})
        coded = {name for name in getattr(given, "index", ()) if given[name] == "category"}
        types = {n: kind for n, kind in _column_types(schema).items() if n not in coded}
        names = dict.fromkeys([*schema.inputs, *schema.offsets])
        inputs = [ColSpec(types.get(name) or AnyType(), name) for name in names]
    shape = (-1,) if model.outputs == 1 else (-1, model.outputs)
    outputs = [TensorSpec(np.dtype(np.float32), shape)]
    return mlflow.models.ModelSignature(mlflow.types.Schema(inputs), mlflow.types.Schema(outputs))


def _column_types(schema: Schema) -> dict[str, str]:
    """Return MLflow's type for the inputs that training saw as floats or as text."""
    # Of an imported model's numbers, nothing shows whether they were integers.
    seen = (f for f in schema.features if f.kind == "number" and f.present is not None)
    floats = (f.name for f in seen if re.fullmatch("halffloat|float|double", f.dtype))
    computed = {column.name for column in schema.derived}
    types = dict.fromkeys((name for name in floats if name not in computed), "double")
    return types | dict.fromkeys(schema.text_columns, "string")


def _check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise ConfigError(
            f"MLflow takes a Model, but was given a {type(model).__name__}. Give an estimator's "
            "model_, or a bundle's model."
        )


@dataclass(frozen=True)
class _Pyfunc:
    """What `mlflow.pyfunc.load_model` wraps."""

    model: Model

    def get_raw_model(self) -> Model:
        return self.model

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Array:
        schema = self.model.schema
        if schema.matrix_columns is not None:
            return self.model.predict(np.asarray(data))
        return self.model.predict(data, offset=bool(schema.offsets))


def _load_pyfunc(path: str) -> _Pyfunc:
    """MLflow calls this by its name, with the model's file."""
    return _Pyfunc(load(path))
