"""Parameters, objectives, the boosting loop and the model."""

from treemill.train.boosting.callbacks import Round, Rows
from treemill.train.stage import Train

__all__ = ["Round", "Rows", "Train"]
