"""Training runs that between them use every option: each alone, and in seeded combinations."""

from dataclasses import dataclass

import numpy as np

from tests.train.tables import Table, table


# These use only operations that NumPy and CuPy round alike.
def clipped_error(scores, data):
    return (scores - data.labels).clip(-1, 1), scores * 0 + 2


def squared_class_error(scores, data):
    gradient = scores.copy()
    for k in range(scores.shape[1]):
        gradient[:, k] -= data.labels == k
    return gradient, scores * 0 + 1


def mean_and_double(scores, data):
    error = scores - (
        data.labels if scores.ndim == 1 else data.labels[:, None].repeat(2, 1).cumsum(1)
    )
    return error, 0 * error + 1


def two_columns(gradient, hessian, round):
    first = round % (gradient.shape[1] - 1)
    return gradient[:, first : first + 2], hessian[:, first : first + 2]


def worst_score(scores, data):
    return abs(scores).max()


def stop_after_two(round):
    return round.number == 1


# Each option: a value that differs from the default, then what else it needs to take effect.
# The keys `outputs` and `categories` shape the table.
STOPPING = {"learning_rate": 1.5, "num_iterations": 8}
GOSS = {"data_sample_strategy": "goss", "learning_rate": 0.6}
ONLY_FOR_GOSS = ("data_sample_strategy", "top_rate", "other_rate")
ALONE = {
    "objective": ("huber", {}),
    "num_iterations": (2, {}),
    "learning_rate": (0.3, {}),
    "seed": (7, {"bagging_fraction": 0.9}),
    "num_leaves": (5, {}),
    "max_depth": (2, {}),
    "min_data_in_leaf": (50, {}),
    "min_sum_hessian_in_leaf": (15, {"objective": "binary"}),
    "lambda_l1": (2, {}),
    "lambda_l2": (2, {}),
    "min_gain_to_split": (20, {}),
    "max_delta_step": (0.5, {}),
    "bagging_fraction": (0.6, {}),
    "feature_fraction": (0.5, {}),
    "feature_fraction_bynode": (0.5, {}),
    "max_cat_to_onehot": (30, {"categories": (20,)}),
    "max_cat_threshold": (1, {"categories": (20,), "min_data_per_group": 10}),
    "min_data_per_group": (10, {"categories": (20,)}),
    "cat_smooth": (40, {"categories": (20,)}),
    "cat_l2": (5000, {"categories": (20,)}),
    "monotone_constraints": ((1, -1, 0, 1, -1), {}),
    "interaction_constraints": ([["x0", "x1"], [2, 3, 4]], {}),
    "gradient_bits": (4, {}),
    "gain_precision": ("float32", {}),
    "multi_strategy": ("multi_output_tree", {"objective": "multiclass"}),
    "split_outputs": (2, {"outputs": 5}),
    "split_gradients": (two_columns, {"outputs": 5}),
    "boost_from_average": (False, {}),
    "alpha": (0.2, {"objective": "quantile"}),
    "tweedie_variance_power": (1.1, {"objective": "tweedie"}),
    "poisson_max_delta_step": (0.1, {"objective": "poisson"}),
    "scale_pos_weight": (4, {"objective": "binary"}),
    "num_class": (3, {"objective": squared_class_error}),
    "lambdarank_truncation_level": (3, {"objective": "lambdarank"}),
    "lambdarank_norm": (False, {"objective": "lambdarank"}),
    "label_gain": ((0, 1, 2, 3, 4), {"objective": "lambdarank"}),
    "metric": (["l1", worst_score], {}),
    "eval_at": ((7,), {"objective": "lambdarank"}),
    "early_stopping_round": (1, STOPPING),
    "early_stopping_min_delta": (10, {"early_stopping_round": 1}),
    "callbacks": (stop_after_two, {}),
    "path_smooth": (30, {}),
    "extra_trees": (True, {}),
    "category_statistics": ("pairs", {"categories": (20, 3)}),
    "statistics_smoothing": (50, {"categories": (20,), "category_statistics": True}),
    "data_sample_strategy": ("goss", {"learning_rate": 0.6}),
    "top_rate": (0.5, GOSS),
    "other_rate": (0.3, GOSS),
    "positive_class": (0, {"objective": "binary"}),
    "class_weight": ("balanced", {"objective": "binary"}),
    "aft_loss_distribution": ("extreme", {"objective": "aft"}),
    "aft_loss_distribution_scale": (0.4, {"objective": "aft"}),
    "num_outputs": (2, {"objective": mean_and_double}),
}

METRICS = {
    "binary": ["auc", "binary_logloss", "binary_error", "rmse", "average_precision", "ks"],
    "multiclass": ["multi_logloss", "multi_error", "brier"],
    "lambdarank": ["ndcg@10", "ndcg", "auc"],
    "cox": ["cox", "concordance"],
    "aft": ["aft", "concordance"],
    "regression": ["rmse", "l1", worst_score, "r2"],
}
OBJECTIVES = [*METRICS, "regression_l1", "quantile", "huber", "poisson", "gamma", "tweedie"]
OBJECTIVES += ["regression", "binary", clipped_error, "cross_entropy", "quantile"]


@dataclass
class Run:
    train: Table
    valid: dict
    settings: dict


