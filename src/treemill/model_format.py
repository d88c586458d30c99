"""How a stored model is found and recognised: by `load`, and by `Bin`, which reads its cuts."""

from pathlib import Path

from treemill.archive import FileKind, FilePath, local_path

MODEL_FORMAT = FileKind("model", version=1)

MODEL_FILE = "model.treemill"
"""What an export folder calls the file."""


def model_path(path: FilePath) -> Path:
    """Return the model's file, given that file or an export folder."""
    local = local_path(path)
    return local / MODEL_FILE if local.is_dir() else local
