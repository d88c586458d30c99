"""The Train stage."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from treemill.context import Context
from treemill.errors import warn
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.schema import Schema
from treemill.train.crossing.fitting import fit
from treemill.train.crossing.rehearsal import rehearse
from treemill.train.foreign_params import Library, translate_params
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

    @classmethod
    def from_params(cls, params: Mapping[str, Any], *, library: Library | None = None) -> Self:
        """Return the stage for LightGBM's or XGBoost's parameters, under any of their aliases.

        One warning lists those that it cannot honour. What is not given keeps that library's
        default. `library` is 'lightgbm' or 'xgboost', for when the names do not show which.
        """
        translation = translate_params(params, library)
        stage = cls(**translation.settings)
        if translation.unmet:
            warn(translation.warning("Train"))
        return stage

    def apply(self, value: BinnedDataset, context: Context) -> Model:
        """Train where the bins are, unless another device was asked for."""
        if context.requested_device != "auto":
            value = value.to(context.device.name)
        with value.device.active(context.threads):
            return fit(self, value, context)

    def check_ahead(self, schema: Schema | None, context: Context) -> Schema | None:
        return schema

    def rehearse(self, dataset: Dataset | None, context: Context) -> Dataset | None:
        rehearse(self, dataset)
        return dataset
