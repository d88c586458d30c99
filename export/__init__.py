"""A model as the libraries that serve it take it, the check of that, and batch scoring."""

from treemill.export.bundle import Bundle, verify
from treemill.export.evaluate import Evaluate
from treemill.export.export import Export
from treemill.export.fil import to_fil
from treemill.export.formats.lightgbm import to_lightgbm
from treemill.export.formats.onnx import to_onnx
from treemill.export.formats.treelite import to_treelite
from treemill.export.score import Score

__all__ = [
    "Bundle",
    "Evaluate",
    "Export",
    "Score",
    "to_fil",
    "to_lightgbm",
    "to_onnx",
    "to_treelite",
    "verify",
]
