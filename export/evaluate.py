"""The Evaluate stage."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, InstanceOf, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from treemill.context import Context
from treemill.errors import ConfigError, EvaluationError, ExportError, warn
from treemill.export.bundle import BUNDLE, Bundle
from treemill.export.gate import verdicts
from treemill.export.given_model import chosen_model, model_fault
from treemill.export.publish import LocalPath
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.dataset.partition_choice import Condition, Latest, PartitionChoice
from treemill.ingest.dataset.roles import ROLES
from treemill.ingest.encoding.features import Unseen
from treemill.ingest.schema import Schema
from treemill.ingest.sources.files.listing import source_stamps
from treemill.ingest.sources.opening import open_source
from treemill.ingest.sources.options import Delimiter, Filesystem
from treemill.ingest.sources.source import Source
from treemill.paths import as_paths, file_stamps
from treemill.stage import Stage
from treemill.train.model.file import keep_aside
from treemill.train.model.findings import Evaluation
from treemill.train.model.model import Model, load
from treemill.train.model.prediction import Predictor
from treemill.train.model.review.measuring import Yardstick, review
from treemill.train.model.review.selection import Selection
from treemill.train.objectives.table import fitting_kinds, metric_kind
from treemill.train.sets.user_functions import function_name
from treemill.train.settings import OneOrMore, TrainSettings
from treemill.version import __version__

Limit = Annotated[float, Field(allow_inf_nan=False)]


class Evaluate(Stage):
    """Measure a model on labelled rows, and stop the pipeline if it is not good enough."""

    takes: ClassVar[tuple[type, ...]] = (Model, Bundle, type(None))
    gives: ClassVar[type] = Model
    code_version: ClassVar[str] = __version__
    path_settings: ClassVar[tuple[str, ...]] = ("source",)
    name_settings: ClassVar[tuple[str, ...]] = (
        "source",
        "baseline",
        "by",
        "model",
        "rejected",
        *ROLES,
    )
    function_settings: ClassVar[tuple[str, ...]] = ("metric",)
    per_row_settings: ClassVar[tuple[str, ...]] = ROLES

    source: Any
    """Anything that `Read` takes."""
    metric: Annotated[tuple[str | Callable[..., Any], ...] | None, OneOrMore] = None
    """As for `Train`. By default the objective's loss. Those in `require` are added."""
    baseline: LocalPath | SkipJsonSchema[InstanceOf[Model]] | None = None
    """A model, its file or its export, than which the first metric must be no worse."""
    require: Mapping[str, Limit] = {}
    """The worst acceptable value of some metrics."""
    tolerance: Annotated[Limit, Field(ge=0)] = 0.0
    """The share by which the first metric may be worse than the baseline's."""
    by: str | None = None
    """A column for each of whose values the metrics are given too."""
    rejected: LocalPath | None = None
    """The file in which to keep a model that fails. By default one in a new temporary folder."""
    model: LocalPath | None = None
    """A model file or an export folder, if no earlier stage gives the model."""
    label: Any = None
    """As for `Read`. By default the column that training had."""
    weight: Any = None
    """Likewise. False weighs all rows the same."""
    query: Any = None
    """Likewise."""
    offset: Any = None
    """Likewise. False leaves the offsets out."""
    filter: str | None = None
    """A Polars SQL condition that the rows must meet."""
    unseen: Unseen = "missing"
    """As for `Score`."""
    delimiter: Delimiter = None
    """As for `Read`."""
    decimal: Literal[".", ","] = "."
    """As for `Read`."""
    filesystem: Filesystem = None
    """As for `Read`. It holds the source only."""
    partitions: Condition = None
    """As for `Read`."""
    latest: Latest = None
    """As for `Read`."""

    @field_validator("baseline", mode="before")
    @classmethod
    def _bundled_model(cls, baseline: Any) -> Any:
        return baseline.model if isinstance(baseline, Bundle) else baseline

    def _built_in_metrics(self) -> list[str]:
        own = {function_name(metric) for metric in self.metric or () if callable(metric)}
        asked = (*(self.metric or ()), *(self.require.keys() - own))
        return [name for name in asked if isinstance(name, str)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self._built_in_metrics():
            metric_kind(name)
        if "ndcg" in self.require:
            raise ValueError("require needs the depth of 'ndcg', as in 'ndcg@10'")
        if self.tolerance and self.baseline is None:
            raise ValueError("tolerance would have no effect without a baseline; give one")
        return self

    def paths_by_setting(self) -> dict[str, Any]:
        paths = super().paths_by_setting()
        if self.filesystem is not None:
            paths.pop("source", None)
        return paths

    def cache_identity(self) -> list[Any] | None:
        rows = source_stamps(self.source, self.filesystem, self._choice())
        models = [file_stamps(own) for own in (self.baseline, self.model) if isinstance(own, Path)]
        return None if rows is None else [rows, models]

    def is_gate(self) -> bool:
        return bool(self.require) or self.baseline is not None

    def check_target(self) -> None:
        """Refuse to keep a model that fails in the place of one that passed."""
        if self.rejected is None:
            return
        place = self.rejected.resolve()
        taken = [own.resolve() for own in (self.baseline, self.model) if isinstance(own, Path)]
        if any(map(place.is_relative_to, taken)) or (place.parent / BUNDLE.manifest).exists():
            raise ConfigError(
                f"rejected is {self.rejected}, which is the baseline or the model, or lies within "
                "an export. Choose a file beside those."
            )

    def input_fault(self, given: type) -> str | None:
        return model_fault(self, self.model, is_given_one=given is not type(None))

    def origin_fault(self, origin: Stage) -> str | None:
        if not isinstance(origin, TrainSettings):
            return None
        names = {name: name for name in self._built_in_metrics()}
        try:
            fitting_kinds(names, origin.objective_name, origin.make_objective().model_link)
        except ValueError as error:
            return f"Evaluate: {error}."
        return None

    def check_ahead(self, schema: Schema | None, context: Context) -> Schema | None:
        if as_paths(self.source) and schema:  # Anything else may be readable only once.
            self._selection().stream(schema, self._open(context), context.collective)
        self._baseline(context)
        return schema

    def rehearse(self, dataset: Dataset | None, context: Context) -> Dataset | None:
        trained = load(self.model) if self.model else dataset
        if isinstance(trained, Model):
            Yardstick(trained, self.metric, list(self.require))
        self.check_ahead(trained.schema if trained else None, context)
        return dataset

    def apply(self, value: Model | Bundle | None, context: Context) -> Model:
        """Return the model with its `evaluation`."""
        self.check_target()
        model, baseline = chosen_model(self, value, self.model), self._baseline(context)
        yardstick = Yardstick(model, self.metric, list(self.require))
        if not baseline and self.baseline is not None and context.collective.rank == 0:
            warn(
                f"There is no baseline at {self.baseline} yet, so the model is compared with none."
            )
        found = review(
            Predictor(model),
            self._open(context),
            self._selection(),
            yardstick,
            context,
            unseen=self.unseen,
            baseline=baseline,
            for_report=True,
        )
        gate = verdicts(
            found.metrics, yardstick.higher_is_better, self.require, found.baseline, self.tolerance
        )
        found = found.model_copy(update={"verdicts": tuple(gate)})
        model = replace(model, evaluation=Evaluation(found))
        if failed := [verdict.text for verdict in found.verdicts if not verdict.passed]:
            raise self._rejection(model, failed, context)
        return model

    def _open(self, context: Context) -> Source:
        return open_source(
            self.source,
            filesystem=self.filesystem,
            delimiter=self.delimiter,
            decimal=self.decimal,
            collective=context.collective,
            threads=context.threads,
            choose=self._choice(),
        )

    def _choice(self) -> PartitionChoice:
        return PartitionChoice(self.partitions, self.latest)

    def _selection(self) -> Selection:
        return Selection(**{name: getattr(self, name) for name in (*ROLES, "by", "filter")})

    def _baseline(self, context: Context) -> Model | None:
        """The first worker reads it for all, so that they agree on whether there is one yet."""
        if not isinstance(path := self.baseline, Path):
            return path
        is_reading = context.collective.rank == 0 and not _is_vacant(path)
        return context.collective.gather(load(path) if is_reading else None)[0]

    def _rejection(self, model: Model, failed: list[str], context: Context) -> EvaluationError:
        path, note = self.model, None
        if context.collective.rank == 0 and (self.rejected or not path):
            try:
                if self.rejected:
                    model.save(path := self.rejected)
            except ExportError as fault:
                path, note = None, str(fault)
            path = path or keep_aside(model)
        path = context.collective.gather(path)[0]
        error = EvaluationError(
            f"The model fails its gate. {' '.join(failed)} It is kept in {path}, which "
            "treemill.load opens, and no later stage has run."
        )
        error.evaluation, error.path = model.evaluation, path
        if note:
            error.add_note(note)
        return error


def _is_vacant(path: Path) -> bool:
    """Say whether nothing has been published there yet. A place that is closed to us is not."""
    try:
        return not any(path.iterdir())
    except OSError as error:
        return isinstance(error, FileNotFoundError) and not path.is_symlink()
