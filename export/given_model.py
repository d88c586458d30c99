"""The model of a stage that takes it either from the stage before or from a file."""

from pathlib import Path

from treemill.errors import ConfigError
from treemill.export.bundle import Bundle
from treemill.stage import Stage
from treemill.train.model.model import Model, load


def model_fault(stage: Stage, path: Path | None, *, is_given_one: bool) -> str | None:
    """Say what is wrong, unless just one of the stage's input and `path` holds a model."""
    if is_given_one == (path is None):
        return None
    return (
        f"{type(stage).__name__} needs one model, but has {'two' if is_given_one else 'none'}: "
        "either put it after Train or Export, or give it the path in model."
    )


def chosen_model(stage: Stage, value: Model | Bundle | None, path: Path | None) -> Model:
    """Return the model in the stage's input, or else the one at `path`."""
    if fault := stage.input_fault(type(value)):
        raise ConfigError(fault)
    if value is None:
        assert path is not None
        return load(path)
    return value.model if isinstance(value, Bundle) else value
