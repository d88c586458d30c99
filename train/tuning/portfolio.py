"""The settings that `Tune` tries, the most useful first.

They are random settings that blended well on the tables in `SHAPING` of benchmarks/real_tables.py.
A blend gains most from members that differ, so they differ in size, in how random their splits are
and in how they treat categories.
"""

from typing import Any, NamedTuple

_CATEGORIES: dict[str, dict[str, Any]] = {
    "pairs": {"category_statistics": "pairs", "statistics_smoothing": 10.0},
    "sharp pairs": {"category_statistics": "pairs", "statistics_smoothing": 2.0},
    "means": {"category_statistics": True, "max_cat_to_onehot": 24},
    "one by one": {"max_cat_to_onehot": 255},
    "sets": {"min_data_per_group": 50, "cat_smooth": 20.0},
    "sharp sets": {"min_data_per_group": 50, "cat_smooth": 5.0},
    "small sets": {"min_data_per_group": 10, "cat_smooth": 5.0, "cat_l2": 50.0},
}


class _Recipe(NamedTuple):
    categories: str
    extra_trees: bool
    num_leaves: int
    min_data_in_leaf: int
    lambda_l2: float
    """In rows: it is multiplied by a typical row's hessian."""
    bagging_fraction: float
    feature_fraction: float
    feature_fraction_bynode: float
    path_smooth: float = 0.0
    vector_leaves: bool = True


_RECIPES = (
    _Recipe("pairs", True, 8, 5, 1.0, 0.7, 1.0, 0.3),
    _Recipe("sharp sets", False, 31, 10, 1.0, 0.85, 0.4, 0.6),
    _Recipe("pairs", True, 128, 1, 0.3, 1.0, 1.0, 1.0),
    _Recipe("sets", True, 16, 5, 1.0, 1.0, 1.0, 0.7),
    _Recipe("sharp pairs", False, 3, 3, 0.3, 0.85, 0.4, 1.0),
    _Recipe("one by one", False, 31, 50, 1.0, 0.5, 1.0, 0.8, 50.0),
    _Recipe("small sets", True, 200, 3, 1.0, 0.7, 1.0, 1.0),
    _Recipe("pairs", False, 63, 10, 0.3, 0.7, 1.0, 0.8),
    _Recipe("sharp pairs", True, 8, 1, 10.0, 0.85, 1.0, 0.7, 10.0),
    _Recipe("means", False, 10, 20, 3.0, 0.5, 1.0, 0.3),
    _Recipe("one by one", True, 128, 10, 0.3, 1.0, 1.0, 0.7, 10.0),
    _Recipe("means", True, 64, 3, 1.0, 1.0, 1.0, 0.5),
    _Recipe("sets", False, 127, 10, 1.0, 0.5, 0.4, 1.0, 10.0),
    _Recipe("sharp pairs", True, 8, 5, 3.0, 1.0, 1.0, 0.3),
    _Recipe("sets", True, 32, 10, 30.0, 1.0, 0.7, 0.6, vector_leaves=False),
    _Recipe("pairs", False, 63, 10, 3.0, 0.7, 0.4, 0.6),
)


def portfolio_settings(number: int, hessian: float, has_categories: bool) -> dict[str, Any]:
    """Return one trial's settings. Past the portfolio's end they repeat, for other seeds."""
    settings = _RECIPES[number % len(_RECIPES)]._asdict()
    categories, vector = settings.pop("categories"), settings.pop("vector_leaves")
    settings["lambda_l2"] = float(f"{min(settings['lambda_l2'] * hessian, 1e30):.2g}")
    settings["multi_strategy"] = "multi_output_tree" if vector else "one_output_per_tree"
    return settings | (_CATEGORIES[categories] if has_categories else {})
