"""The Score stage."""

import os
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Literal

import pyarrow as pa
from pydantic import StrictBool, field_validator

from treemill.context import Advance, Context
from treemill.device import CPU, thread_limit
from treemill.errors import ConfigError, ExportError
from treemill.export.bundle import Bundle
from treemill.export.given_model import chosen_model, model_fault
from treemill.export.publish import FolderKind, LocalPath, write_errors_explained
from treemill.export.reasons import Reasons
from treemill.export.score_files import write_files
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.dataset.matching import match_columns
from treemill.ingest.dataset.partition_choice import Condition, Latest, PartitionChoice
from treemill.ingest.dataset.stream import Batch, RowStream
from treemill.ingest.encoding.features import Unseen
from treemill.ingest.encoding.sample import RowSampler, SampledPart
from treemill.ingest.schema import Schema
from treemill.ingest.sources.files.walk import SCORES_FORMAT, SCORES_MANIFEST
from treemill.ingest.sources.opening import open_source
from treemill.ingest.sources.options import Delimiter, Filesystem
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.arrow_types import require_columns, select
from treemill.ingest.tables.buffers import arrow_numbers
from treemill.ingest.tables.frames import held_bytes, piece_rows, to_arrow
from treemill.paths import as_paths, is_url
from treemill.stage import Stage
from treemill.train.model.model import ENGINES, Model, load
from treemill.train.model.offsets import batch_offsets, chosen_offsets, offset_stream
from treemill.train.model.prediction import (
    BatchPredictor,
    scoring,
    warn_of_absent_entries,
    warn_of_loss,
)
from treemill.train.model.review.drift import drift_of

SCORES = FolderKind(SCORES_FORMAT, SCORES_MANIFEST, version=1)
_REASON_BYTES = 16
"""About what each written value takes while it is ranked."""


