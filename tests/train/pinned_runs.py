"""Small runs whose models are pinned in pinned_runs.json.

After a change that is meant to alter models, `python -m tests.train.pinned_runs` writes that file
anew and lists the runs that moved. The commit then says why they did.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

import treemill as tm

PINS = Path(__file__).with_suffix(".json")
ROWS = 2000


def draws(stream, below):
    """Whole numbers by SplitMix64. NumPy's generators, `sin` and `@` vary by release and CPU."""
    z = (np.arange(ROWS, dtype=np.uint64) + np.uint64(stream * ROWS + 1)) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return ((z ^ z >> 31) % below).astype(np.int64)


def make_table():
    smooth, gappy = (draws(stream, 4096) / 1024 - 2 for stream in (0, 1))
    absent, flagged = draws(2, 8) == 0, draws(3, 4) == 0
    steps, colour, city, item, hot = (draws(4 + i, n) for i, n in enumerate((5, 3, 24, 400, 6)))
    seconds = draws(9, 10**6)
    signal = (
        smooth * (steps - 1) / 4
        + np.where(absent, 1.5, abs(gappy) - 1)
        + flagged * 1.25
        + (colour == 1) * 0.75
        + (city * 7 % 5 - 2) / 2
        + (item % 3 - 1) / 2
        + (hot == 2) * 1.0
        + (seconds > 600_000) * 0.5
    )
    noisy = signal + draws(10, 256) / 128 - 1
    other = smooth - gappy * (colour == 0) + draws(11, 256) / 256
    features = {
        "smooth": smooth,
        "gappy": pa.array(gappy, mask=absent),
        "flag": pa.array(np.ones(ROWS), mask=flagged),
        "steps": steps.astype(np.int8),
        "colour": np.array(["red", "green", "blue"])[colour],
        "city": pa.array([f"city {n}" for n in city], mask=draws(12, 30) == 0),
        "item": pa.array(item).dictionary_encode(),
        "when": seconds.astype("M8[s]"),
        **{f"hot {k}": hot == k for k in range(6)},
    }
    roles = {
        "amount": noisy,
        "other": other,
        "patchy": pa.array(other - noisy, mask=draws(13, 5) == 0),
        "count": np.floor(noisy).clip(0) ** 2,
        "size": (noisy + 4).clip(0.25) ** 2 / 16,
        "yes": noisy > 1,
        "until": np.where(noisy > 1, np.inf, (noisy + 4).clip(0.25) ** 2 / 8),
        "share": ((noisy + 2) / 6).clip(0, 1),
        "also": other > 0.5,
        "kind": np.array(list("abcd"))[(noisy > 0.5) + 2 * (other > 0.5)],
        "grade": np.floor(noisy).clip(0, 4),
        "weight": draws(14, 16) / 4,
        "outlier": np.where(np.arange(ROWS) == 7, 2.0**24, 1),
        "offset": draws(15, 64) / 64 - 0.5,
        "query": np.arange(ROWS) // 25,
    }
    return pa.table(features | roles), list(features)


TABLE, FEATURES = make_table()


def clipped_error(scores, data):
    return (scores - data.labels).clip(-1, 1), scores * 0 + 2


def first_two(gradient, hessian, round):
    return gradient[:, :2], hessian[:, :2]


