"""Pipelines as YAML."""
