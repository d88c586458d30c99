"""LightGBM's text. Treelite reads the trees, and we read what it leaves out or gets wrong."""

import json
import re
import tempfile
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.ingest.schema import Feature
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
from treemill.train.model.importing.pandas_lists import assign_lists

_OBJECTIVES: dict[str, tuple[str, Link]] = {
    **{name: (name, "identity") for name in ("regression", "regression_l1", "huber", "quantile")},
    **dict.fromkeys(("lambdarank", "rank_xendcg"), ("lambdarank", "identity")),
    **dict.fromkeys(("custom", "fair", "mape"), ("custom", "identity")),
    **{name: (name, "exp") for name in ("poisson", "gamma", "tweedie")},
    **dict.fromkeys(("binary", "multiclassova"), ("binary", "sigmoid")),
    "cross_entropy": ("cross_entropy", "sigmoid"),
    "multiclass": ("multiclass", "softmax"),
}
_LOSS_SETTINGS = {"quantile": "alpha", "huber": "alpha", "tweedie": "tweedie_variance_power"}
_CATEGORICAL, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 4, 8
_TREE_LINES = (
    *("num_leaves", "num_cat", "split_feature", "split_gain", "threshold", "decision_type"),
    *("left_child", "right_child", "leaf_value", "leaf_count", "internal_count"),
    *("cat_boundaries", "cat_threshold"),
)


def read_lightgbm(data: bytes, hints: ColumnHints) -> ForeignModel:
    """Read the file of `Booster.save_model`."""
    text = data.decode("utf-8-sig").replace("\r\n", "\n")
    body, end, tail = text.partition("\nend of trees")
    require(bool(end), "it ends before its last tree")
    require(("\nparameters:" in tail) == ("\nend of parameters" in tail), "it ends too early")
    header, *trees = map(_lines, re.split(r"\n(?=Tree=)", body))
    settings = dict(re.findall(r"^\[(\w+): (.*)\]$", tail, re.MULTILINE))
    name, *options = header.get("objective", "custom").split()
    if name not in _OBJECTIVES or "sqrt" in options:
        what = "reg_sqrt" if "sqrt" in options else f"the objective {name!r}"
        raise Unrepresentable(
            f"has {what}, whose link treemill lacks. Remove the file's line 'objective=' to load "
            "its raw scores, or train with another objective."
        )
    if any("1" in tree.get("is_linear", "") for tree in trees):
        raise Unrepresentable(
            "has linear leaves (linear_tree), and treemill's leaves are constants. Train it "
            "without linear_tree."
        )
    width = int(header["max_feature_idx"]) + 1
    outputs = int(header.get("num_tree_per_iteration", header["num_class"]))
    stored, ranges = header["feature_names"].split(" "), header["feature_infos"].split()
    require(len(stored) == len(ranges) == width, "the features differ in number")
    require(0 < outputs <= len(trees) and len(trees) % outputs == 0, "a round is incomplete")
    is_matrix = stored == [f"Column_{position}" for position in range(width)]
    names = hints.chosen_names([] if is_matrix else stored, width)

    nodes = _read_trees(trees, names)
    scale = float(dict(option.split(":") for option in options).get("sigmoid", 1))
    scale /= len(trees) // outputs if "average_output" in header else 1
    features, codes = _features(names, ranges, nodes, _pandas_lists(tail), hints)
    objective, link = _OBJECTIVES[name]
    parameters: dict[str, Any] = {"library": "LightGBM", "objective": name}
    if (setting := _LOSS_SETTINGS.get(name)) and setting in settings:
        parameters[setting] = float(settings[setting])
    if objective == "lambdarank" and settings.get("label_gain"):
        parameters["label_gain"] = list(map(float, settings["label_gain"].split(",")))
    return ForeignModel(
        nodes=replace(nodes, value=nodes.value * scale),
        features=features,
        codes=codes,
        base_scores=np.zeros(outputs, np.float32),
        objective=objective,
        link=link,
        parameters=parameters,
        losses=_losses(nodes, names),
    )


def _losses(nodes: Nodes, names: list[str]) -> tuple[str, ...]:
    """Name the features that have cuts between whole numbers that are one float32."""
    size = np.abs(nodes.threshold) * (nodes.feature >= 0)
    coarse = np.unique(nodes.feature[(size > 2**24) & (size < 2**64)]).tolist()
    loss = (
        f"LightGBM compares {first_few([names[at] for at in coarse])} as float64, at sizes beyond "
        "16 million where float32 skips whole numbers. A value within one part in 8 million of a "
        "threshold may take the other branch here. Compare the scores on your own rows."
    )
    return (loss,) * bool(coarse)


