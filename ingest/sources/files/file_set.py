"""Many files as one source: one schema, with hive keys as columns."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from itertools import accumulate, compress, pairwise
from typing import Any, Self

import pyarrow as pa

from treemill.collective import Collective
from treemill.errors import DataError, warn
from treemill.ingest.sources.files import statistics
from treemill.ingest.sources.files.blocks import FileBlocks, explained
from treemill.ingest.sources.files.csv import CsvReader
from treemill.ingest.sources.files.guesses import are_codes, padding_doubt, typed_keys
from treemill.ingest.sources.files.ipc import ArrowReader
from treemill.ingest.sources.files.listing import File
from treemill.ingest.sources.files.names import FileFormat, hive_keys
from treemill.ingest.sources.files.parquet import ParquetReader
from treemill.ingest.sources.files.reader import Outline, Reader, Wanted
from treemill.ingest.sources.source import (
    Extremes,
    Source,
    check_width,
    own_rows,
    own_share,
)
from treemill.ingest.tables.arrow_types import (
    family,
    has_conflict,
    is_all_missing,
    select,
    unify,
)
from treemill.threads import default_threads

_MOST_WARNINGS = 3


class FilesSource(FileBlocks):
    """Files in order. The workers share the work of learning what is in them."""

    def __init__(
        self,
        name: str,
        files: Sequence[File],
        csv: CsvReader,
        collective: Collective,
        threads: int | None,
    ) -> None:
        self.name, self.listing, self.threads = name, files, threads or default_threads()
        self.csv, self.collective, self.paths = csv, collective, [file.path for file in files]
        self._parquet = ParquetReader(self.threads)
        self.file_keys = [hive_keys(file.partition) for file in files]
        self.outlines = self._scan(range(len(files)))
        self.starts = [0, *accumulate(sum(outline.block_rows) for outline in self.outlines)]
        self.boundaries = [
            0,
            *accumulate(n for outline in self.outlines for n in outline.block_rows),
        ]
        self.rows = self.starts[-1]
        notes = {outline.notes for outline in self.outlines}
        self.index_columns = frozenset().union(*(own.index for own in notes))
        self._noted_text = frozenset().union(*(own.text for own in notes))
        warnings = [warning for outline in self.outlines for warning in outline.warnings]
        for number, warning in enumerate(warnings[:_MOST_WARNINGS] * (collective.rank == 0), 1):
            more = len(warnings) - number if number == _MOST_WARNINGS else 0
            warn(warning + f" There are {more:,} more warnings of this sort." * bool(more))
        self._join()
        if alike := self._differing_in_case():
            self._parse_again(replace(self.csv, spellings=alike))
        if mixed := self._mixed_in_text():
            self._parse_again(replace(self.csv, text=self.csv.text | mixed))

    def _reader(self, file: File) -> Reader:
        readers: dict[FileFormat, Reader] = {
            "parquet": self._parquet,
            "arrow": ArrowReader(),
            "csv": self.csv,
        }
        return readers[file.format]

    def block_values(self, name: str) -> pa.Array | None:
        return statistics.block_values(self, name)

    def block_extremes(self, name: str, blocks: Sequence[int]) -> Extremes:
        return statistics.block_extremes(self, self._parquet, name, blocks)

    def _join(self) -> None:
        """Give the files one schema."""
        self.keys = typed_keys(self.file_keys, self.csv.text)
        self.schema = self._unify()
        if conflicts := [field.name for field in self.schema if has_conflict(field)]:
            own = own_share(range(len(self.listing)), self.collective)
            shares = self.collective.gather([self._without_guesses(i, conflicts) for i in own])
            self.outlines = [outline for share in shares for outline in share]
            self.schema = self._unify()
        self._set_schema(self.schema)

    def _parse_again(self, csv: CsvReader) -> Self:
        """Scan the CSV files and type the hive keys anew, in place."""
        self.csv, chosen = csv, self._csv_files()
        scanned = dict(zip(chosen, self._scan(chosen), strict=True))
        self.outlines = [scanned.get(i, outline) for i, outline in enumerate(self.outlines)]
        self._join()
        return self

    def _csv_files(self) -> list[int]:
        return [index for index, file in enumerate(self.listing) if file.format == "csv"]

    def _differing_in_case(self) -> frozenset[str]:
        """Return the first spelling of each name that CSV files write in different letter case."""
        first: dict[str, str] = {}
        for name in self.types if self._csv_files() else ():
            first.setdefault(name.casefold(), name)
        return frozenset(first[n.casefold()] for n in self.types if first.get(n.casefold(), n) != n)

    def _mixed_in_text(self) -> frozenset[str]:
        """Return the columns that would be text in one CSV file, and are not in each of several."""
        own: dict[str, set[pa.DataType]] = {}
        for outline in (self.outlines[index] for index in self._csv_files()):
            for field in outline.schema if sum(outline.block_rows) else ():
                own.setdefault(field.name, set()).add(field.type)
        return frozenset(
            name
            for name, types in own.items()
            if types != {pa.string()}
            and (
                family(self.types[name]) == "text"
                or len(set(map(family, types)) - {"null"}) > 1
                or (pa.bool_() in types and pa.float64() in types)
            )
        )

    def with_text(self, names: Collection[str]) -> Source:
        guessed = self._guessed(names)
        return self._with_csv(text=self.csv.text | guessed) if guessed else self

    def without_text(self, names: Collection[str]) -> Source:
        forced = self.csv.text.intersection(names)
        return self._with_csv(text=self.csv.text - forced) if forced else self

    def _with_csv(self, **changes: Any) -> Self:
        return copy(self)._parse_again(replace(self.csv, **changes))

    def with_codes(self, names: Collection[str]) -> Source:
        codes = self._guessed(self._noted_text.intersection(self.keys))
        guessed = self._guessed(names) | codes
        text = self.with_text(guessed)
        # Where a file with types of its own has numbers, the column cannot become text.
        for name in sorted(n for n in guessed - codes if family(text.types[n]) == "text"):
            tables = text.tables(*own_rows(self, self.collective), [name])
            own = {value for table in tables for value in table[name].unique().to_pylist()}
            values = set().union(*self.collective.gather(own)) - {None}
            if pa.types.is_null(self.types[name]) or are_codes(values, self.csv.decimal):
                codes.add(name)
        return text if codes == guessed else self.with_text(codes)

    def guessed_columns(self, names: Sequence[str]) -> list[str]:
        doubts = [doubt for outline in self.outlines for doubt in outline.doubts]
        for name, values in self.keys.items():
            if family(values.type) == "number":
                written = (own.get(name) or "" for own in self.file_keys)
                doubts += padding_doubt(name, written, self.name)
        first = dict(reversed(doubts))
        return [first[name] for name in names if name in first]

    def _may_round(self, name: str) -> bool:
        is_float = self.types.get(name) == pa.float64()
        return (is_float and bool(self._csv_files())) or super()._may_round(name)

    def _retyped(self, types: Mapping[str, pa.DataType]) -> Self:
        source = super()._retyped(types)
        source.csv = replace(self.csv, whole=self.csv.whole.union(types))
        return source

    def _guessed(self, names: Collection[str]) -> set[str]:
        """Return the columns that are not text and whose type was inferred from text."""
        has_csv = any(file.format == "csv" for file in self.listing)
        inferred = (n for n in names if n in self.types and (has_csv or n in self.keys))
        return {name for name in inferred if family(self.types[name]) != "text"}

    def with_hidden_columns(self, names: Collection[str]) -> Source:
        if not (absent := set(names).difference(self.types)):
            return self
        wider = copy(self)
        wider.file_keys = [
            own | {k: v for k, v in hive_keys(posixpath.dirname(file.path)).items() if k in absent}
            for file, own in zip(self.listing, self.file_keys, strict=True)
        ]
        wider._join()
        folded = {name.casefold() for name in self.types if name not in names}
        alike = {name for name in absent.difference(wider.types) if name.casefold() in folded}
        if not alike or not self._csv_files():
            return wider
        others = {name.casefold() for name in alike}
        kept = {name for name in self.csv.spellings if name.casefold() not in others}
        return wider._with_csv(spellings=frozenset(kept | alike))

    def _scan(self, chosen: Sequence[int]) -> list[Outline]:
        def scan(file: File) -> Outline:
            if file.size == 0 and file.format == "csv":
                return Outline(pa.schema([]), [])
            with explained(file):
                outline = self._reader(file).scan(file)
                file.check_unchanged()
            check_width(len(outline.schema), file.path)
            return outline

        outlines: list[Outline] = []
        files = [self.listing[index] for index in own_share(chosen, self.collective)]
        with ThreadPoolExecutor(1 if self._csv_files() else min(self.threads * 2, 16)) as pool:
            for outline in pool.map(scan, files):
                same = outlines and outline.schema.equals(outlines[-1].schema)
                outlines.append(replace(outline, schema=outlines[-1].schema) if same else outline)
        shares = self.collective.gather((outlines, len(self.paths)))
        if any(count != len(self.paths) for _, count in shares):
            raise DataError(
                f"The workers see different files in {self.name}. Use a filesystem that they "
                "share, and wait until the files are written."
            )
        return [outline for share, _ in shares for outline in share]

    def _unify(self) -> pa.Schema:
        every, joined = [], {}
        for file, outline, keys in zip(self.listing, self.outlines, self.file_keys, strict=True):
            schema, shape = outline.schema, (id(outline.schema), *keys)
            if shape not in joined:
                for name in keys:
                    if not schema.get_all_field_indices(name):
                        schema = schema.append(
                            pa.field(
                                name, outline.notes.type_of(pa.field(name, self.keys[name].type))
                            )
                        )
                joined[shape] = schema
            every.append((file.path, joined[shape]))
        # A writer with no rows to go by may have guessed its types.
        filled = (start < stop for start, stop in pairwise(self.starts))
        self.file_schemas = list(compress(every, filled))
        return unify(self.file_schemas or every)

    def _without_guesses(self, index: int, names: Sequence[str]) -> Outline:
        """Return a file's outline, with the null type for the named columns that have no value.

        A writer must guess the type of such a column, and its guess should not clash with other
        files.
        """
        file, outline = self.listing[index], self.outlines[index]
        schema, blocks = outline.schema, range(len(outline.block_rows))
        for name in set(names).intersection(schema.names if sum(outline.block_rows) else ()):
            with explained(file):
                tables = self._reader(file).read(file, blocks, Wanted(select(schema, [name])))
                if all(is_all_missing(table[name]) for table in tables):
                    schema = schema.set(schema.get_field_index(name), pa.field(name, pa.null()))
        return replace(outline, schema=schema)
