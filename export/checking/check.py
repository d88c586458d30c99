"""Loading exported files into the libraries that serve them, and comparing those with the model."""

import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treemill.device import CPU, Device, to_host
from treemill.errors import DeviceError, ExportError
from treemill.export.checking.edge_rows import probe_rows
from treemill.export.fil import load_fil
from treemill.export.formats.links import exported_link, standalone
from treemill.export.formats.treelite import load_checkpoint
from treemill.train.model.engines import NativeEngine, apply_link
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


class _Answer(NamedTuple):
    """What a library made of the probes, and what it should have."""

    leaves: Any
    right_leaves: NDArray[Any]
    scores: Any
    raw: bool = False


def check_files(model: Model, folder: Path, names: list[str], device: Device) -> list[Check]:
    """Try each model file in `names`. A mismatch is an `ExportError`."""
    names = [name for name in names if name.endswith((".txt", ".tl"))]
    if not names:
        return []
    probes, checks = _Probes(model, device), []
    by_content: dict[bytes, list[Check]] = {}  # Triton's checkpoint is a copy of the other.
    for name in names:
        content = (folder / name).read_bytes()
        if content not in by_content:
            by_content[content] = list(probes.check(folder / name, name))
        checks += [replace(check, file=name) for check in by_content[content]]
    return checks


class _Probes:
    """Probe rows with the model's own answers, by one scalar tree for each output and round."""

    def __init__(self, model: Model, device: Device) -> None:
        self.model, self.device = model, device
        self.rows = probe_rows(model)
        forest = standalone(model.forest, model.base_scores)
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

    def check(self, path: Path, name: str) -> Iterator[Check]:
        readers: dict[str, Callable[[Any, Path], _Answer]]
        if path.suffix == ".txt":
            readers = {"treelite": self._text_in_treelite, "lightgbm": self._text_in_lightgbm}
        else:
            readers = {"treelite": self._checkpoint_in_treelite, "nvforest": self._in_nvforest}
        for package, read in readers.items():
            try:
                module = import_module(package)
            except (ImportError, OSError) as error:
                yield Check(name, package, not_run=f"it cannot be imported ({error})")
                continue
            place = f" on {self.device.kind}" if package == "nvforest" else ""
            library = f"{package} {module.__version__}{place}"
            try:
                answer = read(module, path)
            except (DeviceError, MemoryError, OSError):
                raise
            except Exception as error:
                raise ExportError(
                    f"{library} cannot use {name}: {str(error).strip().splitlines()[:1]}. Export "
                    "again, or leave this format out."
                ) from error
            yield Check(
                name, library, len(self.rows), self._compare(answer, f"{name} in {library}")
            )

    def _text_in_lightgbm(self, lightgbm: Any, path: Path) -> _Answer:
        booster = lightgbm.Booster(model_file=path)
        options = {"num_threads": 1, "verbosity": -1}
        leaves = booster.predict(self.rows, pred_leaf=True, **options)
        return _Answer(leaves, self.leaves, booster.predict(self.rows, **options))

    def _text_in_treelite(self, treelite: Any, path: Path) -> _Answer:
        outputs = self.model.outputs
        if outputs == 1 or exported_link(self.model) != "identity":
            return self._in_gtil(treelite, treelite.frontend.load_lightgbm_model(path))
        # Treelite reads text with several outputs only if it is said to be a classifier.
        objective = f"\nobjective=multiclass num_class:{outputs}".encode()
        with tempfile.NamedTemporaryFile() as copy:
            copy.write(re.sub(rb"\nobjective=.*", objective, path.read_bytes(), count=1))
            copy.flush()
            loaded = treelite.frontend.load_lightgbm_model(copy.name)
        return self._in_gtil(treelite, loaded, raw=True)

    def _checkpoint_in_treelite(self, treelite: Any, path: Path) -> _Answer:
        return self._in_gtil(treelite, load_checkpoint(path.read_bytes()))

    def _in_gtil(self, treelite: Any, loaded: Any, raw: bool = False) -> _Answer:
        values = treelite.gtil.predict_per_tree(loaded, self.rows, nthread=1)
        scores = treelite.gtil.predict(loaded, self.rows, nthread=1, pred_margin=raw)
        return _Answer(values, self.values, scores, raw)

    def _in_nvforest(self, _: Any, path: Path) -> _Answer:
        with self.device.active():
            loaded = load_fil(path.read_bytes(), self.device)
            scores = getattr(loaded, "predict_proba", loaded.predict)(self.rows)
            return _Answer(
                to_host(loaded.predict_per_tree(self.rows)), self.values, to_host(scores)
            )

    def _compare(self, answer: _Answer, where: str) -> float:
        link = "identity" if answer.raw else exported_link(self.model)
        ours = apply_link(link, self.raw.copy()).astype(float)
        if answer.leaves.size != answer.right_leaves.size or answer.scores.size != ours.size:
            raise self._mismatch(where, "has another number of trees or outputs")
        astray = np.argwhere(answer.leaves.reshape(len(ours), -1) != answer.right_leaves)
        if len(astray):
            row, tree = astray[0]
            raise self._mismatch(where, f"gives probe row {row} another leaf in tree {tree}")
        theirs, allowed = answer.scores.reshape(ours.shape), self.slack
        if link != "identity":
            theirs = np.minimum(theirs, np.exp(88.0))  # Where our exp stops.
            allowed = ours * (2 * self.slack.max(axis=1, keepdims=True) + 1e-4) + 1e-30
        difference = np.abs(theirs - ours)
        if len(wrong := np.argwhere(~(difference <= allowed))):
            cell = tuple(wrong[0])
            raise self._mismatch(
                where, f"scores probe row {cell[0]} {theirs[cell]}, not {ours[cell]}"
            )
        return float((difference / np.maximum(np.abs(ours), 1)).max())

    @staticmethod
    def _mismatch(where: str, problem: str) -> ExportError:
        return ExportError(
            f"{where} {problem}, so it must not be served. Export again, try another version of "
            "that library, or leave this format out."
        )
