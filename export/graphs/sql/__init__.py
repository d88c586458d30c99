"""Polars SQL expressions as tensors, with Polars' types, nulls and rounding."""
