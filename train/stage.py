"""The Train stage."""

from dataclasses import replace
from typing import ClassVar

from treemill.context import Context
from treemill.errors import ConfigError
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.schema import Schema
from treemill.ingest.tables.arrow_types import family, is_ordered
from treemill.train.boosting.loop import boost, check_settings
from treemill.train.model.model import Model
from treemill.train.settings import TrainSettings
from treemill.version import __version__


class Train(TrainSettings):
    """Grow boosted trees on binned rows. Settings have LightGBM's names, meanings and defaults."""

    takes: ClassVar[type] = BinnedDataset
    gives: ClassVar[type] = Model
    code_version: ClassVar[str] = __version__
    path_settings: ClassVar[tuple[str, ...]] = ("init_model",)
    name_settings: ClassVar[tuple[str, ...]] = path_settings
    function_settings: ClassVar[tuple[str, ...]] = (
        "objective",
        "metric",
        "callbacks",
        "split_gradients",
    )

    def apply(self, value: BinnedDataset, context: Context) -> Model:
        """Train where the bins are, unless another device was asked for."""
        if context.requested_device != "auto":
            value = value.to(context.device.name)
        with value.device.active(context.threads):
            return boost(self, value, context)

    def check_ahead(self, schema: Schema | None, context: Context) -> Schema | None:
        return schema

    def rehearse(self, dataset: Dataset | None, context: Context) -> Dataset | None:
        self.initial_model()
        if dataset:
            check_settings(self, _with_orders(dataset), validated=bool(dataset.valid))
            self._check_roles(dataset)
        return dataset

    def _check_roles(self, dataset: Dataset) -> None:
        stream, objective = dataset.streams[0], self.make_objective()
        label = stream.roles.labels[0]
        if family(stream.types[label]) == "text" and not objective.takes_text:
            raise ConfigError(
                f"{objective.name!r} needs numbers, and the label {label!r} holds text. Choose "
                "'binary' or 'multiclass', or convert the label."
            )
        users = [objective.name] * objective.ranks
        users += [name for name in self.metrics if dataset.valid and name.startswith("ndcg@")]
        if users and stream.roles.query is None:
            raise ConfigError(f"{users[0]!r} needs queries. Name their column in read's query.")


def _with_orders(dataset: Dataset) -> Schema:
    """Return the schema with a stand-in order for each feature that binning will find one for."""
    ordered = {field.name for field in dataset.streams[0].source.schema if is_ordered(field)}
    features = (replace(f, order=(0,)) if f.name in ordered else f for f in dataset.schema.features)
    return replace(dataset.schema, features=tuple(features))
