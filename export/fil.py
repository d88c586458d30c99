"""A model as nvForest, the library behind FIL, serves it."""

from typing import Any, Literal

from treemill.device import DeviceName, choose_device
from treemill.errors import ConfigError
from treemill.export.formats.format import check_is_model
from treemill.export.formats.links import warn_of_lost_link
from treemill.export.formats.treelite import model_checkpoint
from treemill.train.model.fil import load_fil
from treemill.train.model.model import Model


def to_fil(
    model: Model, *, device: DeviceName = "auto", precision: Literal["single", "double"] = "single"
) -> Any:
    """Return `model` loaded into nvForest. It takes `model.encode(data)`.

    A multiclass model, or a binary one of one label, becomes a classifier, whose `predict_proba`
    matches `model.predict`. For any other, `predict` does.
    """
    check_is_model(model, "to_fil")
    if precision not in ("single", "double"):
        raise ConfigError(f"precision is {precision!r}; choose 'single' or 'double'.")
    if model.link == "sort":
        warn_of_lost_link(model)
    link = "identity" if model.link == "sort" else model.link
    return load_fil(model_checkpoint(model, link), choose_device(device), precision)
