"""A format for test_format.py to add: a compressed checkpoint, under an ending that is new."""

import gzip
import os

from treemill.errors import ExportError
from treemill.export.checking.check import Checker
from treemill.export.formats.format import Caveat, ExportedFile, Format
from treemill.export.formats.treelite import ask_treelite, model_checkpoint
from treemill.train.model.treelite import load_checkpoint


def write(draft):
    if draft.model.outputs > 1:
        raise ExportError("treelite_gzip takes one output.")
    model = draft.model.first_rounds(1) if os.environ.get("SPOIL_GZIP") else draft.model
    yield gzip.compress(model_checkpoint(model))


def read(treelite, path, probes):
    return ask_treelite(treelite, load_checkpoint(gzip.decompress(path.read_bytes())), probes)


FORMAT = Format(
    name="treelite_gzip",
    files=(ExportedFile("small/model.gz", write, (Checker("treelite", read),)),),
    caveats=lambda model: [Caveat("Unpack model.gz first.")],
)
