"""Pipelines, their YAML form, the command line, the cache and the Dask runner."""

from treemill.pipelines.branch import Branch
from treemill.pipelines.pipeline import Pipeline

__all__ = ["Branch", "Pipeline"]
