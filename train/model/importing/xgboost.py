"""XGBoost's JSON and UBJ. Treelite reads the trees, and we read the names and the categories."""

import json
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.errors import warn
from treemill.ingest.schema import Feature
from treemill.limits import MOST_CATEGORIES, MOST_COLUMNS, MOST_OUTPUTS
from treemill.markup import first_few
from treemill.train.links import Link
from treemill.train.model.forest import require
from treemill.train.model.importing.foreign import (
    ColumnHints,
    ForeignModel,
    Unrepresentable,
    category_feature,
)
from treemill.train.model.importing.nodes import Nodes

_OBJECTIVES: dict[str, tuple[str, Link]] = {
    **dict.fromkeys(("reg:squarederror", "reg:linear"), ("regression", "identity")),
    "reg:absoluteerror": ("regression_l1", "identity"),
    **dict.fromkeys(
        ("reg:squaredlogerror", "reg:pseudohubererror", "reg:quantileerror", "binary:logitraw"),
        ("custom", "identity"),
    ),
    **dict.fromkeys(("rank:ndcg", "rank:pairwise", "rank:map"), ("lambdarank", "identity")),
    "count:poisson": ("poisson", "exp"),
    "reg:gamma": ("gamma", "exp"),
    "reg:tweedie": ("tweedie", "exp"),
    **dict.fromkeys(("survival:cox", "survival:aft"), ("custom", "exp")),
    "binary:logistic": ("binary", "sigmoid"),
    "reg:logistic": ("cross_entropy", "sigmoid"),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), ("multiclass", "softmax")),
}
_SPARE_CODES = 256
"""How many codes beyond the last that a split lists are kept apart from missing values. Where that
matters, a split lists all but `max_cat_threshold` of the training rows' codes: 64 by default."""
_ROOT_COUNT = 2**30


def read_xgboost(document: Any, hints: ColumnHints) -> ForeignModel:
    """Read the parsed file of `save_model`."""
    import treelite

    learner = document["learner"]
    booster, name = learner["gradient_booster"], learner["objective"]["name"]
    if booster["name"] == "gblinear":
        raise Unrepresentable("is a linear model (gblinear), which has no trees. Train a gbtree.")
    if name not in _OBJECTIVES:
        raise Unrepresentable(
            f"has the objective {name!r}, whose link treemill lacks. Train with another objective."
        )
    stored, shape = booster.get("gbtree", booster)["model"], learner["learner_model_param"]
    encodings = stored.pop("cats", {}).get("enc", [])  # Treelite refuses a model with these.
    width = int(shape["num_feature"])
    outputs = max(int(shape["num_class"]), int(shape.get("num_target", 1)))
    require(0 < width <= MOST_COLUMNS and 0 < outputs <= MOST_OUTPUTS, "its size is impossible")
    require(len(stored["tree_info"]) == len(stored["trees"]) > 0, "it has no trees")
    for tree in stored["trees"]:
        _check_shape(tree)
    # Treelite gets the trees as a regressor's, since some releases refuse some objectives.
    plain = document | {"learner": learner | {"objective": {"name": "reg:squarederror"}}}
    nodes = Nodes.of(treelite.frontend.from_xgboost_json(json.dumps(plain)))

    per_round = outputs // nodes.value.shape[1]
    kept = _kept_trees(learner.get("attributes", {}), stored, per_round)
    roots = _by_output(nodes.roots[:kept], stored["tree_info"][:kept], per_round)
    names = hints.chosen_names(learner.get("feature_names", []), width)
    features, codes = _features(names, learner.get("feature_types", []), encodings, nodes, hints)
    if codes and learner.get("feature_names"):
        warn(
            f"The file lacks the categories of {first_few([names[at] for at in codes])}, as all "
            "before XGBoost 3.1 do, so give those as codes. To give the values of a pandas "
            "category, list them with tm.load's categories."
        )
    objective, link = _OBJECTIVES[name]
    parameters: dict[str, Any] = {"library": "XGBoost", "objective": name}
    if tweedie := learner["objective"].get("tweedie_regression_param"):
        parameters["tweedie_variance_power"] = float(tweedie["tweedie_variance_power"])
    return ForeignModel(
        nodes=replace(nodes, roots=roots, count=_counts(nodes)),
        features=features,
        codes=codes,
        base_scores=_base_scores(shape["base_score"], link, outputs),
        objective=objective,
        link=link,
        parameters=parameters,
    )


