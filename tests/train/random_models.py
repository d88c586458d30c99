"""Seeded random models of every kind, rows that test their edges, and a plain predictor."""

import numpy as np

from treemill.ingest.schema import Feature, Schema
from treemill.train.model.forest import Forest
from treemill.train.model.model import Model

LARGEST = np.finfo(np.float32).max
ZERO_BAND = np.float32(1e-35)
EXTREME_CUTS = [-np.inf, -LARGEST, np.nextafter(-ZERO_BAND, np.float32(-1)), ZERO_BAND, LARGEST]
EXTREME_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45, 1e-36, -1e-36]

KINDS = {
    "regression": {},
    "binary": {"objective": "binary", "link": "sigmoid", "classes": ("no", "yes")},
    "poisson": {"objective": "poisson", "link": "exp"},
    "ranking": {"objective": "lambdarank"},
    "custom": {"objective": "custom"},
    "numeric": {"categorical": 0},
    "categorical": {"numeric": 0},
    "multiclass": {"objective": "multiclass", "link": "softmax", "outputs": 3},
    "multiclass-vector": {"objective": "multiclass", "link": "softmax", "outputs": 4, "width": 4},
    "targets": {"outputs": 3},
    "targets-vector": {"outputs": 5, "width": 5},
    "labels": {"objective": "binary", "link": "sigmoid", "outputs": 2},
    "labels-vector": {"objective": "binary", "link": "sigmoid", "outputs": 3, "width": 3},
    "counts": {"objective": "poisson", "link": "exp", "outputs": 2},
    "single-leaves": {"leaves": 1},
    "single-vectors": {"leaves": 1, "outputs": 2, "width": 2},
    "no-rounds": {"rounds": 0, "outputs": 2},
}


def leaf(*value, count=1):
    return {"feature": -1, "value": value, "count": count, "hessian": count}


def split(feature, left, right, threshold=0.0, missing_left=False, categories=(), gain=1.0):
    """Return a tree's nodes, given those of its two sides or their leaves."""
    left, right = ([side] if isinstance(side, dict) else side for side in (left, right))
    count = left[0]["count"] + right[0]["count"]
    root = {
        "feature": feature,
        "right": 1 + len(left),
        "threshold": threshold,
        "missing_left": missing_left,
        "categories": categories,
        "value": np.zeros(len(left[0]["value"])),
        "count": count,
        "hessian": count,
        "gain": gain,
    }
    moved = [
        node | {"right": node["right"] + shift} if "right" in node else node
        for side, shift in ((left, 1), (right, 1 + len(left)))
        for node in side
    ]
    return [root, *moved]


def forest_of(trees, width=1):
    trees = [[tree] if isinstance(tree, dict) else tree for tree in trees]
    nodes = [node for tree in trees for node in tree]
    lists = [node.get("categories", ()) for node in nodes]
    names = ("feature", "right", "threshold", "missing_left", "count", "hessian", "gain")
    loose = Forest(
        tree_starts=np.cumsum([0, *map(len, trees)]),
        category_starts=np.cumsum([0, *map(len, lists)]),
        categories=[code for codes in lists for code in codes],
        value=np.reshape([node["value"] for node in nodes], (-1, width)),
        **{name: [node.get(name, 0) for node in nodes] for name in names},
    )
    return Forest.from_arrays(loose.to_arrays())


def model_of(features, trees, base_scores=(0.0,), width=1, labels=None, **fields):
    """Return a model of hand-written trees. A feature may be just its name."""
    features = tuple(Feature(f) if isinstance(f, str) else f for f in features)
    defaults = {
        "cuts": (np.zeros(0, np.float32),) * len(features),
        "objective": "regression",
        "link": "identity",
    }
    return Model(
        schema=Schema(features, labels or ("label",)),
        forest=forest_of(trees, width),
        base_scores=np.array(base_scores, np.float32),
        **defaults | fields,
    )


def random_model(kind="regression", seed=0, **changes):
    return _random_model(np.random.default_rng(seed), **KINDS[kind] | changes)


