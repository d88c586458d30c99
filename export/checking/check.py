"""Loading exported files into the libraries that serve them, and comparing those with the model."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treemill.device import CPU, Device, thread_limit
from treemill.errors import DeviceError, ExportError
from treemill.export.checking.edge_rows import probe_rows
from treemill.export.checking.raw_rows import raw_probe_rows
from treemill.export.checking.runtime import Feed, feed_of, offsets_in
from treemill.export.graphs.assembly import LARGEST_EXPONENT
from treemill.threads import default_threads
from treemill.train.links import Link, apply_link
from treemill.train.model.engines import NativeEngine
from treemill.train.model.model import Model

_EPSILON = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Check:
    """One file tried in one library."""

    file: str
    library: str
    rows: int = 0
    """How many probe rows reached the same leaves and scores; 0 if the check was not run."""
    largest_difference: float = 0.0
    """Between the library's scores and ours, relative for those above 1."""
    not_run: str | None = None
    """Why, if it was not."""

    @property
    def outcome(self) -> str:
        """The result in words."""
        if self.not_run:
            return f"not run: {self.not_run}"
        return (
            f"same leaves on {self.rows:,} probe rows, scores within {self.largest_difference:.1e}"
        )


class Answer(NamedTuple):
    """What a library made of the probe rows, beside the leaves that it should have reached."""

    leaves: NDArray[Any]
    right_leaves: NDArray[Any]
    """`Probes.leaves` if the library numbers its leaves, or `Probes.values` if it gives those."""
    scores: NDArray[Any]
    link: Link
    """The link that the library is meant to have applied to `scores`."""
    encoded: NDArray[np.float32] | None = None
    """What it made of `Probes.feed`, if it takes raw rows."""


@dataclass(frozen=True)
class Checker:
    """One library's way of scoring the probe rows with an exported file."""

    package: str
    """What to import. If it is not installed, the check is recorded as not run."""
    read: Callable[[ModuleType, Path, "Probes"], Answer]
    uses_device: bool = False
    """Whether it runs on `Probes.device`, and not always on the CPU."""
    takes_raw_rows: bool = False
    """Whether it is given `Probes.feed`, and so must encode the rows and add their offsets."""
    load: Callable[[str], ModuleType] = import_module


@contextmanager
def checking(
    model: Model, folder: Path, checkers: Mapping[str, tuple[Checker, ...]], device: Device
) -> Iterator[Callable[[], tuple[Check, ...]]]:
    """Start trying each named file in `folder` with its checkers, all side by side.

    What this yields waits for the results. A mismatch is an `ExportError`.
    """
    contents = {name: (folder / name).read_bytes() for name in checkers}
    wanted = [(name, checker) for name, own in checkers.items() for checker in own]
    # One format's file may be a copy of another's.
    firsts = {(checker, contents[name]): name for name, checker in reversed(wanted)}
    packages = list(dict.fromkeys(checker.package for _, checker in wanted))
    started: dict[tuple[Checker, bytes], Callable[[], Check]] = {}
    threads = thread_limit() or default_threads()
    with (
        ThreadPoolExecutor(threads, "treemill-probe") as helpers,
        ThreadPoolExecutor(threads, "treemill-check") as pool,
    ):
        probes = cache(partial(Probes, model, device, helpers, threads))
        # Imports on several threads can deadlock, so each happens here, while earlier checks run.
        for checker, content in sorted(firsts, key=lambda key: packages.index(key[0].package)):
            name = firsts[checker, content]
            try:
                module = checker.load(checker.package)
            except (ImportError, OSError) as error:
                reason = f"it cannot be imported ({error})"
                started[checker, content] = partial(Check, name, checker.package, not_run=reason)
                continue
            check = partial(
                probes(checker.takes_raw_rows).check, checker, module, folder / name, name
            )
            # The device belongs to this thread.
            started[checker, content] = (
                cache(check) if checker.uses_device else pool.submit(check).result
            )
        yield lambda: tuple(replace(started[c, contents[n]](), file=n) for n, c in wanted)