class Score(Stage):
    """Stream a source through a model into Parquet, one file for each of the source's."""

    takes: ClassVar[tuple[type, ...]] = (Model, Bundle, type(None))
    gives: ClassVar[type] = Path
    keeps_input: ClassVar[bool] = True
    positional: ClassVar[int] = 2
    path_settings: ClassVar[tuple[str, ...]] = ("source",)
    name_settings: ClassVar[tuple[str, ...]] = ("source", "output", "model")

    source: Any
    """Anything that `Read` takes."""
    output: LocalPath
    """The folder: a new one, an empty one, or an earlier run's, which is replaced."""
    keep: tuple[str, ...] = ()
    """Columns to copy beside the predictions. Keys below the source stay in the folders' names."""
    model: LocalPath | None = None
    """A model file or an export folder, if no earlier stage gives the model."""
    raw: bool = False
    """Leave out the link, such as the sigmoid."""
    engine: Literal["native", "fil"] = "native"
    """Our own predictor, or nvForest."""
    unseen: Unseen = "missing"
    """Whether a category that the model lacks counts as missing or is an error."""
    delimiter: Delimiter = None
    """As for `Read`."""
    decimal: Literal[".", ","] = "."
    """As for `Read`."""
    filesystem: Filesystem = None
    """As for `Read`. It holds the source only."""
    offset: StrictBool | tuple[str, ...] | None = None
    """True adds the model's offset columns to the raw scores, and names add those. A model that
    was trained with offsets warns that they are left out, unless this is False."""
    partitions: Condition = None
    """As for `Read`."""
    latest: Latest = None
    """As for `Read`."""
    explain: int | Literal["all"] | None = None
    """Also write SHAP values of the raw score: so many of each row's strongest, as `reason_1`,
    `contribution_1` and so on, or 'all' for a column of contributions for each feature."""

    @field_validator("explain", mode="before")
    @classmethod
    def _some_reasons(cls, explain: Any) -> Any:
        if isinstance(explain, Integral) and not isinstance(explain, bool) and int(explain) > 0:
            return int(explain)
        if explain is None or (isinstance(explain, str) and explain == "all"):
            return explain
        raise ValueError("give a number of reasons from 1 up, or 'all'")

    @field_validator("keep", mode="before")
    @classmethod
    def _one_name(cls, keep: Any) -> Any:
        return (keep,) if isinstance(keep, str) else keep or ()

    @field_validator("offset", mode="before")
    @classmethod
    def _one_offset(cls, offset: Any) -> Any:
        return (offset,) if isinstance(offset, str) else offset

    def paths_by_setting(self) -> dict[str, Any]:
        paths = super().paths_by_setting()
        if self.filesystem is not None:
            paths.pop("source", None)
        return paths

    def replaced_folders(self) -> Mapping[str, Path]:
        return {"output": self.output}

    def check_ahead(self, schema: Schema | None, context: Context) -> Schema | None:
        if as_paths(self.source):  # Anything else may be readable only once.
            self.open(schema, context)
        return schema

    def rehearse(self, dataset: Dataset | None, context: Context) -> Dataset | None:
        trained = load(self.model) if self.model else dataset
        self.open(trained.schema if trained else None, context)
        return dataset

    def check_target(self) -> None:
        """Refuse now an `output` that could not be published to later."""
        for source in (self.filesystem is None and as_paths(self.source)) or ():
            given, output = Path(source).expanduser().resolve(), self.output.resolve()
            if not is_url(source) and (
                given.is_relative_to(output) or output.is_relative_to(given)
            ):
                raise ConfigError(
                    f"Score's source {source} and output {self.output} overlap, so scores would "
                    "be taken for input. Choose an output beside the source."
                )
        SCORES.check_target(self.output)

    def open(self, schema: Schema | None, context: Context) -> Source:
        """Open the source, and check that it has every column that scoring reads or keeps."""
        # A CSV file's ids are copied as they are written, leading zeros and all.
        text = frozenset(self.keep)
        offsets = (schema.offsets if schema else ()) if self.offset is True else self.offset or ()
        if schema is not None:
            text = text.difference(schema.inputs, offsets) | schema.text_columns
        source = open_source(
            self.source,
            text=text,
            filesystem=self.filesystem,
            delimiter=self.delimiter,
            decimal=self.decimal,
            collective=context.collective,
            threads=context.threads,
            choose=PartitionChoice(self.partitions, self.latest),
        )
        source = source.with_hidden_columns(
            [*(schema.inputs if schema else ()), *self.keep, *offsets]
        )
        source = source if schema is None else match_columns(schema, source)
        require_columns(self.keep, source.types, "In keep,", source.name)
        require_columns(offsets, source.types, "The offset", source.name)
        return source.with_exact_ids(self.keep)

    def apply(self, value: Model | Bundle | None, context: Context) -> Path:
        model, collective = chosen_model(self, value, self.model), context.collective
        source = self.open(model.schema, context)
        scorer = _Scorer(self, model, source, context.beside(source.device))
        with ExitStack() as stack:
            draft = None
            if collective.rank == 0:
                self.check_target()
                draft = stack.enter_context(SCORES.publishing(self.output))
            draft = collective.gather(draft)[0]
            if draft is None or not draft.is_dir():
                raise ExportError(f"Not all workers see {self.output}; choose a shared folder.")
            written = collective.gather(scorer.write_share(draft))
            sample = scorer.sampler.joined(scorer.sampled, collective)
            if collective.rank == 0:
                sampled = scorer.predictor.model
                warn_of_absent_entries(model, source)
                warn_of_loss(sample.presence(sampled.schema), model.schema, scorer.source)
                files = {name: {"rows": rows} for share in written for name, rows in share.items()}
                SCORES.write_manifest(
                    draft,
                    files,
                    fingerprint=model.fingerprint,
                    raw=self.raw,
                    offsets=scorer.offsets,
                    drift=drift_of(sampled, sample).plain(),
                )
        collective.gather(None)  # No worker goes on before the folder is in place.
        return self.output

    def input_fault(self, given: type) -> str | None:
        return self.model_fault(is_given_one=given is not type(None))

    def model_fault(self, *, is_given_one: bool) -> str | None:
        """Say what is wrong, unless just one of the input and `model` holds a model."""
        return model_fault(self, self.model, is_given_one=is_given_one)