SEVERAL = ["amount", "other", "patchy"]
RANKED = {"label": "grade", "query": "query", "objective": "lambdarank"}
RUNS = {
    "regression": {"metric": ["l2", "rmse", "l1"]},
    "regression_l1": {"objective": "regression_l1"},
    "quantile": {"objective": "quantile", "alpha": 0.8, "weight": "weight"},
    "huber": {"objective": "huber", "alpha": 0.5},
    "poisson": {"objective": "poisson", "label": "count"},
    "gamma": {"objective": "gamma", "label": "size"},
    "tweedie": {"objective": "tweedie", "label": "count", "tweedie_variance_power": 1.3},
    "binary": {"objective": "binary", "label": "yes", "metric": ["auc", "binary_logloss"]},
    "binary, weighted": {
        "objective": "binary",
        "label": "yes",
        "weight": "weight",
        "scale_pos_weight": 3,
        "metric": ["auc", "binary_error"],
    },
    "multiclass": {"objective": "multiclass", "label": "kind"},
    "multiclass, vector leaves": {
        "objective": "multiclass",
        "label": "kind",
        "multi_strategy": "multi_output_tree",
        "metric": "multi_error",
    },
    "lambdarank": RANKED,
    "lambdarank, sampled queries": RANKED
    | {"bagging_fraction": 0.6, "lambdarank_norm": False, "lambdarank_truncation_level": 5},
    "cross_entropy": {"objective": "cross_entropy", "label": "share"},
    "quantiles": {"objective": "quantile", "alpha": [0.2, 0.7], "weight": "weight"},
    "cox": {"objective": "cox", "label": ["size", "yes"], "metric": ["cox", "concordance"]},
    "aft": {"objective": "aft", "label": ["size", "until"]},
    "sampled by gradient": {"data_sample_strategy": "goss", "learning_rate": 0.6},
    "own objective": {"objective": clipped_error, "metric": "l2"},
    "several labels": {"label": SEVERAL},
    "several labels, a tree each": {"label": SEVERAL, "multi_strategy": "one_output_per_tree"},
    "several labels, mixed": {"label": SEVERAL, "split_outputs": 2},
    "several labels, own split gradients": {"label": SEVERAL, "split_gradients": first_two},
    "several binary labels": {"objective": "binary", "label": ["yes", "also"], "metric": "auc"},
    "offsets": {"objective": "poisson", "label": "count", "offset": "offset"},
    "no base score": {"boost_from_average": False},
    "one category against the rest": {"max_cat_to_onehot": 30},
    "over 255 bins and categories": {"max_bin": 1000, "max_categories": 400, "cat_smooth": 2},
    "three bins": {"max_bin": 3},
    "sampled rows and features": {
        "bagging_fraction": 0.7,
        "feature_fraction": 0.4,
        "feature_fraction_bynode": 0.7,
        "seed": 5,
    },
    "penalties": {"lambda_l1": 3, "lambda_l2": 9, "min_gain_to_split": 4, "max_delta_step": 1},
    "monotone": {"monotone_constraints": {"smooth": 1, "gappy": -1}},
    "interactions": {"interaction_constraints": [["smooth", "steps"], ["city", "flag", "when"]]},
    "deep": {"num_leaves": 100, "max_depth": 8, "min_data_in_leaf": 2},
    "4-bit gradients, float32 gains": {"gradient_bits": 4, "gain_precision": "float32"},
    "a weight that needs 32 bits": {"weight": "outlier"},
    "early stopping": {"learning_rate": 1.5, "num_iterations": 12, "early_stopping_round": 2},
}


def train(name, device="cpu"):
    settings = {"label": "amount", "num_iterations": 4, "num_leaves": 14, "learning_rate": 0.3}
    settings |= {"min_data_per_group": 20} | RUNS[name]

    def own(stage):
        return {key: value for key, value in settings.items() if key in stage.model_fields}

    return tm.Pipeline(
        tm.Read(TABLE, features=FEATURES, valid=0.2, **own(tm.Read)),
        tm.Bin(**own(tm.Bin)),
        tm.Train(**own(tm.Train)),
    ).run(device=device)


def pin(model):
    return {"fingerprint": model.fingerprint, **model.metrics["valid"]}


if __name__ == "__main__":
    before = json.loads(PINS.read_text()) if PINS.exists() else {}
    after = {name: pin(train(name)) for name in RUNS}
    PINS.write_text(json.dumps(after, indent=2) + "\n")
    print(*(name for name in after if after[name] != before.get(name)), sep="\n")
