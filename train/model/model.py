"""A trained model."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, Literal, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from treemill.archive import FilePath
from treemill.cached import cached_property
from treemill.device import CUDA, Array, Device, DeviceName, choose_device
from treemill.errors import ConfigError
from treemill.ingest.binning.binned import Cuts
from treemill.ingest.encoding import encoder as encoding
from treemill.ingest.encoding.features import Unseen
from treemill.ingest.encoding.float_matrix import Shortcut, has_shortcut
from treemill.ingest.schema import Schema
from treemill.markup import html_table
from treemill.train.model import file as model_file
from treemill.train.model import summary
from treemill.train.model.engines import ENGINES, Engine, Link, NativeEngine, apply_link
from treemill.train.model.forest import Forest, require
from treemill.train.model.prediction import Job

Rounds: TypeAlias = int | tuple[int, int] | range | None
T = TypeVar("T")
E = TypeVar("E", bound=Engine)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """Trees, with the schema that encodes their input.

    A raw score starts at the base score and adds each tree's leaf in order, in float32.
    """

    schema: Schema
    cuts: Cuts
    forest: Forest
    base_scores: NDArray[np.float32]
    """One for each output."""
    objective: str
    """A built-in objective's name, or 'custom'."""
    link: Link
    """What turns raw scores into predictions."""
    classes: tuple[str | int | float | bool, ...] | None = None
    """For `multiclass`, each output's class; for one-label `binary`, the negative and positive."""
    parameters: dict[str, Any] = field(default_factory=dict)
    """The settings of `Train`, as plain values."""
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """Each validation set's metrics by round, rounds after the best one included."""

    def __repr__(self) -> str:
        return summary.one_line(self)

    def __str__(self) -> str:
        return summary.aligned("Model", summary.facts(self))

    def _repr_html_(self) -> str:
        return html_table(summary.facts(self), ("Model", ""))

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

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
    ) -> Array:
        """Score `data`, which is anything that `Read` takes, matching its columns by name.

        The result is float32, shaped (n,) for one output and (n, K) for several. It is a CuPy
        array for data on the GPU and a NumPy array otherwise.

        Args:
            raw: Leave out the link, such as the sigmoid.
            rounds: The first n rounds, or those of (start, stop). Round 0 holds the base scores.
            engine: 'native', or 'fil' for nvForest.
            unseen: Whether a category that the model lacks is 'missing' or an 'error'.
            device: Where to work. By default 'native' works where the data is, and 'fil' on the
                GPU if there is one.
            threads: The most CPU threads that the native engine may use.
        """
        if not isinstance(engine, str) or engine not in ENGINES:
            raise ConfigError(f"engine is {engine!r}; choose {' or '.join(map(repr, ENGINES))}.")
        chosen = self._choose_rounds(rounds)

        def score(ready: Engine, matrix: Array) -> Array:
            scores = ready.score(matrix, chosen)
            return scores if raw else apply_link(self.link, scores)

        job = Job(ENGINES[engine], score, self.outputs, np.float32)
        scores = job.run(self, data, unseen, device, threads)
        return scores.reshape(-1) if self.outputs == 1 else scores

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
        job = Job(NativeEngine, lambda ready, rows: ready.locate(rows, chosen), trees, np.int32)
        return job.run(self, data, unseen, device, threads)

    def encode(self, data: Any, *, unseen: Unseen = "missing") -> Array:
        """Return the float32 matrix that exported models take, on the device that holds `data`."""
        return encoding.encode(self.schema, data, unseen=unseen)

    def feature_importance(self, kind: Literal["gain", "split"] = "gain") -> dict[str, float]:
        """Return each feature's total gain, or its number of splits, in the features' order."""
        if kind not in ("gain", "split"):
            raise ConfigError(f"kind is {kind!r}; choose 'gain' or 'split'.")
        splits = ~self.forest.is_leaf
        weights = self.forest.gain[splits] if kind == "gain" else None
        totals = np.bincount(self.forest.feature[splits], weights, len(self.schema.features))
        return {f.name: t for f, t in zip(self.schema.features, totals.tolist(), strict=True)}

    def save(self, path: FilePath) -> None:
        """Write the model to a file that `load` reads. The file appears whole or not at all."""
        model_file.save(path, self)

    @property
    def outputs(self) -> int:
        """How many scores a row gets."""
        return len(self.base_scores)

    @property
    def trees_per_round(self) -> int:
        """One with vector leaves, otherwise one for each output."""
        return self.outputs // self.forest.width

    @property
    def rounds(self) -> int:
        """How many rounds of boosting the model holds."""
        return self.forest.trees // self.trees_per_round

    @property
    def output_names(self) -> tuple[str, ...]:
        """Each output's class or label, or else its number."""
        for names in (self.classes or (), self.schema.labels):
            if len(set(map(str, names))) == self.outputs:
                return tuple(map(str, names))
        return tuple(map(str, range(self.outputs)))

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """Each validation set's metrics at the model's last round."""
        return {
            name: {metric: v[: self.rounds][-1] for metric, v in curves.items() if v[: self.rounds]}
            for name, curves in self.history.items()
        }

    def first_rounds(self, rounds: int) -> Self:
        """Return the model as it was after `rounds` rounds, with the whole history."""
        trees = self._choose_rounds((0, rounds)).stop * self.trees_per_round
        return replace(self, forest=self.forest.slice(0, trees))

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of what decides a prediction: never column names or storage types."""
        forest = self.forest
        numeric = ~forest.is_leaf & ~forest.is_categorical
        thresholds = forest.threshold[numeric]
        sizes = [forest.trees, *forest.value.shape, len(forest.categories), self.outputs]
        meaning = [self.objective, self.link, self.classes, self.schema.identity(), sizes]
        digest = hashlib.sha256(json.dumps(meaning).encode())
        # Depth-first features fix the trees' shapes. NaN has many bit patterns, so one is chosen.
        for array, dtype in (
            (self.base_scores, "<f4"),
            (forest.feature, "<i4"),
            (np.where(np.isnan(thresholds), np.nan, thresholds), "<f4"),
            (forest.missing_left[numeric], "u1"),
            (forest.category_starts, "<i8"),
            (forest.categories, "<i4"),
            (forest.value[forest.is_leaf], "<f4"),
        ):
            digest.update(np.asarray(array, dtype).tobytes())
        return digest.hexdigest()

    def validate(self) -> None:
        """Raise a `ValueError` unless the trees, the schema and the outputs fit together."""
        forest, features = self.forest, self.schema.features
        forest.validate()
        require(0 < len(features) == len(self.cuts), "features and cuts differ in number")
        require(forest.feature < len(features), "a split has no feature")
        require(self.outputs > 0 and np.isfinite(self.base_scores).all(), "a base score is wrong")
        require(forest.width in (1, self.outputs), "leaves and outputs differ in number")
        require(forest.trees % self.trees_per_round == 0, "a round is incomplete")
        known = np.array([len(feature.categories) for feature in features])
        owners = np.repeat(forest.feature, np.diff(forest.category_starts))
        require(forest.categories < known[owners], "a split lists an unknown category")

    def engine(self, kind: type[E], device: Device) -> E:
        """Return an engine for encoded matrices on `device`. It is built once and then kept."""

        def build() -> E:
            self.validate()
            choose_device(device.kind)  # Data can be on a GPU that this build cannot use.
            return kind(self.forest, self.base_scores, len(self.cuts), device)

        return self._kept(kind, device, build)

    @cached_property
    def has_shortcut(self) -> bool:
        """Whether `shortcut` can encode a float32 matrix."""
        return has_shortcut(self.schema)

    def shortcut(self, device: Device) -> Shortcut:
        """Return the encoder of float32 matrices on `device`. It is built once and then kept."""
        return self._kept(Shortcut, device, lambda: Shortcut(self.schema, device))

    def _kept(self, kind: type[T], device: Device, build: Callable[[], T]) -> T:
        key = (kind, device.xp.cuda.Device().id if device == CUDA else None)
        if key not in self._built:
            # Threads that race here each build one, which needs no lock for a fork to inherit.
            self._built[key] = build()
        return cast(T, self._built[key])

    @cached_property
    def _built(self) -> dict[tuple[type, int | None], object]:
        return {}

    def _choose_rounds(self, rounds: Any) -> range:
        if rounds is None:
            return range(self.rounds)
        ends = (0, rounds)
        if isinstance(rounds, range) and rounds.step == 1:
            ends = (rounds.start, rounds.stop)
        elif isinstance(rounds, tuple | list) and len(rounds) == 2:
            ends = (rounds[0], rounds[1])
        whole = all(isinstance(end, Integral) and not isinstance(end, bool) for end in ends)
        if not whole or not 0 <= ends[0] <= ends[1] <= self.rounds:
            raise ConfigError(
                f"rounds is {rounds!r}, and the model has {self.rounds} rounds; give a count, or "
                f"(start, stop), within 0 to {self.rounds}."
            )
        return range(*ends)


def load(path: FilePath) -> Model:
    """Read a model from a file that `Model.save` wrote, or from an export folder."""
    return model_file.load(path, Model)
