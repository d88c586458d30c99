"""What to tell someone who brings a parameter of LightGBM or XGBoost that `Train` lacks."""

_RENAMED = {
    "num_iterations": "n_estimators num_boost_round num_round num_rounds num_trees iterations",
    "learning_rate": "eta shrinkage_rate",
    "seed": "random_state random_seed bagging_seed feature_fraction_seed extra_seed",
    "num_leaves": "max_leaves max_leaf_nodes",
    "min_data_in_leaf": "min_child_samples min_samples_leaf min_data",
    "min_sum_hessian_in_leaf": "min_child_weight",
    "lambda_l1": "reg_alpha",
    "lambda_l2": "reg_lambda lambda l2_regularization",
    "min_gain_to_split": "gamma min_split_gain min_split_loss",
    "bagging_fraction": "subsample",
    "data_sample_strategy": "sampling_method",
    "feature_fraction": "colsample_bytree",
    "feature_fraction_bynode": "colsample_bynode colsample_bylevel",
    "gradient_bits": "use_quantized_grad num_grad_quant_bins gpu_use_dp",
    "scale_pos_weight": "is_unbalance",
    "alpha": "quantile_alpha huber_slope",
    "metric": "eval_metric metrics feval",
    "eval_at": "ndcg_eval_at",
    "early_stopping_round": "early_stopping_rounds early_stopping n_iter_no_change",
}
_EXPLAINED = {
    "Training is always deterministic; leave it out.": "deterministic",
    "bagging_fraction alone samples afresh every round.": "bagging_freq subsample_freq",
    "Early stopping always watches the first metric.": "first_metric_only",
    "It is a setting of Bin.": "max_bin max_categories",
    "Use Read's categorical.": "categorical_feature enable_categorical",
    "Use Read's valid.": "valid valid_sets eval_set evals",
    "Put Split(folds=...) before Bin.": "nfold folds cv",
    "Use Read's offset.": "init_score base_margin",
    "Use Read's weight.": "class_weight sample_weight",
    "treemill has nothing like it.": "min_data_in_bin linear_tree",
    "Give run() the device.": "device device_type tree_method",
    "Give run() the threads.": "threads num_threads nthread n_jobs",
    "Progress goes to the 'treemill' logger and the pipeline's display.": "verbose verbosity",
    "Only plain gradient boosting is offered.": "boosting boosting_type booster",
}

ADVICE = {
    name: advice
    for advice, names in ({f"Use {k}.": v for k, v in _RENAMED.items()} | _EXPLAINED).items()
    for name in names.split()
}
