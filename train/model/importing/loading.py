"""Recognising another library's file, and making a model of what its reader found."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.errors import ConfigError, DataError, warn
from treemill.ingest.dataset.roles import array_names
from treemill.ingest.schema import Schema
from treemill.ingest.sources.files.names import named_format
from treemill.model_format import MODEL_FILE, model_path
from treemill.paths import FilePath
from treemill.train.model.contents import ModelContents
from treemill.train.model.file import load_model
from treemill.train.model.forest import Forest
from treemill.train.model.importing.foreign import ColumnHints, ForeignModel, Unrepresentable
from treemill.train.model.importing.lightgbm import read_lightgbm
from treemill.train.model.importing.nodes import to_forest
from treemill.train.model.importing.ubjson import parse_ubjson
from treemill.train.model.importing.xgboost import read_xgboost

_START = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*(?:(?P<text>tree[ \t]*\r?\n)|(?P<json>\{\s*"))'
    rb"|(?P<ubj>\{[iUIlL])|(?P<other>\x80[\x02-\x05]|binf)"
)
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_SAVE = (
    "Write it with its library's save_model: as text from LightGBM, as JSON or UBJ from XGBoost."
)


def holds_model(path: FilePath) -> bool:
    """Say whether `path` is an export, or a file that starts as those of `load_any` do."""
    is_local = os.path.exists(os.path.expanduser(path))
    if not is_local or named_format(str(path)) or not os.path.isfile(place := model_path(path)):
        return False
    with suppress(OSError), open(place, "rb") as file:
        start = _START.match(file.peek())
        return MODEL_FILE.is_kind_of(place) or bool(start and start.lastgroup != "other")
    return False


def load_any(path: FilePath, hints: ColumnHints) -> ModelContents:
    """Read a model of ours, LightGBM's or XGBoost's, which is known by how its file starts."""
    try:
        with open(model_path(path), "rb") as file:
            start = _START.match(file.peek())
            data = file.read() if start else b""
    except OSError as error:
        raise DataError(
            f"Cannot read {model_path(path)}: {error.strerror}. Check the path."
        ) from error
    if start:
        return _imported(str(start.lastgroup), data, str(path), hints)
    model = load_model(path)
    if any(own is not None for own in vars(hints).values()):
        raise ConfigError(f"{path} is treemill's, and knows its names and categories; give none.")
    return model


def _imported(kind: str, data: bytes, where: str, hints: ColumnHints) -> ModelContents:
    from treelite import TreeliteError

    if kind == "other":
        raise DataError(f"{where} is not a treemill model, but a pickle or an old binary. {_SAVE}")
    try:
        if kind == "text":
            return _assembled(read_lightgbm(data, hints), hints)
        document = json.loads(data) if kind == "json" else parse_ubjson(data)
        if "learner" not in document:
            raise Unrepresentable(f"is not a treemill model, nor one that XGBoost saved. {_SAVE}")
        return _assembled(read_xgboost(document, hints), hints)
    except Unrepresentable as error:
        raise DataError(f"{where} {error}") from None
    except (*_MALFORMED, TreeliteError) as error:
        library = "LightGBM" if kind == "text" else "XGBoost"
        raise DataError(
            f"{where} starts as {library}'s models do, but cannot be read ({error!r:.300}). Copy "
            "it again from its source, or save it again."
        ) from error


def _assembled(foreign: ForeignModel, hints: ColumnHints) -> ModelContents:
    forest = to_forest(foreign.nodes, foreign.features, foreign.codes)
    cuts = _cuts(forest, len(foreign.features))
    features = list(foreign.features)
    for position, feature in enumerate(features):
        if feature.kind == "category" and len(cuts[position]):
            count = len(feature.categories)
            features[position] = replace(feature, order=tuple(range(count)))
            cuts[position] = np.arange(count - 1, dtype=np.float32) + 0.5
    outputs, names = len(foreign.base_scores), [feature.name for feature in features]
    classes = {"multiclass": outputs, "binary": 2 * (outputs == 1)}.get(foreign.objective, 0)
    is_matrix = names == [f"f{position}" for position in range(len(names))]
    model = ModelContents(
        schema=Schema(
            tuple(features),
            tuple(array_names("label", 1 if classes else outputs)),
            matrix_columns=len(names) if is_matrix else None,
            losses=foreign.losses,
        ),
        cuts=tuple(cuts),
        forest=forest,
        base_scores=foreign.base_scores,
        objective=foreign.objective,
        link=foreign.link,
        classes=hints.chosen_classes(classes),
        parameters=foreign.parameters,
    )
    model.validate()
    for loss in model.schema.losses:
        warn(loss)
    return model


def _cuts(forest: Forest, features: int) -> list[NDArray[Any]]:
    """Return each feature's ascending thresholds."""
    numeric = ~forest.is_leaf & ~forest.is_categorical & np.isfinite(forest.threshold)
    order = np.argsort(forest.feature[numeric])
    starts = np.searchsorted(forest.feature[numeric][order], np.arange(1, features))
    return [np.unique(own) for own in np.split(forest.threshold[numeric][order], starts)]
