"""A model as a stored file."""

from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from treemill.archive import Arrays, FilePath
from treemill.ingest.binning.binned import cut_arrays, stored_binning
from treemill.model_format import MODEL_FORMAT, model_path
from treemill.train.model.engines import Link
from treemill.train.model.forest import Forest, require

if TYPE_CHECKING:
    from treemill.train.model.model import Model


class _Description(BaseModel):
    """The model's fields that are plain values."""

    model_config = ConfigDict(extra="forbid", from_attributes=True)

    objective: str
    link: Link
    classes: tuple[str | int | float | bool, ...] | None
    parameters: dict[str, Any]
    history: dict[str, dict[str, list[float]]]


def save(path: FilePath, model: "Model") -> None:
    """Write `model` at the newest version."""
    document = dict(_Description.model_validate(model), schema=model.schema.to_json())
    arrays: dict[str, Any] = model.forest.to_arrays() | {
        "base_scores": np.asarray(model.base_scores, np.float32),
        **cut_arrays(model.cuts),
    }
    MODEL_FORMAT.save(path, document, arrays)


def load(path: FilePath, make: type["Model"]) -> "Model":
    """Read a model, and check all that prediction and export rely on."""

    def build(document: Any, arrays: Arrays) -> "Model":
        schema, cuts = stored_binning(document, arrays)
        del document["schema"]
        base_scores = arrays["base_scores"]
        require(base_scores.dtype == np.float32 and base_scores.ndim == 1, "wrong base scores")
        model = make(
            schema=schema,
            cuts=cuts,
            forest=Forest.from_arrays(arrays),
            base_scores=base_scores,
            **dict(_Description.model_validate(document)),
        )
        model.validate()
        return model

    return MODEL_FORMAT.load(model_path(path), build)
