"""Rows in memory: what Arrow's types mean to a model, and tables and matrices as frames."""
