"""The `treemill` command."""

from treemill.pipelines.cli.commands import main

__all__ = ["main"]
