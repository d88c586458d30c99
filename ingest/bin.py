"""The Bin stage."""

import os
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, field_validator

from treemill.collective import Collective
from treemill.context import Context
from treemill.errors import ConfigError, warn
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.binning.binning import Binning
from treemill.ingest.binning.exclusive_features import merge_exclusive
from treemill.ingest.binning.file import BINS_FILE, Sets
from treemill.ingest.binning.losses import merged_by_rounding, with_presence
from treemill.ingest.binning.packing import Packer, take_rows
from treemill.ingest.binning.passes import ClassesHeldOut, Passes
from treemill.ingest.binning.placement import settled
from treemill.ingest.binning.rare import RareFeatures, thin_cuts
from treemill.ingest.binning.rows import BinnedRows
from treemill.ingest.binning.survey import Survey
from treemill.ingest.binning.whole_codes import WholeCodes
from treemill.ingest.dataset.dataset import Dataset, require_features
from treemill.ingest.schema import Schema
from treemill.limits import MOST_BINS
from treemill.model_format import MODEL_FILE, model_path
from treemill.stage import Stage
from treemill.version import __version__


class Bin(Stage):
    """Replace each value with the number of its bin."""

    takes: ClassVar[type] = Dataset
    gives: ClassVar[type] = BinnedDataset
    code_version: ClassVar[str] = __version__
    path_settings: ClassVar[tuple[str, ...]] = ("like",)
    name_settings: ClassVar[tuple[str, ...]] = path_settings

    max_bin: int = Field(default=255, ge=2, le=MOST_BINS, strict=True)
    """The most bins of a numeric column, besides the one for missing values. A column with no
    more distinct values than this gets a bin for each. Above 255, bins take two bytes."""
    max_categories: int = Field(default=255, ge=1, le=MOST_BINS, strict=True)
    """How many of a column's most frequent categories are kept. The rest count as missing."""
    like: Any = None
    """A model or a binned data set, or the path of one, whose cuts and dictionaries to reuse."""
    all_categories: bool = False
    """Keep the categories beyond `max_categories` too, for `Tune` and `category_statistics`.
    They take four bytes a row in each such column."""

    @field_validator("like")
    @classmethod
    def _check_like(cls, like: Any) -> Any:
        if like is None or isinstance(like, str | os.PathLike):
            return like
        like = getattr(like, "model", like)
        if not isinstance(getattr(like, "schema", None), Schema) or not hasattr(like, "cuts"):
            raise ValueError("give a Model, a BinnedDataset, or the path of a saved one")
        return like

    def apply(self, value: Dataset, context: Context) -> BinnedDataset:
        """Bin this worker's rows. Only training rows shape the bins, which all workers share."""
        context, binned = context.beside(value.source_device), None
        while binned is None:
            try:
                binned = self._bin(value, context)
            except ClassesHeldOut as rare:
                training, *others = value.streams
                value = replace(value, streams=(replace(training, spared=rare.spared), *others))
        for loss in binned.schema.losses if context.collective.rank == 0 else ():
            warn(loss)
        return binned

    def _bin(self, value: Dataset, context: Context) -> BinnedDataset:
        device, collective = context.device, context.collective
        reused = None if self.like is None else self.reused()
        like = reused.schema if reused else None
        if not value.schema.labels:
            raise ConfigError("There is no label to learn. Name one with Read(..., label=...).")
        # With data on a GPU, even the CPU's work begins there.
        with value.source_device.current(), device.active(context.threads):
            dataset = require_features(value) if like is None else value.like(like)
            rare = RareFeatures(dataset, collective)
            passes = Passes(
                rare.without(),
                context,
                max_categories=self.max_categories,
                all_categories=self.all_categories,
                like=like,
            )
            if reused is None:
                width = len(passes.numeric)
                survey = Survey(width, self.max_bin, device, passes.row_numbers, rare.count)
                packed, targets = passes.first_pass(survey.add)
                binning = _finish(survey, passes.numeric, packed, rare, dataset, collective)
            else:
                packed, targets = passes.first_pass(None)
                binning = Binning(rare.among(packed), reused.cuts)

            cuts, categories = rare.others(binning.cuts), packed.category_counts
            rows = sum(own.rows for own in targets.values())
            packers = {
                n: Packer(cuts, categories, own.rows, device, rows - own.rows)
                for n, own in targets.items()
            }
            codes = {n: WholeCodes(packed, own.rows, device) for n, own in targets.items()}
            for name, columns in passes.second_pass():
                packers[name].add(codes[name].take_from(columns))

            sets: Sets = {}
            for name, target in targets.items():
                bins = merge_exclusive(packers.pop(name).finish(), collective)
                bins = rare.bins(bins, name, binning)
                if target.order is not None:
                    bins = take_rows(bins, target.order)
                bins = replace(bins, data=settled(bins.data, rows))
                sets[name] = BinnedRows(
                    bins=bins, codes=codes.pop(name).finish(target.order), **target.fields()
                )
            schema = with_presence(binning.schema, sets, collective, reused=reused is not None)
        return BinnedDataset.of_sets(
            Binning(schema, binning.cuts), sets, value.folds, value.is_split
        )

    def check_ahead(self, schema: Schema | None, context: Context) -> Schema | None:
        return schema if self.like is None else None

    def rehearse(self, dataset: Dataset | None, context: Context) -> Dataset | None:
        if dataset and not dataset.schema.labels:
            raise ConfigError("There is no label to learn. Name one in read's label.")
        if self.like is None:
            return dataset and require_features(dataset)
        schema = self.reused().schema
        return dataset and dataset.like(schema)

    def reused(self) -> Binning:
        """Return the binning of `like`. Refuse a `max_bin` or `max_categories` that it exceeds."""
        like = self.like
        if isinstance(like, str | os.PathLike):
            stored = BINS_FILE if BINS_FILE.is_kind_of(like) else MODEL_FILE
            binning = stored.load(model_path(like), Binning.from_stored)
        else:
            binning = Binning(like.schema, like.cuts)
        held = {
            "max_bin": int(binning.joined_cuts().counts.max()) + 1,
            "max_categories": max(binning.schema.category_counts.values(), default=0),
        }
        for setting in self.model_fields_set & held.keys():
            if held[setting] > getattr(self, setting):
                raise ConfigError(
                    f"Bin: {setting} is {getattr(self, setting)}, but `like` has a column with "
                    f"{held[setting]}, and its bins are reused as they are. Leave {setting} out."
                )
        return binning


def _finish(
    survey: Survey,
    numeric: list[int],
    packed: Schema,
    rare: RareFeatures,
    dataset: Dataset,
    collective: Collective,
) -> Binning:
    """Return every feature's cuts, and the schema with any loss of bins by rounding.

    `packed` has the features that are not rare, and those at `numeric` were surveyed.
    """
    found, merged = survey.finish(collective)
    cuts = [np.zeros(0, np.float32)] * len(packed.features)
    for position, own in zip(numeric, found, strict=True):
        cuts[position] = own
    if thin := [numeric[column] for column in survey.thin]:
        features = [packed.features[position] for position in thin]
        again = thin_cuts(dataset.streams[0], features, survey.max_bin, collective)
        for position, own in zip(thin, again, strict=True):
            cuts[position] = own
    schema, (every, lost) = rare.among(packed), rare.cuts(tuple(cuts), survey)
    lost += np.flatnonzero(~rare.is_rare)[[numeric[column] for column in merged]].tolist()
    if lost:
        loss = merged_by_rounding([schema.features[position].name for position in sorted(lost)])
        schema = replace(schema, losses=(*schema.losses, loss))
    return Binning(schema, every)