def _lines(block: str) -> dict[str, str]:
    return dict(line.strip(" \t").partition("=")[::2] for line in block.split("\n"))


def _pandas_lists(tail: str) -> list[list[Any]]:
    found = re.search(r"^pandas_categorical:(.*)$", tail, re.MULTILINE)
    return list(json.loads(found[1]) or []) if found else []


def _read_trees(trees: list[dict[str, str]], names: list[str]) -> Nodes:
    """Give Treelite the trees alone, as a regressor's: it refuses several objectives."""
    import treelite

    zero_is_missing = np.zeros(len(names), bool)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(f"tree\nnum_class=1\nmax_feature_idx={len(names) - 1}\nobjective=regression\n")
        for number, tree in enumerate(trees):
            _check_shape(tree)
            decisions, features = _integers(tree, "decision_type"), _integers(tree, "split_feature")
            # Treelite drops such a split's default side, which it keeps if only NaN is missing.
            zero = decisions & (_ZERO_IS_MISSING | _CATEGORICAL) == _ZERO_IS_MISSING
            zero_is_missing[features[zero]] = True
            decisions[zero] += _NAN_IS_MISSING - _ZERO_IS_MISSING
            own = tree | {"decision_type": " ".join(map(str, decisions.tolist()))}
            file.write(f"\nTree={number}\n")
            file.writelines(f"{key}={own[key]}\n" for key in _TREE_LINES if own.get(key))
        file.flush()
        nodes = Nodes.of(treelite.frontend.load_lightgbm_model(file.name))
    zero_left = nodes.threshold >= 0
    apart = np.append(zero_is_missing, False)[nodes.feature] & (zero_left != nodes.missing_left)
    if apart.any():
        raise Unrepresentable(
            f"was trained with zero_as_missing, and parts the zeros of "
            f"{names[nodes.feature[apart][0]]!r} from the numbers on both sides of them, which no "
            "threshold can. Replace the zeros with NaN, and train it without zero_as_missing."
        )
    missing_left = nodes.missing_left.copy()
    missing_left[list(nodes.sets)] = False
    return replace(nodes, missing_left=missing_left)


def _integers(tree: dict[str, str], key: str) -> NDArray[np.int64]:
    return np.array(tree.get(key, "").split(), np.int64)


def _check_shape(tree: dict[str, str]) -> None:
    """Refuse positions that Treelite would follow out of its arrays, or round in circles."""
    leaves = int(tree["num_leaves"])
    require(len(tree["leaf_value"].split()) == leaves > 0, "a tree lacks leaves")
    left, right = _integers(tree, "left_child"), _integers(tree, "right_child")
    children = np.sort(np.concatenate([left, right]))
    expected = [*range(-leaves, 0), *range(1, leaves - 1)] if leaves > 1 else []
    require(len(left) == len(right) and children.tolist() == expected, "a tree is incomplete")
    categorical = _integers(tree, "decision_type") & _CATEGORICAL > 0
    sets = np.array(tree.get("threshold", "").split(), np.float64)[categorical]
    edges, words = _integers(tree, "cat_boundaries"), len(tree.get("cat_threshold", "").split())
    require(int(tree["num_cat"]) == len(edges[1:]), "the sets of categories are miscounted")
    require((sets >= 0) & (sets < len(edges) - 1), "a split has no set of categories")
    require(np.diff(edges, prepend=0, append=words) >= 0, "the sets of categories overlap")


def _features(
    names: list[str], ranges: list[str], nodes: Nodes, lists: list[list[Any]], hints: ColumnHints
) -> tuple[tuple[Feature, ...], dict[int, list[int]]]:
    """Return the features, and the codes of those that LightGBM was given as codes."""
    listed, used = nodes.listed_codes(), set(nodes.feature.tolist())
    unused = {at for at, known in enumerate(ranges) if known == "none" and at not in used}
    values = hints.categories_by_position(names)
    if not values:
        values = assign_lists(lists, ranges, unused, names)
    elif len(values) < len(lists):
        raise Unrepresentable(
            f"was trained on {len(lists)} pandas categories, and categories names {len(values)}. "
            "List every one of them."
        )
    features, codes = [], {}
    for position, name in enumerate(names):
        if position in values:
            features.append(category_feature(name, values[position]))
        elif position in listed:
            seen = re.fullmatch(r"[-\d:]+", ranges[position])
            known = {*listed[position], *map(int, seen[0].split(":") if seen else ())} - {-1}
            codes[position] = sorted(known)
            features.append(category_feature(name, codes[position]))
        else:
            features.append(Feature(name, dtype="null" if position in unused else "double"))
    return tuple(features), codes
