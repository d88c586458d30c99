"""Treelite's checkpoint, for Treelite itself, nvForest and cuML's FIL."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from treemill.device import to_host
from treemill.export.checking.check import Answer, Checker, Probes
from treemill.export.formats.format import ExportedFile, Format, check_is_model
from treemill.export.formats.links import exported_link, link_caveats, warn_of_lost_link
from treemill.train.links import Link
from treemill.train.model.fil import load_fil
from treemill.train.model.model import Model
from treemill.train.model.treelite import TreeliteTask, load_checkpoint, pack_checkpoint
from treemill.train.objectives.table import objective_named


def to_treelite(model: Model) -> Any:
    """Return `model` as a float32 `treelite.Model` that takes `model.encode(data)`.

    Several outputs lie along Treelite's class axis, the only one that FIL accepts.
    """
    check_is_model(model, "to_treelite")
    warn_of_lost_link(model)
    return load_checkpoint(model_checkpoint(model))


def model_checkpoint(model: Model, link: Link | None = None) -> bytes:
    """Return the checkpoint of `model`, by default with as much of its link as Treelite can do."""
    link = link or exported_link(model)
    task = (
        TreeliteTask.RANKING if objective_named(model.objective).ranks else TreeliteTask.REGRESSION
    )
    if link == "softmax":
        task = TreeliteTask.MULTICLASS
    elif link == "sigmoid" and model.outputs == 1:
        task = TreeliteTask.BINARY
    return pack_checkpoint(model.forest, model.base_scores, len(model.columns), link, task)


def ask_treelite(treelite: ModuleType, loaded: Any, probes: Probes, *, raw: bool = False) -> Answer:
    """Score the probes in Treelite's own predictor, with its link unless `raw`."""
    values = probes.shared_out(partial(treelite.gtil.predict_per_tree, loaded, nthread=1))
    scores = probes.shared_out(partial(treelite.gtil.predict, loaded, nthread=1, pred_margin=raw))
    return Answer(values, probes.values, scores, "identity" if raw else exported_link(probes.model))


def checkpoint_file(name: str, *, is_linked: bool = True) -> ExportedFile:
    """Return a checkpoint with its checkers. Unless `is_linked`, it gives raw scores."""

    def held(model: Model) -> Model:
        return model if is_linked else replace(model, link="identity")

    return ExportedFile(
        name,
        lambda draft: [model_checkpoint(held(draft.model))],
        (
            Checker("treelite", partial(_in_treelite, held)),
            Checker("nvforest", partial(_in_nvforest, held), uses_device=True),
        ),
    )


def _in_treelite(
    held: Callable[[Model], Model], treelite: ModuleType, path: Path, probes: Probes
) -> Answer:
    answer = ask_treelite(treelite, load_checkpoint(path.read_bytes()), probes)
    return answer._replace(link=exported_link(held(probes.model)))


def _in_nvforest(
    held: Callable[[Model], Model], nvforest: ModuleType, path: Path, probes: Probes
) -> Answer:
    with probes.device.active():
        loaded = load_fil(path.read_bytes(), probes.device)
        scores = to_host(getattr(loaded, "predict_proba", loaded.predict)(probes.rows))
        values = to_host(loaded.predict_per_tree(probes.rows))
    return Answer(values, probes.values, scores, exported_link(held(probes.model)))


CHECKPOINT = checkpoint_file("checkpoint.tl")
FORMAT = Format(name="treelite", files=(CHECKPOINT,), caveats=link_caveats, is_default=True)
