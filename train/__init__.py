"""Parameters, objectives, the boosting loop and the model."""

from treemill.train.blend import Blend
from treemill.train.boosting.callbacks import Round
from treemill.train.sets.user_functions import Rows
from treemill.train.stage import Train
from treemill.train.tune import Tune

__all__ = ["Blend", "Round", "Rows", "Train", "Tune"]
