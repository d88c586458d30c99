"""The errors of training that take no rows to find."""

from dataclasses import replace

from treemill.errors import ConfigError, warn
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.schema import Schema
from treemill.ingest.tables.arrow_types import family, is_ordered
from treemill.train.boosting.constraints import feature_rules
from treemill.train.boosting.statistic_choice import statistic_sources
from treemill.train.settings import TrainSettings


def check_settings(settings: TrainSettings, schema: Schema, *, validated: bool) -> None:
    """Refuse settings that do not fit the columns, or that need a validation set."""
    statistic_sources(settings, schema, feature_rules(settings, schema, None))
    if settings.early_stopping_round and not validated:
        raise ConfigError("early_stopping_round needs a validation set; give Read valid=0.1, say.")
    if settings.metric and not validated:
        warn("No metric is computed without a validation set; give Read valid=0.1, say.")


def rehearse(
    settings: TrainSettings, dataset: Dataset | None, *, makes_folds: bool = False
) -> None:
    """For `treemill check`. Without a `dataset` its columns are not known."""
    settings.initial_model()
    if dataset is None:
        return
    validated = bool(dataset.valid or dataset.folds or makes_folds)
    check_settings(settings, with_orders(dataset), validated=validated)
    stream, objective = dataset.streams[0], settings.make_objective()
    label = stream.roles.labels[0]
    if family(stream.types[label]) == "text" and not objective.takes_text:
        raise ConfigError(
            f"{objective.name!r} needs numbers, and the label {label!r} holds text. Choose "
            "'binary' or 'multiclass', or convert the label."
        )
    users = [objective.name] * objective.ranks
    users += [name for name in settings.metrics if validated and name.startswith("ndcg@")]
    if users and stream.roles.query is None:
        raise ConfigError(f"{users[0]!r} needs queries. Name their column in read's query.")


def with_orders(dataset: Dataset) -> Schema:
    """Return the schema with a stand-in order for each feature that binning will find one for."""
    ordered = {field.name for field in dataset.streams[0].source.schema if is_ordered(field)}
    features = (replace(f, order=(0,)) if f.name in ordered else f for f in dataset.schema.features)
    return replace(dataset.schema, features=tuple(features))
