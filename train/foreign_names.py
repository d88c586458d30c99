"""The names that LightGBM and XGBoost have for our settings, and advice on those that we lack."""

_SAME_MEANING = {
    "objective": "objective_type application app loss",
    "num_iterations": (
        "n_estimators num_boost_round num_round num_rounds nrounds num_tree num_trees "
        "num_iteration n_iter max_iter iterations"
    ),
    "learning_rate": "eta shrinkage_rate",
    "seed": "random_state random_seed",
    "num_leaves": "max_leaves max_leaf max_leaf_nodes num_leaf",
    "min_data_in_leaf": "min_child_samples min_samples_leaf min_data min_data_per_leaf",
    "min_sum_hessian_in_leaf": (
        "min_child_weight min_hessian min_sum_hessian min_sum_hessian_per_leaf"
    ),
    "lambda_l1": "reg_alpha l1_regularization",
    "lambda_l2": "reg_lambda lambda l2_regularization",
    "min_gain_to_split": "gamma min_split_gain min_split_loss",
    "max_delta_step": "max_leaf_output max_tree_output",
    "bagging_fraction": "subsample sub_row bagging",
    "feature_fraction": "colsample_bytree sub_feature",
    "feature_fraction_bynode": "colsample_bynode sub_feature_bynode",
    "extra_trees": "extra_tree",
    "monotone_constraints": "monotone_constraint monotonic_cst mc",
    "alpha": "quantile_alpha",
    "num_class": "num_classes",
    "metric": "eval_metric metrics metric_types",
    "eval_at": "ndcg_eval_at ndcg_at",
    "early_stopping_round": "early_stopping_rounds early_stopping n_iter_no_change",
}
_NEAREST = {
    "seed": "bagging_seed feature_fraction_seed extra_seed",
    "data_sample_strategy": "sampling_method",
    "feature_fraction_bynode": "colsample_bylevel",
    "gradient_bits": "use_quantized_grad num_grad_quant_bins gpu_use_dp",
    "scale_pos_weight": "is_unbalance unbalance unbalanced_sets",
    "alpha": "huber_slope",
    "positive_class": "pos_label",
    "metric": "feval",
}
_EXPLAINED = {
    "Training is always deterministic; leave it out.": "deterministic",
    "bagging_fraction alone samples afresh every round.": "bagging_freq subsample_freq",
    "Early stopping always watches the first metric.": "first_metric_only",
    "It is a setting of Bin.": "max_bin max_bins max_categories",
    "Use Read's categorical.": (
        "categorical_feature categorical_features categorical_column cat_feature cat_column "
        "enable_categorical"
    ),
    "Use Read's valid.": "valid valid_sets eval_set evals",
    "Put Split(folds=...) before Bin.": "nfold folds cv",
    "Use Read's offset.": "init_score base_margin",
    "Use Read's weight.": "sample_weight",
    "treemill has nothing like it.": "min_data_in_bin linear_tree",
    "Give run() the device.": "device device_type tree_method",
    "Give run() the threads.": "threads num_threads num_thread nthread nthreads n_jobs",
    "Progress goes to the 'treemill' logger and the pipeline's display.": "verbose verbosity",
    "Only plain gradient boosting is offered.": "boosting boosting_type boost booster",
}

ALIASES = {alias: name for name, aliases in _SAME_MEANING.items() for alias in aliases.split()}
"""Our setting, by each other name that means the same."""

ADVICE = {
    **{alias: f"Use {name}." for alias, name in ALIASES.items()},
    **{other: f"Use {name}." for name, others in _NEAREST.items() for other in others.split()},
    **{name: advice for advice, names in _EXPLAINED.items() for name in names.split()},
}
