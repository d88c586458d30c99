"""Judging a model on rows: metrics, plots, drift, and a summary of its SHAP values."""
