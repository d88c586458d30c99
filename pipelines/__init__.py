"""Pipelines, their YAML form, the command line, the cache and the Dask runner."""