def _random_model(
    random, numeric=5, categorical=3, rounds=7, leaves=24, outputs=1, width=1, **fields
):
    sizes = [3, 40, 300][:categorical]
    features = [Feature(f"x{i}") for i in range(numeric)] + [
        Feature(f"c{i}", "category", tuple(range(size)), dtype="int16")
        for i, size in enumerate(sizes)
    ]
    ordinary = random.normal(size=(numeric, 12)) * 10.0 ** random.integers(-6, 7, (numeric, 1))
    cuts = [np.unique(np.float32([*values, *EXTREME_CUTS])) for values in ordinary]

    def grow(count, bins):
        """`bins` holds the bins of each feature that can still arrive. Bin 0 is missing."""
        divisible = [f for f, arriving in bins.items() if len(arriving) > 1]
        if count == 1 or not divisible:
            return leaf(*random.normal(size=width) / 3, count=random.integers(1, 100))
        f = random.choice(divisible)
        present = bins[f][bins[f] > 0]
        if f >= numeric:
            left = np.sort(random.permutation(present)[: random.integers(1, len(bins[f]))])
            test = {"categories": left - 1}
        elif bins[f][0] == 0 and (len(present) == 1 or random.random() < 0.15):
            left, test = bins[f][:1], {"threshold": np.nan, "missing_left": True}
        else:
            last, missing_left = random.choice(present[:-1]), random.random() < 0.5
            left = bins[f][(bins[f] <= last) & ((bins[f] > 0) | missing_left)]
            test = {"threshold": cuts[f][last - 1], "missing_left": missing_left}
        share = random.integers(1, count)
        sides = (
            grow(share, bins | {f: left}),
            grow(count - share, bins | {f: np.setdiff1d(bins[f], left, assume_unique=True)}),
        )
        return split(f, *sides, gain=random.exponential(), **test)

    bins = dict(
        enumerate([np.arange(len(c) + 2) for c in cuts] + [np.arange(n + 1) for n in sizes])
    )
    trees = [grow(random.integers(1, leaves + 1), bins) for _ in range(rounds * outputs // width)]
    if fields.get("objective") == "multiclass":
        fields["classes"] = tuple(f"class {k}" for k in range(outputs))
    elif outputs > 1:
        fields["labels"] = tuple(f"y{k}" for k in range(outputs))
    cuts += [np.zeros(0, np.float32)] * categorical
    return model_of(features, trees, random.normal(size=outputs), width, cuts=tuple(cuts), **fields)


def edge_rows(model, count=500, seed=0):
    """Return encoded rows whose numbers lie on cuts, beside them, or at float32's extremes."""
    random, columns = np.random.default_rng(seed), []
    for feature, cuts in zip(model.schema.features, model.cuts, strict=True):
        with np.errstate(over="ignore"):
            beside = [np.nextafter(cuts, np.float32(way)) for way in (-np.inf, np.inf)]
        values = np.concatenate([cuts, *beside, EXTREME_VALUES])
        if feature.categories:
            values = [*range(len(feature.categories)), np.nan]
        columns.append(random.choice(values, count))
    return np.ascontiguousarray(np.transpose(columns), np.float32)


def plain_nodes(forest, rows):
    """Return the node at which each row ends in each tree, by the rules in Forest's fields."""
    ends = np.zeros((len(rows), forest.trees), np.int64)
    for tree, root in enumerate(forest.tree_starts[:-1]):
        pending = [(root, np.arange(len(rows)))]
        while pending:
            node, here = pending.pop()
            if forest.feature[node] < 0:
                ends[here, tree] = node
                continue
            x = rows[here, forest.feature[node]]
            codes = forest.categories[slice(*forest.category_starts[node : node + 2])]
            left = np.isin(x, codes) if len(codes) else x <= forest.threshold[node]
            left |= np.isnan(x) & forest.missing_left[node]
            pending += [(node + 1, here[left]), (root + forest.right[node], here[~left])]
    return ends


def plain_leaves(forest, rows):
    before = np.cumsum(np.append(0, forest.feature < 0))
    return before[plain_nodes(forest, rows)] - before[forest.tree_starts[:-1]]


def plain_raw(model, rows):
    forest = model.forest
    scores = np.tile(model.base_scores, (len(rows), 1))
    for tree, nodes in enumerate(plain_nodes(forest, rows).T):
        first = tree * forest.width % model.outputs
        scores[:, first : first + forest.width] += forest.value[nodes]
    return scores
