"""The Bin stage."""

import os
import warnings
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, field_validator

from treemill.errors import ConfigError, TreemillWarning
from treemill.ingest.binning.binned import FORMAT, BinnedDataset, BinnedRows, Cuts, stored_binning
from treemill.ingest.binning.early_packing import EarlyPacking
from treemill.ingest.binning.exclusive_features import bundle
from treemill.ingest.binning.packing import Packer, take_rows
from treemill.ingest.binning.passes import Scan
from treemill.ingest.binning.survey import Survey
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.dataset.stream import TRAINING, SetName
from treemill.ingest.schema import Schema
from treemill.limits import MOST_BINS
from treemill.model_format import MODEL_FORMAT, model_path
from treemill.stage import Context, Stage

_MOST_NAMES_LISTED = 5


class Bin(Stage):
    """Replace each value with the number of its bin, in at most two passes over the rows."""

    takes: ClassVar[type] = Dataset
    gives: ClassVar[type] = BinnedDataset

    max_bin: int = Field(default=255, ge=2, le=MOST_BINS, strict=True)
    """The most bins of a numeric column, besides the one for missing values. A column with no
    more distinct values than this gets a bin for each. Above 255, bins take two bytes."""
    max_categories: int = Field(default=255, ge=1, le=MOST_BINS, strict=True)
    """How many of a column's most frequent categories are kept. The rest count as missing."""
    like: Any = None
    """A model or a binned data set, or the path of one, whose cuts and dictionaries to reuse."""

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
        device, collective = context.device, context.collective
        schema, cuts = (None, ()) if self.like is None else self.reused()
        with device.active(context.threads):
            scan = Scan(value, context, max_categories=self.max_categories, like=schema)
            packers: dict[SetName, Packer] = {}
            packed_from = None
            if schema is None:
                survey = Survey(len(scan.numeric), self.max_bin, device, scan.row_numbers)
                early = EarlyPacking(survey, scan.count_rows, device)
                schema, targets = scan.first_pass(survey.add, early)
                cuts = _finish(survey, list(scan.numeric), schema, context)
                packers, packed_from = early.take(cuts)
            else:
                schema, targets = scan.first_pass(None)

            categories = {
                position: len(feature.categories)
                for position, feature in enumerate(schema.features)
                if feature.kind == "category"
            }
            for name, target in targets.items():
                if name not in packers:
                    packers[name] = Packer(cuts, categories, target.rows, device)
            for name, columns in scan.second_pass(packed_from):
                packers[name].add(columns)

            sets = {}
            for name, target in targets.items():
                bins = bundle(packers.pop(name).finish(), collective)
                if target.order is not None:
                    bins = take_rows(bins, target.order)
                sets[name] = BinnedRows(bins=bins, **target.fields())
        train = sets.pop(TRAINING)
        valid = {name: rows for name, rows in sets.items() if name is not None}
        return BinnedDataset(schema=schema, cuts=cuts, train=train, valid=valid)

    def reused(self) -> tuple[Schema, Cuts]:
        """Return what `like` holds, unless it has more than this stage was told to allow."""
        like = self.like
        if isinstance(like, str | os.PathLike):
            stored = FORMAT if FORMAT.is_kind_of(like) else MODEL_FORMAT
            schema, cuts = stored.load(model_path(like), stored_binning)
        else:
            schema, cuts = like.schema, tuple(like.cuts)
        held = {
            "max_bin": max(map(len, cuts)) + 1,
            "max_categories": max(len(feature.categories) for feature in schema.features),
        }
        for setting in self.model_fields_set & held.keys():
            if held[setting] > getattr(self, setting):
                raise ConfigError(
                    f"Bin: {setting} is {getattr(self, setting)}, but `like` has a column with "
                    f"{held[setting]}, and its bins are reused as they are. Leave {setting} out."
                )
        return schema, cuts


def _finish(survey: Survey, numeric: list[int], schema: Schema, context: Context) -> Cuts:
    """Return every feature's cuts, and warn of the features that lost bins by rounding."""
    found, merged = survey.finish(context.collective)
    cuts = [np.zeros(0, np.float32)] * len(schema.features)
    for position, own in zip(numeric, found, strict=True):
        cuts[position] = own
    if merged and context.collective.rank == 0:
        names = [repr(schema.features[numeric[column]].name) for column in merged]
        rest = len(names) - _MOST_NAMES_LISTED
        listed = ", ".join(names[:_MOST_NAMES_LISTED]) + (f" and {rest} more" if rest > 0 else "")
        warnings.warn(
            f"Different values of {listed} are equal as float32, which is how features are "
            "compared, so they share a bin. Subtract a constant to bring them near zero, or list "
            "the column in `categorical` if its values are codes.",
            TreemillWarning,
            stacklevel=2,
        )
    return tuple(cuts)
