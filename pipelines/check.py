"""Finding the faults of a pipeline that need no rows to find: `treemill check`."""

from treemill.errors import TreemillError
from treemill.export import Score
from treemill.ingest import Bin, Dataset, Read, Transform
from treemill.pipelines.definition import Definition
from treemill.pipelines.execution import check_target
from treemill.stage import Context, Stage
from treemill.train import Train
from treemill.train.boosting import check_settings
from treemill.train.model import Model, load

_CONTEXT = Context(requested_device="cpu")


def check(definition: Definition) -> None:
    """Raise the error that a run would, with the line of the setting at fault."""
    dataset = None
    for index, stage in enumerate(definition.stages):
        try:
            check_target(stage)
            dataset = _check_stage(stage, dataset)
        except TreemillError as error:
            raise type(error)(f"{definition.locate(index, str(error))}: {error}") from error


def _check_stage(stage: Stage, dataset: Dataset | None) -> Dataset | None:
    """Return the columns that later stages see, or None once a user's stage may change them."""
    match stage:
        case Read():
            return stage.apply(None, _CONTEXT)
        case Transform():
            return dataset and stage.apply(dataset, _CONTEXT)
        case Bin() if stage.like is not None:
            schema, _ = stage.reused()
            return dataset and dataset.like(schema)
        case Train():
            if not isinstance(stage.init_model, Model | None):
                load(stage.init_model)
            if dataset:
                check_settings(stage, dataset.schema, validated=bool(dataset.valid))
        case Score():
            trained = load(stage.model) if stage.model else dataset
            stage.open(trained.schema if trained else None, _CONTEXT)
        case _ if issubclass(stage.gives, Dataset):
            return None
    return dataset
