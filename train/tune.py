"""The Tune stage."""

from typing import ClassVar

from treemill.context import Context
from treemill.ingest.bin import Bin
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.binning.gathering import gathered
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.schema import Schema
from treemill.train.crossing.rehearsal import check_settings, rehearse, with_orders
from treemill.train.model.model import Model
from treemill.train.tuning.preparation import alone, suits_one_worker, with_folds
from treemill.train.tuning.search import Search
from treemill.train.tuning.settings import TuneSettings
from treemill.train.tuning.space import require_optuna
from treemill.version import __version__

_BIN = Bin(all_categories=True)


class Tune(TuneSettings):
    """Cross-validate a portfolio of settings, and blend the best into one model.
    It takes the settings of `Train` too, and holds those that are given fixed.
    """

    takes: ClassVar[tuple[type, ...]] = (Dataset, BinnedDataset)
    gives: ClassVar[type] = Model
    code_version: ClassVar[str] = __version__
    function_settings: ClassVar[tuple[str, ...]] = ("objective", "metric", "split_gradients")

    def apply(self, value: Dataset | BinnedDataset, context: Context) -> Model:
        """Bin the rows if need be. Work where the bins are, unless another device was asked for."""
        self.check_target()
        check_settings(
            self,
            value.schema if isinstance(value, BinnedDataset) else with_orders(value),
            validated=True,
        )
        data = _BIN.apply(value, context) if isinstance(value, Dataset) else value
        if context.requested_device != "auto":
            data = data.to(context.device.name)
        workers = context.collective
        with data.device.active(context.threads):
            data = with_folds(data, self.seed, workers)
            if workers.size == 1 or not suits_one_worker(data):
                return Search(self, data, context).run()
            data, context = gathered(data, workers), alone(context)
            model = Search(self, data, context).run() if workers.rank == 0 else None
        first: Model | None = workers.gather(model)[0]
        assert first is not None
        return model or first  # A model's sample does not travel.

    def cache_identity(self) -> object:
        """A setting that is given its default value is no longer searched."""
        return sorted(self.fixed)

    def check_target(self) -> None:
        """Refuse now, and not after binning, a search that needs a missing package."""
        if self.space:
            require_optuna()

    def check_ahead(self, schema: Schema | None, context: Context) -> Schema | None:
        return schema

    def rehearse(self, dataset: Dataset | None, context: Context) -> Dataset | None:
        rehearse(self.with_chosen({}), _BIN.rehearse(dataset, context), makes_folds=True)
        return dataset