def _base_scores(stored: str, link: Link, outputs: int) -> NDArray[np.float32]:
    """XGBoost stores a prediction, for all outputs or for each; but raw scores for a softmax."""
    scores = np.array(stored.strip("[]").split(","), np.float32)
    with np.errstate(all="ignore"):
        if link in ("sigmoid", "exp"):
            scores = np.log(scores) if link == "exp" else -np.log(1 / scores - 1)
    return np.broadcast_to(scores, outputs).copy()


def _check_shape(tree: Any) -> None:
    """Refuse positions that Treelite would follow out of its arrays."""
    starts, sizes = (np.array(tree.get(f"categories_{k}", []), int) for k in ("segments", "sizes"))
    require(len(starts) == len(sizes) == len(tree.get("categories_nodes", [])), "a set is lost")
    inside = (starts >= 0) & (sizes >= 0) & (starts + sizes <= len(tree.get("categories", [])))
    require(inside, "a split has no set of categories")


def _kept_trees(attributes: Any, stored: Any, outputs: int) -> int:
    """Count the trees that predict: after early stopping, estimators leave out the last rounds."""
    trees = len(stored["trees"])
    if "best_iteration" not in attributes:
        return trees
    rounds = int(attributes["best_iteration"]) + 1
    require(rounds > 0, "best_iteration is negative")
    parallel = int(stored["gbtree_model_param"].get("num_parallel_tree", 1))
    best = min(trees, rounds * parallel * outputs)
    if "scikit_learn" in attributes:
        return best
    if best < trees:
        warn(
            "The model has rounds after its best_iteration, and keeps them as Booster.predict "
            f"does. To leave them out, use model.first_rounds({best // outputs})."
        )
    return trees


def _by_output(roots: NDArray[np.int64], owners: list[int], outputs: int) -> NDArray[np.int64]:
    """Let the outputs take turns. With `num_parallel_tree`, each has several trees in a row."""
    order = np.argsort(owners, kind="stable").reshape(outputs, -1).T
    require(np.array(owners)[order] == np.arange(outputs), "a round is incomplete")
    return roots.take(order.ravel())


def _counts(nodes: Nodes) -> NDArray[np.int64]:
    """XGBoost stores no counts, and its SHAP values divide by hessians, so those stand in."""
    require(np.isfinite(nodes.hessian), "a hessian is not finite")
    whole = nodes.hessian[nodes.roots][nodes.tree]
    shares = np.divide(nodes.hessian, whole, out=np.zeros_like(whole), where=whole > 0)
    return np.asarray(np.rint(shares.clip(0, 1) * _ROOT_COUNT), np.int64)


def _features(
    names: list[str], types: list[str], encodings: list[Any], nodes: Nodes, hints: ColumnHints
) -> tuple[tuple[Feature, ...], dict[int, range]]:
    """Return the features, and the codes of those that XGBoost was given as codes."""
    values, listed = hints.categories_by_position(names), nodes.listed_codes()
    features, codes = [], {}
    for position, name in enumerate(names):
        if position not in values and encodings and (own := _decoded(name, encodings[position])):
            values[position] = own
        if position not in values and position in listed:
            last = max(listed[position], default=0)
            require(last < MOST_CATEGORIES, "a category's code is too large")
            codes[position] = range(min(last + 1 + _SPARE_CODES, MOST_CATEGORIES))
            values[position] = list(codes[position])
        if position in values:
            features.append(category_feature(name, values[position]))
        else:
            is_unused = bool(types) and types[position] == "c"
            features.append(Feature(name, dtype="null" if is_unused else "float"))
    return tuple(features), codes


def _decoded(name: str, encoding: Any) -> list[Any]:
    """Return the categories that XGBoost recorded for a feature; none for a number."""
    if "offsets" not in encoding:
        return list(encoding["values"])
    text = bytes(byte % 256 for byte in encoding["values"])
    if not text.isascii():
        # It counts pandas' text in characters but stores bytes, and nothing shows when it did.
        raise Unrepresentable(
            f"has categories of {name!r} that are not ASCII, which XGBoost stores cut short. List "
            f"them as training did: tm.load(path, categories={{{name!r}: "
            f"frame[{name!r}].cat.categories}})."
        )
    return [text[start:stop].decode() for start, stop in pairwise(encoding["offsets"])]
