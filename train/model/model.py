"""A trained model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from types import MappingProxyType
from typing import Any

import numpy as np

from treemill.cached import cached_property
from treemill.context import Context
from treemill.device import Array, Device, DeviceName, to_host
from treemill.errors import ConfigError
from treemill.ingest.encoding.encoder import Encoder, MatrixEncoder
from treemill.ingest.encoding.features import Unseen
from treemill.ingest.sources.opening import open_source
from treemill.markup import html_table
from treemill.paths import FilePath
from treemill.pickling import PickledByExportedName
from treemill.train.model import summary
from treemill.train.model.contents import ModelContents, Rounds
from treemill.train.model.engines import Engine, NativeEngine
from treemill.train.model.explanation import explaining, shaped
from treemill.train.model.fil import FilEngine
from treemill.train.model.file import model_bytes, parse_model, save_model
from treemill.train.model.findings import Evaluation
from treemill.train.model.importing.foreign import ColumnHints
from treemill.train.model.importing.loading import load_any
from treemill.train.model.narrowing import is_sparse, sparse_values
from treemill.train.model.offsets import chosen_offsets, offset_stream, read_offsets
from treemill.train.model.prediction import E, Prediction, Predictor, scoring
from treemill.train.model.review.measuring import Yardstick, review
from treemill.train.model.review.selection import Selection

ENGINES: Mapping[str, type[Engine]] = MappingProxyType({"native": NativeEngine, "fil": FilEngine})


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model(PickledByExportedName, ModelContents):
    """Trees, with the schema that encodes their input.

    A raw score starts at the base score and adds each tree's leaf in order, in float32.
    """

    def __repr__(self) -> str:
        return summary.one_line(self)

    def __str__(self) -> str:
        return summary.aligned("Model", summary.facts(self))

    def _repr_html_(self) -> str:
        return html_table(summary.facts(self), ("Model", ""))

    def predict(
        self,
        data: Any,
        *,
        raw: bool = False,
        rounds: Rounds = None,
        engine: str = "native",
        unseen: Unseen = "missing",
        device: DeviceName | None = None,
        threads: int | None = None,
        offset: Any = None,
    ) -> Array:
        """Score `data`, which is anything that `Read` takes, matching its columns by name.

        One row may be a dict of single values, and a time may be ISO 8601 text.
        The result is float32, shaped (n,) for one output and (n, K) for several. It is a CuPy
        array for data on the GPU and a NumPy array otherwise.

        Args:
            raw: Leave out the link, such as the sigmoid.
            rounds: The first n rounds, or those of (start, stop). Round 0 holds the base scores.
            engine: 'native', or 'fil' for nvForest.
            unseen: Whether a category that the model lacks is 'missing' or an 'error'.
            device: Where to work. By default 'native' works where the data is, and 'fil' on the
                GPU if there is one. 'cuda:1' names a card.
            threads: The most CPU threads that the native engine may use.
            offset: What to add to the raw scores: True for the columns that training had as its
                offset, or other names, or an array. A model that was trained with offsets warns
                that they are left out, unless this is False.
        """
        if not isinstance(engine, str) or engine not in ENGINES:
            raise ConfigError(f"engine is {engine!r}; choose {' or '.join(map(repr, ENGINES))}.")
        if (
            (type(data) is dict or (type(data) is np.ndarray and data.ndim and len(data) == 1))
            and (rounds is None and device is None and threads is None)
            and engine == "native"
            and (offset is False or (offset is None and not self.schema.offsets))
            and (row := self._row_scorer(bool(raw), str(unseen))(data)) is not None
        ):
            return row
        chosen, offsets = self._choose_rounds(rounds), chosen_offsets(self, offset)
        predictor, rows = self.predictor.suited_to(data)
        if offsets is not None:
            data = self.encoder(unseen).open(data, threads)
            rows = data if predictor is self.predictor else rows
            with data.device.active(threads):
                offsets = read_offsets(offset_stream(data, offsets, self.outputs))
        wanted = scoring(self, ENGINES[engine], chosen, raw)
        scores = predictor.run(wanted, rows, unseen, device, threads, offsets)
        return scores.reshape(-1) if self.outputs == 1 else scores

    def explain(
        self,
        data: Any,
        *,
        interactions: bool = False,
        rounds: Rounds = None,
        unseen: Unseen = "missing",
        device: DeviceName | None = None,
        threads: int | None = None,
    ) -> Any:
        """Return exact path-dependent SHAP values, which add up to each row's raw score.

        The result is float32, shaped (n, F + 1) for one output and (n, K, F + 1) for several: a
        value for each of `schema.features`, and then the bias. Offsets are left out. `data` and
        the other options are as for `predict`. A sparse matrix gets a SciPy array of that shape.

        Args:
            interactions: Add an axis of F + 1 that divides each value among the feature's pairs.
                A pair's effect is halved between its two places, and the diagonal holds the rest.
        """
        if not isinstance(interactions, bool | np.bool_):
            raise ConfigError(f"interactions is {interactions!r}; choose True or False.")
        predictor, rows = self.predictor.suited_to(data)
        wanted = explaining(predictor.model, self._choose_rounds(rounds), interactions)
        lines = predictor.run(wanted, rows, unseen, device, threads)
        values = shaped(predictor.model, lines, interactions)
        if not is_sparse(data):
            return values
        narrow, count = self.predictor.narrow, len(self.cuts)
        features = narrow.features if narrow else np.arange(count)
        return sparse_values(to_host(values), features, count, 1 + interactions)

    def evaluate(
        self,
        data: Any,
        *,
        metric: Any = None,
        by: str | None = None,
        label: Any = None,
        weight: Any = None,
        query: Any = None,
        offset: Any = None,
        keep: str | Sequence[str] | None = None,
        filter: str | None = None,
        unseen: Unseen = "missing",
        device: DeviceName | None = None,
        threads: int | None = None,
    ) -> Evaluation:
        """Return each metric's value on labelled `data`, which is anything that `Read` takes.

        Args:
            metric: As in `Train`. By default the objective's loss.
            by: A column for each of whose values the result's `groups` has the metrics too.
            label, weight, query, offset: As in `Read`. By default the columns that training had.
                False does without one.
            keep: The columns that a metric of your own gets. By default those that `Read` kept.
            filter: A Polars SQL condition that the rows must meet.
        """
        yardstick, source = Yardstick(self, metric), open_source(data, threads=threads)
        context = Context(requested_device=device or source.device.name, threads=threads)
        roles = {"label": label, "weight": weight, "query": query, "offset": offset}
        selection = Selection(**roles, keep=keep, by=by, filter=filter)
        return Evaluation(
            review(self.predictor, source, selection, yardstick, context, unseen=unseen)
        )

    def leaf_indices(
        self,
        data: Any,
        *,
        rounds: Rounds = None,
        unseen: Unseen = "missing",
        device: DeviceName | None = None,
        threads: int | None = None,
    ) -> Array:
        """Return each row's leaf in each tree, as (n, trees) int32, counting from the left."""
        chosen = self._choose_rounds(rounds)
        trees = len(chosen) * self.trees_per_round
        wanted = Prediction(
            NativeEngine, lambda ready, rows, _: ready.locate(rows, chosen), trees, np.int32
        )
        predictor, rows = self.predictor.suited_to(data)
        return predictor.run(wanted, rows, unseen, device, threads)

    def encode(self, data: Any, *, unseen: Unseen = "missing") -> Array:
        """Return the float32 matrix that exported models take, on the device that holds `data`."""
        encoder = self.predictor.encoder(unseen)
        return encoder.encode(data) if (few := encoder.encode_few(data)) is None else few

    def save(self, path: FilePath) -> None:
        """Write the model to a file that `load` reads. The file appears whole or not at all."""
        save_model(path, self)

    def encoder(self, unseen: Unseen = "missing") -> Encoder:
        """Return what turns batches into the rows that engines take. It is built once."""
        return self.predictor.encoder(unseen)

    def engine(self, kind: type[E], device: Device) -> E:
        """Return an engine for encoded matrices on `device`. It is built once and then kept."""
        return self.predictor.engine(kind, device)

    @property
    def has_shortcut(self) -> bool:
        """Whether `shortcut` can encode a float32 matrix."""
        numeric = (f.kind in ("number", "category") and not f.is_text for f in self.schema.features)
        return self.predictor.encoder("missing").takes_matrices and all(numeric)

    def shortcut(self, device: Device) -> MatrixEncoder:
        """Return the encoder of float32 matrices on `device`."""
        return MatrixEncoder(self.predictor.encoder("missing"), device)

    @cached_property
    def predictor(self) -> Predictor:
        """What keeps the encoders and engines that this model has built."""
        # A copy of the fields, since a circle back to the model would delay freeing GPU memory.
        return Predictor(ModelContents(**{f.name: getattr(self, f.name) for f in fields(self)}))

    @cached_property
    def _row_scorer(self) -> Callable[[bool, Any], Callable[[Any], Array | None]]:
        return cache(self.predictor.row_scorer)

    def __getstate__(self) -> bytes:
        """A pickle holds the model's file, which has a version and names no class."""
        return model_bytes(self)

    def __setstate__(self, state: bytes | dict[str, Any]) -> None:
        # The first release pickled the fields themselves.
        contents = (
            ModelContents(**state)
            if isinstance(state, dict)
            else parse_model(state, "The pickled model")
        )
        vars(self).update(vars(contents))


def load(
    path: FilePath,
    *,
    names: Iterable[str] | None = None,
    categories: Mapping[str, Iterable[Any]] | None = None,
    classes: Iterable[Any] | None = None,
) -> Model:
    """Read what `Model.save` or `Export` wrote, LightGBM's text, or XGBoost's JSON or UBJ.

    Args:
        names: For another library's model, its features' names in order, in place of the file's.
        categories: Likewise, by feature, the values that its codes stand for, from code 0 up.
        classes: Likewise, the labels that its classes 0, 1 and so on stand for.
    """
    return Model(**vars(load_any(path, ColumnHints(names, categories, classes))))