def alone(option, *, applied=True, rows=500):
    value, needs = ALONE[option]
    settings = {"num_iterations": 3, "num_leaves": 8, **needs}
    shape = {key: settings.pop(key) for key in ("outputs", "categories") if key in settings}
    kind = "multiclass" if option == "num_class" else settings.get("objective", "regression")
    whole = table(kind, rows + 200, **shape)
    if applied:
        settings[option] = value
    elif option == "num_class":
        settings["objective"] = clipped_error
    return Run(whole[:rows], {"valid": whole[rows:]}, settings)


def combination(seed, most_rows=30_000):
    """A random table and random settings. The seed alone picks the objective, so that all occur."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    objective = OBJECTIVES[seed % len(OBJECTIVES)]
    kind = objective if isinstance(objective, str) else "regression"
    rows = int(np.geomspace(150, most_rows, 50)[rng.integers(50)])
    several = (
        kind not in ("regression_l1", "quantile", "lambdarank", "cox", "aft")
        and rng.random() < 0.45
    )
    outputs = pick(2, 3, 5, 9) if several else 1
    columns = pick(1, 5, 5, 7, 13, 33, 70)
    categories = pick((), (), (2,), (4, 5), (30,), (255, 3), (256,), (257, 12), (300, 1200))
    whole = table(
        kind, rows + 300, outputs=outputs, categories=categories, columns=columns, seed=seed
    )
    if columns >= 13 and rng.random() < 0.5:  # Exclusive features, which share a stored column.
        whole.x[:, 6:12] = rng.integers(8, size=(rows + 300, 1)) == np.arange(6)
    if rng.random() < 0.4:
        whole = whole.but(weight=rng.exponential(size=rows + 300) * (rng.random(rows + 300) > 0.05))
        whole.weight[3] *= pick(1, 1, 1e7)
    if rng.random() < 0.2:
        whole = whole.but(offset=rng.normal(0, 0.3, rows + 300))
    if several and whole.y.ndim == 2 and objective is not clipped_error and rng.random() < 0.4:
        whole.y[rng.random(whole.y.shape) < 0.2] = np.nan

    settings = {
        "objective": objective,
        "max_bin": pick(3, 15, 63, 255, 255, 255, 1000),
        "num_iterations": pick(2, 3, 6),
        "num_leaves": pick(2, 7, 20, 31, 31, 64, 100, 255, 255, 1000),
        "max_depth": pick(-1, -1, -1, -1, 3, 6, 8, 10),
        "min_data_in_leaf": pick(0, 1, 5, 20, 20),
        "gradient_bits": pick("auto", "auto", "auto", 4, 8, 16, 32),
        "seed": seed,
    }
    unchanged = {*settings, "num_class", "eval_at", "metric", "early_stopping_min_delta"}
    stunting = ("min_gain_to_split", "callbacks")
    classes_or_labels = several or kind == "multiclass"
    for option, (value, needs) in ALONE.items():
        fits = needs.get("objective", objective) == objective
        chance = 0.6 if "objective" in needs else 0.08 if option in stunting else 0.25
        if fits and "outputs" not in needs and option not in unchanged and rng.random() < chance:
            settings[option] = value
    if "data_sample_strategy" in settings and "bagging_fraction" not in settings:
        settings |= GOSS
    else:
        settings = {name: own for name, own in settings.items() if name not in ONLY_FOR_GOSS}
    if several and kind == "binary":
        settings = {
            n: own for n, own in settings.items() if n not in ("positive_class", "class_weight")
        }
    has_quantiles = seed % len(OBJECTIVES) == len(OBJECTIVES) - 1
    if has_quantiles:
        settings["alpha"] = (0.1, 0.5, 0.8)
    features = columns + len(categories)
    if "monotone_constraints" in settings:
        settings["monotone_constraints"] = {i: pick(-1, 0, 1) for i in range(columns)}
    if "interaction_constraints" in settings:
        groups = [rng.integers(features, size=4).tolist() for _ in range(pick(2, 5, 40))]
        settings["interaction_constraints"] = groups
    settings["multi_strategy"] = "one_output_per_tree"
    if (
        (classes_or_labels or has_quantiles)
        and "monotone_constraints" not in settings
        and rng.random() < 0.75
    ):
        settings["multi_strategy"] = "multi_output_tree"
        settings |= pick({}, {"split_outputs": pick(1, 2, 4)}, {"split_gradients": two_columns})
    if objective is clipped_error and not several:
        settings |= {"objective": mean_and_double, "num_outputs": 2, "metric": worst_score}
    elif objective in METRICS or objective is clipped_error:
        settings["metric"] = METRICS[kind]
    valid = {"near": whole[rows:], "train": whole[:rows]}
    sets = dict(list(valid.items())[: pick(1, 1, 2)])
    if kind == "multiclass" and rng.random() < 0.3:
        settings |= {"objective": squared_class_error, "num_class": max(outputs, 3)}
    if kind == "lambdarank":
        settings["eval_at"] = pick((1, 5), (40,))
    if "early_stopping_round" in settings and rng.random() < 0.5:
        settings["early_stopping_min_delta"] = 0.01
    return Run(whole[:rows], sets, settings)


def assert_same_model(actual, expected):
    """Equal fingerprints, and equal statistics and metrics too."""
    for name, array in expected.forest.to_arrays().items():
        np.testing.assert_array_equal(getattr(actual.forest, name), array, err_msg=name)
    assert actual.fingerprint == expected.fingerprint
    assert actual.history == expected.history
