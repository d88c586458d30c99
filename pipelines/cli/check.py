"""Finding the faults of a pipeline that need no rows to find: `treemill check`."""

from treemill.errors import ConfigError, TreemillError
from treemill.export import Score
from treemill.ingest import Bin, Dataset, Read, Transform
from treemill.ingest.tables.arrow_types import family
from treemill.pipelines.definition.definition import Definition
from treemill.pipelines.validation import check_outputs, check_target
from treemill.stage import Context, Stage
from treemill.train import Train
from treemill.train.boosting.loop import check_settings
from treemill.train.boosting.shape import TAKE_TEXT
from treemill.train.model.model import Model, load

_CONTEXT = Context(requested_device="cpu")


def check(definition: Definition) -> None:
    """Raise the error that a run would, with the line of the setting at fault."""
    dataset = None
    for index, stage in enumerate(definition.stages):
        try:
            check_outputs(definition.stages[: index + 1])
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
        case Bin() if dataset and not dataset.schema.labels:
            raise ConfigError("There is no label to learn. Name one in read's label.")
        case Bin() if stage.like is not None:
            schema, _ = stage.reused()
            return dataset and dataset.like(schema)
        case Train():
            if not isinstance(stage.init_model, Model | None):
                load(stage.init_model)
            if dataset:
                check_settings(stage, dataset.schema, validated=bool(dataset.valid))
                _check_roles(stage, dataset)
        case Score():
            trained = load(stage.model) if stage.model else dataset
            stage.open(trained.schema if trained else None, _CONTEXT)
        case _ if issubclass(stage.gives, Dataset):
            return None
    return dataset


def _check_roles(stage: Train, dataset: Dataset) -> None:
    part, objective = dataset.parts[0], stage.objective_name
    label = part.roles.labels[0]
    if family(part.types[label]) == "text" and objective not in TAKE_TEXT:
        raise ConfigError(
            f"{objective!r} needs numbers, and the label {label!r} holds text. Choose 'binary' or "
            "'multiclass', or convert the label."
        )
    metrics = [name for name in stage.metrics if dataset.valid and name.startswith("ndcg@")]
    if part.roles.query is None and (objective == "lambdarank" or metrics):
        user = objective if objective == "lambdarank" else metrics[0]
        raise ConfigError(f"{user!r} needs queries. Name their column in read's query.")
