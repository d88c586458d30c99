"""LightGBM's text format. Numbers are printed and joined by Arrow, a whole field at a time."""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treemill.export.checking.check import Answer, Checker, Probes
from treemill.export.formats.format import Caveat, ExportedFile, Format, check_is_model
from treemill.export.formats.links import exported_link, link_caveats, warn_of_lost_link
from treemill.export.formats.treelite import ask_treelite
from treemill.ingest.schema import Feature
from treemill.train.model.forest import Forest
from treemill.train.model.model import Model
from treemill.train.objectives.table import objective_named

_CATEGORICAL, _DEFAULT_LEFT, _NAN_IS_MISSING = 1, 2, 8
_NODES_AT_A_TIME = 1 << 17
_PLAINEST_OBJECTIVES = {"identity": "regression", "exp": "poisson"}


def to_lightgbm(model: Model) -> str:
    """Return `model` as text for `lightgbm.Booster(model_str=...)`. It takes `model.encode(data)`.

    A tree with vector leaves becomes one tree for each output.
    """
    check_is_model(model, "to_lightgbm")
    warn_of_lost_link(model)
    return "".join(text_pieces(model))


def text_pieces(model: Model) -> Iterator[str]:
    """Yield the text in order, in pieces of bounded size."""
    features, objective = model.columns, _objective(model)
    # There is no tree_sizes line: if line ends are converted later, it makes LightGBM abort.
    yield (
        f"tree\nversion=v4\nnum_class={model.outputs}\nnum_tree_per_iteration={model.outputs}\n"
        f"label_index=0\nmax_feature_idx={len(features) - 1}\nobjective={objective}\n"
        f"feature_names={' '.join(feature_names(features))}\n"
        f"feature_infos={' '.join(map(_feature_info, features, model.column_cuts))}\n\n"
    )
    forest = model.forest.with_base_scores(model.base_scores)
    step = max(1, _NODES_AT_A_TIME * forest.trees // (forest.nodes * forest.width))
    for first in range(0, forest.trees, step):
        blocks = _tree_blocks(forest.slice(first, min(first + step, forest.trees)))
        yield "".join(f"Tree={n}\n{b}\n\n" for n, b in enumerate(blocks, first * forest.width))
    categories = json.dumps([f.binned_categories for f in features if f.kind == "category"])
    yield (
        f"end of trees\n\nparameters:\n[objective: {objective.split()[0]}]\n"
        f"[num_class: {model.outputs}]\nend of parameters\n\npandas_categorical:"
        + categories.replace("=", r"\u003d")  # Treelite splits every line at "=".
        + "\n"
    )


def feature_names(features: Sequence[Feature]) -> list[str]:
    """Return distinct names without the characters that LightGBM cannot hold."""
    wanted = [re.sub(r"""[\s\x00-\x1f"\\,:=\[\]{}]""", "_", f.name) or "_" for f in features]
    taken = {name for name, f in zip(wanted, features, strict=True) if name == f.name}
    names = []
    for position, (name, feature) in enumerate(zip(wanted, features, strict=True)):
        while name != feature.name and name in taken:
            name += f"_{position}"
        taken.add(name)
        names.append(name)
    return names


def _objective(model: Model) -> str:
    link = exported_link(model)
    if link == "softmax":
        return f"multiclass num_class:{model.outputs}"
    if link == "sigmoid":
        several = f"multiclassova num_class:{model.outputs}"
        return f"{'binary' if model.outputs == 1 else several} sigmoid:1"
    own = objective_named(model.objective)
    return (
        own.lightgbm_name if own.lightgbm_name and own.link == link else _PLAINEST_OBJECTIVES[link]
    )


def _feature_info(feature: Feature, cuts: NDArray[np.float32]) -> str:
    if feature.categories:
        return ":".join(map(str, range(len(feature.binned_categories))))
    finite = cuts[np.isfinite(cuts)]
    return f"[{finite[0]}:{finite[-1]}]" if len(finite) else "none"


def widen(thresholds: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the largest doubles that round to `thresholds`, so that float64 rows route alike."""
    with np.errstate(over="ignore"):
        above = np.nextafter(thresholds, np.float32(np.inf))
        ends = np.array([thresholds, above], np.float64).clip(-(2.0**128), 2.0**128)
        middle: NDArray[np.float64] = ends.mean(axis=0)
        return np.where(
            middle.astype(np.float32) > thresholds, np.nextafter(middle, -np.inf), middle
        )


def _tree_blocks(forest: Forest) -> Iterator[str]:
    """Yield the lines of each tree and output."""
    leaf = forest.is_leaf
    splits, leaves = np.flatnonzero(~leaf), np.flatnonzero(leaf)
    split_starts = np.searchsorted(splits, forest.tree_starts)
    leaf_starts = forest.tree_starts - split_starts
    categorical = forest.is_categorical
    set_starts = np.searchsorted(np.flatnonzero(categorical), forest.tree_starts)
    right = forest.right_children
    as_child = np.where(leaf, ~forest.number_within_trees(leaf), forest.number_within_trees(~leaf))
    # LightGBM parts missing from present values the other way round: all up to inf goes left.
    swapped = np.isnan(forest.threshold)
    threshold = np.select(
        [categorical, swapped],
        [forest.number_within_trees(categorical), np.inf],
        widen(forest.threshold),
    )
    children = np.where(swapped[splits], [right[splits], splits + 1], [splits + 1, right[splits]])
    missing_left = forest.missing_left & ~swapped
    decision = _NAN_IS_MISSING + _DEFAULT_LEFT * missing_left + _CATEGORICAL * categorical
    # Readers take counts as int32 and gains as normal float32 numbers. SHAP needs only ratios.
    count = forest.count // (forest.count.max() // 2**31 + 1)
    gain = forest.gain[splits].clip(1e-37, 1e38).astype(np.float32)
    fields = {
        "num_leaves": np.diff(leaf_starts).tolist(),
        "num_cat": np.diff(set_starts).tolist(),
        "split_feature": _lines(forest.feature[splits], split_starts),
        "split_gain": _lines(gain, split_starts),
        "threshold": _lines(threshold[splits], split_starts),
        "decision_type": _lines(decision[splits], split_starts),
        "left_child": _lines(as_child[children[0]], split_starts),
        "right_child": _lines(as_child[children[1]], split_starts),
        "leaf_weight": _lines(_short(forest.hessian[leaves]), leaf_starts),
        "leaf_count": _lines(count[leaves], leaf_starts),
        "internal_weight": _lines(_short(forest.hessian[splits]), split_starts),
        "internal_count": _lines(count[splits], split_starts),
    }
    sets = _category_lines(forest, set_starts)
    means = _subtree_means(forest, right)[splits]
    values = [
        (
            _lines(forest.value[leaves, output].astype(np.float64), leaf_starts),
            _lines(_short(means[:, output]), split_starts),
        )
        for output in range(forest.width)
    ]
    for tree in range(forest.trees):
        shape = "".join(f"{key}={lines[tree]}\n" for key, lines in fields.items()) + sets[tree]
        for at_leaves, at_splits in values:
            yield (
                f"{shape}leaf_value={at_leaves[tree]}\ninternal_value={at_splits[tree]}\n"
                "is_linear=0\nshrinkage=1\n"
            )


def _short(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """Figures that decide no prediction are written with float32's digits."""
    return values.clip(-1e38, 1e38).astype(np.float32)


def _lines(values: NDArray[Any], starts: NDArray[np.int64]) -> list[str]:
    """Print each run of `values` with round-trip digits and spaces between."""
    runs = pa.ListArray.from_arrays(starts, pa.array(values).cast(pa.string()))
    lines: list[str] = pc.binary_join(runs, " ").to_pylist()
    return lines


def _category_lines(forest: Forest, set_starts: NDArray[np.int64]) -> list[str]:
    """Return each tree's bitsets, or nothing for a tree without any."""
    nodes = np.flatnonzero(forest.is_categorical)
    begin, end = forest.category_starts[nodes], forest.category_starts[nodes + 1]
    word_starts = np.append(0, np.cumsum(forest.categories[end - 1] // 32 + 1))
    words = np.zeros(word_starts[-1], np.uint32)
    codes = forest.categories.astype(np.uint32)
    np.add.at(words, np.repeat(word_starts[:-1], end - begin) + codes // 32, 1 << codes % 32)
    tree_words = word_starts[set_starts]
    ends = _lines(word_starts[1:] - np.repeat(tree_words[:-1], np.diff(set_starts)), set_starts)
    return [
        f"cat_boundaries=0 {boundaries}\ncat_threshold={bits}\n" if bits else ""
        for boundaries, bits in zip(ends, _lines(words, tree_words), strict=True)
    ]


def _subtree_means(forest: Forest, right: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return, for each node, the mean leaf of the training rows that reached it."""
    last = np.where(forest.is_leaf, np.arange(forest.nodes), right)
    while not forest.is_leaf[last].all():
        last = last[last]
    weighted = forest.value * (forest.count * forest.is_leaf)[:, None]
    running = np.cumsum(weighted, axis=0)
    means: NDArray[np.float64] = (running[last] - running) / forest.count.clip(1)[:, None]
    return means


def _in_lightgbm(lightgbm: ModuleType, path: Path, probes: Probes) -> Answer:
    booster = lightgbm.Booster(model_file=path)
    options = {"num_threads": 1, "verbosity": -1}
    leaves = booster.predict(probes.rows, pred_leaf=True, **options)
    scores = booster.predict(probes.rows, **options)
    return Answer(leaves, probes.leaves, scores, exported_link(probes.model))


def _in_treelite(treelite: ModuleType, path: Path, probes: Probes) -> Answer:
    outputs = probes.model.outputs
    if outputs == 1 or exported_link(probes.model) != "identity":
        return ask_treelite(treelite, treelite.frontend.load_lightgbm_model(path), probes)
    # Treelite reads text with several outputs only if it is said to be a classifier.
    objective = f"\nobjective=multiclass num_class:{outputs}".encode()
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(re.sub(rb"\nobjective=.*", objective, path.read_bytes(), count=1))
        copy.flush()
        loaded = treelite.frontend.load_lightgbm_model(copy.name)
    return ask_treelite(treelite, loaded, probes, raw=True)


def _caveats(model: Model) -> Iterator[Caveat]:
    yield from link_caveats(model)
    if np.isnan(model.forest.threshold).any():
        yield Caveat(
            "model.txt parts missing from present values by the threshold inf, as LightGBM does. "
            "nvForest then takes +inf for missing, so give it checkpoint.tl, which is exact."
        )


_TEXT = ExportedFile(
    "model.txt",
    lambda draft: (piece.encode() for piece in text_pieces(draft.model)),
    (Checker("treelite", _in_treelite), Checker("lightgbm", _in_lightgbm)),
)
FORMAT = Format(name="lightgbm", files=(_TEXT,), caveats=_caveats, is_default=True)
