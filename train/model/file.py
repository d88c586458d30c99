"""A model as a stored file."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from treemill.archive import Arrays
from treemill.ingest.binning.binning import Binning
from treemill.ingest.encoding.statistics import Statistic
from treemill.model_format import MODEL_FILE, MODEL_FILE_NAME, model_path
from treemill.paths import FilePath
from treemill.train.links import Link
from treemill.train.model.contents import ModelContents
from treemill.train.model.cross_validation import CrossValidation
from treemill.train.model.findings import Evaluation, Profile, Review
from treemill.train.model.forest import Forest, require
from treemill.train.model.tuning import Tuning


class _Description(BaseModel):
    """The model's fields that are plain values."""

    model_config = ConfigDict(extra="forbid", from_attributes=True)

    objective: str
    link: Link
    classes: tuple[str | int | float | bool, ...] | None
    parameters: dict[str, Any]
    history: dict[str, dict[str, list[float]]]
    tuning: Tuning | None = None


def save_model(path: FilePath, model: ModelContents, *, with_sample: bool = False) -> None:
    """Write `model` at the newest version. Only the cache may ask for its profile's sample."""
    MODEL_FILE.save(path, *_to_stored(model, with_sample))


def keep_aside(model: ModelContents) -> Path:
    """Write a model that would otherwise be lost into a new temporary folder."""
    path = Path(tempfile.mkdtemp(prefix="treemill-"), MODEL_FILE_NAME)
    save_model(path, model)
    return path


def model_bytes(model: ModelContents) -> bytes:
    """Return what `save_model` would write."""
    return MODEL_FILE.dumps(*_to_stored(model))


def load_model(path: FilePath) -> ModelContents:
    """Read a model's file or an export folder, and check all that prediction and export rely on."""
    return MODEL_FILE.load(model_path(path), _from_stored)


def parse_model(data: bytes, where: str) -> ModelContents:
    """Do as `load_model` does with a file's bytes, which messages call `where`."""
    return MODEL_FILE.loads(data, where, _from_stored)


def _to_stored(model: ModelContents, with_sample: bool = False) -> tuple[dict[str, Any], Arrays]:
    document: dict[str, Any] = dict(
        _Description.model_validate(model), schema=model.schema.to_json(brief=True)
    )
    document |= {"tuning": model.tuning and model.tuning.model_dump(), "statistics": [], "cv": None}
    arrays = model.forest.to_arrays() | {"base_scores": np.asarray(model.base_scores, np.float32)}
    arrays |= model.binning.cut_arrays()
    for number, statistic in enumerate(model.statistics):
        described, own = statistic.to_stored(f"statistic.{number}.")
        document["statistics"].append(described)
        arrays.update(own)
    if model.cv:
        document["cv"], own = model.cv.to_stored()
        arrays.update(own)
    if model.profile:
        document["profile"], own = model.profile.to_stored(with_sample=with_sample)
        arrays.update(own)
    if model.evaluation is not None:
        document["evaluation"] = model.evaluation.review.model_dump()
    return document, arrays


def _from_stored(document: Any, arrays: Arrays) -> ModelContents:
    binning, base_scores = Binning.from_stored(document, arrays), arrays["base_scores"]
    del document["schema"]
    require(base_scores.dtype == np.float32 and base_scores.ndim == 1, "wrong base scores")
    # Formats 1 and 2 have none of these.
    profile, review = document.pop("profile", None), document.pop("evaluation", None)
    statistics, cv = document.pop("statistics", ()), document.pop("cv", None)
    model = ModelContents(
        schema=binning.schema,
        cuts=binning.cuts,
        forest=Forest.from_arrays(arrays),
        base_scores=base_scores,
        statistics=tuple(
            Statistic.from_stored(described, arrays, f"statistic.{number}.")
            for number, described in enumerate(statistics)
        ),
        cv=None if cv is None else CrossValidation.from_stored(cv, arrays),
        profile=None if profile is None else Profile.from_stored(profile, arrays),
        evaluation=None if review is None else Evaluation(Review.model_validate(review)),
        **dict(_Description.model_validate(document)),
    )
    model.validate()
    return model
