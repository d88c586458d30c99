"""A trained model: its trees, its file, and prediction."""

from treemill.train.model.model import Model, load

__all__ = ["Model", "load"]