class Probes:
    """The probe rows, with the leaves and raw scores that the model itself gives them.

    `leaves` and `values` have a column for each output in each round, as if a tree with vector
    leaves were one tree for each output.
    """

    def __init__(
        self, model: Model, device: Device, helpers: Executor, threads: int, is_raw: bool
    ) -> None:
        self.model, self.device, self._helpers, self._threads = model, device, helpers, threads
        table = raw_probe_rows(model) if is_raw else None
        self.feed: Feed = {} if table is None else feed_of(model.schema, table)
        self.rows = probe_rows(model) if table is None else model.encode(table)
        forest = model.forest.with_base_scores(model.base_scores)
        engine = model.engine(NativeEngine, CPU)
        self.raw = engine.score(self.rows, range(model.rounds))
        leaves = np.zeros((len(self.rows), forest.trees), np.int32)
        if model.rounds:
            leaves = engine.locate(self.rows, range(model.rounds))
        first_leaves = (forest.tree_starts[:-1] + np.arange(forest.trees)) // 2
        self.leaves = np.repeat(leaves, forest.width, axis=1)
        self.values = forest.value[forest.is_leaf][first_leaves + leaves].reshape(len(leaves), -1)
        # The most that rounding can move a float32 sum of these leaves, in any order.
        total = np.abs(self.values).reshape(len(leaves), -1, model.outputs).sum(axis=1, dtype=float)
        self.slack = _EPSILON * (model.rounds + 1) * total
        if is_raw:
            self.raw += offsets_in(model.schema, self.feed)
            self.slack += _EPSILON * np.abs(self.raw)

    def shared_out(self, score: Callable[[NDArray[np.float32]], NDArray[Any]]) -> NDArray[Any]:
        """Score the rows on all threads, with a library's function that uses one.

        Its own threads would be OpenMP's, after which a forked process hangs.
        """
        parts = np.array_split(self.rows, min(self._threads, len(self.rows)))
        return np.concatenate(list(self._helpers.map(score, parts)))

    def check(self, checker: Checker, module: ModuleType, path: Path, name: str) -> Check:
        """Compare one library's reading of a file with the model."""
        place = f" on {self.device.kind}" * checker.uses_device
        library = f"{checker.package} {module.__version__}{place}"
        try:
            answer = checker.read(module, path, self)
        except (DeviceError, MemoryError, OSError):
            raise
        except Exception as error:
            raise ExportError(
                f"{library} cannot use {name}: {str(error).strip().splitlines()[:1]}. Export "
                "again, or leave this format out."
            ) from error
        return Check(name, library, len(self.rows), self._compare(answer, f"{name} in {library}"))

    def _compare(self, answer: Answer, where: str) -> float:
        if answer.encoded is not None:
            self._compare_encodings(answer.encoded, where)
        link = answer.link
        ours = apply_link(link, self.raw.copy()).astype(float)
        if answer.leaves.size != answer.right_leaves.size or answer.scores.size != ours.size:
            raise self._mismatch(where, "has another number of trees or outputs")
        astray = np.argwhere(answer.leaves.reshape(len(ours), -1) != answer.right_leaves)
        if len(astray):
            row, tree = astray[0]
            raise self._mismatch(where, f"gives probe row {row} another leaf in tree {tree}")
        theirs, allowed = answer.scores.reshape(ours.shape), self.slack
        if link == "sort":
            allowed = self.slack.max(axis=1, keepdims=True)
        elif link != "identity":
            theirs = np.minimum(theirs, np.exp(LARGEST_EXPONENT))
            allowed = ours * (2 * self.slack.max(axis=1, keepdims=True) + 1e-4) + 1e-30
        difference = np.abs(theirs - ours)
        if len(wrong := np.argwhere(~(difference <= allowed))):
            cell = tuple(wrong[0])
            raise self._mismatch(
                where, f"scores probe row {cell[0]} {theirs[cell]}, not {ours[cell]}"
            )
        return float((difference / np.maximum(np.abs(ours), 1)).max())

    def _compare_encodings(self, theirs: NDArray[np.float32], where: str) -> None:
        ours = self.rows
        if theirs.shape != ours.shape:
            raise self._mismatch(where, "encodes another number of columns")
        for row, column in np.argwhere((theirs != ours) & ~(np.isnan(theirs) & np.isnan(ours))):
            raise self._mismatch(
                where,
                f"encodes {self.model.columns[column].name!r} in probe row {row} as "
                f"{theirs[row, column]}, not {ours[row, column]}",
            )

    @staticmethod
    def _mismatch(where: str, problem: str) -> ExportError:
        return ExportError(
            f"{where} {problem}, so it must not be served. Export again, try another version of "
            "that library, or leave this format out."
        )