class _Scorer:
    """Scores this worker's share of a source's files."""

    def __init__(self, stage: Score, model: Model, source: Source, context: Context) -> None:
        self.stage, self.model, self.source, self.context = stage, model, source, context
        several = [f"prediction_{name}" for name in model.output_names]
        names = several if model.outputs > 1 else ["prediction"]
        whole = model.predictor
        self.predictor = whole if stage.explain == "all" else whole.for_source(source)
        self.reasons = None
        if stage.explain:
            count = None if stage.explain == "all" else min(stage.explain, len(model.cuts))
            self.reasons = Reasons(self.predictor, count, stage.unseen, context.device)
        explained = self.reasons.schema if self.reasons else ()
        self.written = pa.schema([*((name, pa.float32()) for name in names), *explained])
        self.keep = list(dict.fromkeys(stage.keep))
        self.sampler = RowSampler(self.predictor.model.schema, source.rows)
        self.sampled: list[SampledPart] = []
        self.offsets = chosen_offsets(model, stage.offset, quiet=context.collective.rank > 0) or []
        self._offsets = offset_stream(source, self.offsets, model.outputs) if self.offsets else None
        for name in self.keep:
            if name in self.written.names:
                raise ConfigError(f"keep names {name!r}, which Score writes itself; leave it out.")

    def write_share(self, draft: Path) -> dict[str, int]:
        """Score the files that start within this worker's share of the rows; count their rows."""
        context, files = self.context, self.source.files
        digits, size = max(5, len(str(len(files)))), context.collective.size
        mine = {
            os.path.join(file.partition, f"part-{number:0{digits}}.parquet"): file
            for number, file in enumerate(files)
            if file.start * size // (self.source.rows + 1) == context.collective.rank
        }
        counts = {name: file.stop - file.start for name, file in mine.items()}
        first = min((file.start for file in mine.values()), default=0)
        rows = range(first, first + sum(counts.values()))
        kept = select(self.source.schema, self.keep)
        with (
            self.source.device.current(),
            context.device.active(context.threads),
            context.progress("Score", len(rows)) as advance,
            closing(self._tables(rows, advance)) as tables,
            write_errors_explained(self.stage.output),
        ):
            write_files(draft, mine, kept, self.written, tables, thread_limit() or 1)
        return counts

    def _tables(self, rows: range, advance: Advance) -> Generator[pa.Table, None, None]:
        """Yield the kept columns and the scores of some rows, in order."""
        stage, predictor, model = self.stage, self.predictor, self.predictor.model
        wanted = scoring(model, ENGINES[stage.engine], range(model.rounds), stage.raw)
        engine = predictor.engine(wanted.engine, self.context.device)
        job = BatchPredictor(wanted, predictor.encoder(stage.unseen), engine, CPU)

        def score(batch: Batch) -> tuple[pa.Table, SampledPart]:
            stored, seen = batch.as_stored(), self.sampler.watch(batch)
            offsets = batch_offsets(self._offsets, stored) if self._offsets else None
            scores = job.results(batch.frame, offsets, seen, None)
            columns = [to_arrow(stored.column(name)) for name in self.keep]
            columns += map(arrow_numbers, scores.reshape(-1, model.outputs).T)
            columns += self.reasons.columns(batch.frame) if self.reasons else ()
            table = pa.table(columns, names=self.keep + self.written.names)
            return table, self.sampler.part(batch, seen)

        # The source has been matched with the model already, and has had its warnings.
        stream = RowStream(self.source, steps=model.schema.derived, nested=model.schema.nested)
        most = piece_rows(_REASON_BYTES * len(self.written)) if self.reasons else None
        also = [*self.keep, *self.offsets]
        results = stream.map(
            score, model.schema.names, rows, lambda r: held_bytes(r[0]), stored=also, most_rows=most
        )
        for table, seen in results:
            self.sampled.append(seen)
            yield table
            advance(len(table), "")
