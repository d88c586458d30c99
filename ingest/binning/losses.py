"""Saying what the bins do not hold of the rows: dropped categories, and merged or absent values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from treemill.collective import Collective
from treemill.ingest.binning.file import Sets
from treemill.ingest.binning.rows import BinnedRows
from treemill.ingest.binning.samples import count_bins, sampled_rows
from treemill.ingest.dataset.stream import TRAINING
from treemill.ingest.encoding.presence import Presence
from treemill.ingest.numbered_features import singled_out, with_changes
from treemill.ingest.schema import Feature, Schema
from treemill.ingest.tables.buffers import numpy_numbers
from treemill.limits import MOST_BINS

_HARMLESS_SHARE = 0.01
"""Dropping the categories of up to this share of the rows gets no warning."""
_MOST_NAMES_LISTED = 5
_SAMPLE_CELLS, _FEWEST_SAMPLED, _MOST_SAMPLED = 1 << 20, 256, 4096


def share_beyond(counts: pa.Table, kept: int, rows: int) -> float:
    """Return the share of `rows` rows that hold none of the `kept` most frequent values."""
    return int(np.sort(numpy_numbers(counts["count"]))[::-1][kept:].sum()) / max(rows, 1)


def dropped_categories(name: str, counts: pa.Table, kept: int, rows: int) -> str | None:
    """Return the warning for a column of `rows` rows that keeps `kept` of the counted values."""
    share = share_beyond(counts, kept, rows)
    if share <= _HARMLESS_SHARE:
        return None
    return (
        f"Column {name!r} has {len(counts):,} categories, of which the {kept:,} most frequent are "
        f"kept, so {share:.0%} of the training rows count as missing there. Use "
        f"Bin(max_categories={min(len(counts), MOST_BINS)}), or Bin(all_categories=True) with Tune "
        "or category_statistics; or group the values with Transform, or exclude the column."
    )


def merged_by_rounding(names: Sequence[str]) -> str:
    """Return the warning for numeric columns that lost bins."""
    rest = len(names) - _MOST_NAMES_LISTED
    listed = ", ".join(map(repr, names[:_MOST_NAMES_LISTED])) + f" and {rest} more" * (rest > 0)
    return (
        f"Different values of {listed} are equal as float32, which is how features are "
        "compared, so they share a bin. Subtract a constant to bring them near zero, or list "
        "the column in `categorical` if its values are codes."
    )


def with_presence(schema: Schema, sets: Sets, collective: Collective, *, reused: bool) -> Schema:
    """Record how often training has each feature, and the sets that have one far less often.

    With `reused`, the schema is an earlier training's, with which the training rows are compared.
    """
    features, losses = schema.features, list(schema.losses)
    for name, rows in sets.items():
        presence = _presence(features, rows, collective)
        where = "the rows binned with like" if name is TRAINING else f"the validation set {name!r}"
        if (reused or name is not TRAINING) and (loss := presence.loss(where)):
            losses.append(loss)
        if name is TRAINING:
            shares, changes = presence.shares, {}
            lacking = {i: features[i] for i in presence.lacking}
            for i, own in (dict(singled_out(features)) | lacking).items():
                # Where categories were dropped, counting them has given the exact share.
                if own.present != (share := round(shares[i], 4)) and (reused or not own.dropped):
                    changes[i] = own.but(present=share)
            features = with_changes(features, changes)
    return replace(schema, features=features, losses=tuple(losses))


def _presence(features: Sequence[Feature], rows: BinnedRows, collective: Collective) -> Presence:
    """Sample the same rows of a set however many workers share it."""
    wanted = min(max(_SAMPLE_CELLS // len(features), _FEWEST_SAMPLED), _MOST_SAMPLED)
    own = sampled_rows(rows, wanted)
    bins = rows.bins.features[:, 1]
    counts = len(own) - count_bins(rows.bins, own)[bins.cumsum() - bins]
    presence = Presence(features)
    presence.add(
        np.sum(collective.gather(counts), axis=0), min(wanted, rows.total_rows), rows.total_rows
    )
    return presence
