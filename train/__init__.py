"""Parameters, objectives, the boosting loop and the model."""

from treemill.train.boosting.callbacks import Round
from treemill.train.sets.user_functions import Rows
from treemill.train.stage import Train

__all__ = ["Round", "Rows", "Train"]
