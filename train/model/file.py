"""A model as a stored file."""

from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from treemill.archive import Arrays
from treemill.ingest.binning.binning import Binning
from treemill.model_format import MODEL_FILE, model_path
from treemill.paths import FilePath
from treemill.train.model.contents import ModelContents
from treemill.train.model.engines import Link
from treemill.train.model.forest import Forest, require


class _Description(BaseModel):
    """The model's fields that are plain values."""

    model_config = ConfigDict(extra="forbid", from_attributes=True)

    objective: str
    link: Link
    classes: tuple[str | int | float | bool, ...] | None
    parameters: dict[str, Any]
    history: dict[str, dict[str, list[float]]]


def save_model(path: FilePath, model: ModelContents) -> None:
    """Write `model` at the newest version."""
    MODEL_FILE.save(path, *_to_stored(model))


def model_bytes(model: ModelContents) -> bytes:
    """Return what `save_model` would write."""
    return MODEL_FILE.dumps(*_to_stored(model))


def load_model(path: FilePath) -> ModelContents:
    """Read a model's file or an export folder, and check all that prediction and export rely on."""
    return MODEL_FILE.load(model_path(path), _from_stored)


def parse_model(data: bytes, where: str) -> ModelContents:
    """Do as `load_model` does with a file's bytes, which messages call `where`."""
    return MODEL_FILE.loads(data, where, _from_stored)


def _to_stored(model: ModelContents) -> tuple[dict[str, Any], Arrays]:
    document = dict(_Description.model_validate(model), schema=model.schema.to_json())
    base_scores = {"base_scores": np.asarray(model.base_scores, np.float32)}
    return document, model.forest.to_arrays() | base_scores | model.binning.cut_arrays()


def _from_stored(document: Any, arrays: Arrays) -> ModelContents:
    binning, base_scores = Binning.from_stored(document, arrays), arrays["base_scores"]
    del document["schema"]
    require(base_scores.dtype == np.float32 and base_scores.ndim == 1, "wrong base scores")
    model = ModelContents(
        schema=binning.schema,
        cuts=binning.cuts,
        forest=Forest.from_arrays(arrays),
        base_scores=base_scores,
        **dict(_Description.model_validate(document)),
    )
    model.validate()
    return model
