"""A model as the libraries that serve it take it, the check of that, and batch scoring."""

from treemill.export.bundle import Bundle, verify
from treemill.export.export import Export
from treemill.export.fil import to_fil
from treemill.export.lightgbm import to_lightgbm
from treemill.export.score import Score
from treemill.export.treelite import to_treelite

__all__ = ["Bundle", "Export", "Score", "to_fil", "to_lightgbm", "to_treelite", "verify"]
