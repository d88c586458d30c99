"""How a stored model is found and recognised: by `load`, and by `Bin`, which reads its cuts."""

import os
from pathlib import Path

from treemill.archive import FileKind
from treemill.paths import FilePath, local_path

MODEL_FILE = FileKind("model", version=4)

MODEL_FILE_NAME = "model.treemill"
"""What an export folder calls the file."""


def model_path(path: FilePath) -> Path:
    """Return the model's file, given that file or an export folder."""
    local = local_path(path)
    return local / MODEL_FILE_NAME if os.path.isdir(local) else local
