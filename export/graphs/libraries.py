"""Importing the libraries of the `onnx` extra."""

import os
from importlib import import_module
from types import ModuleType

from treemill.errors import ConfigError

PACKAGES = ("onnx", "onnxruntime", "sqlglot")


def load_package(name: str) -> ModuleType:
    """Import one of `PACKAGES`, without the usage reports that onnxruntime would send."""
    if name == "onnxruntime":
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read once, on import.
    return import_module(name)


def require_package(name: str) -> ModuleType:
    """Do as `load_package` does, and name the remedy if the package is absent."""
    try:
        return load_package(name)
    except ImportError as error:
        raise ConfigError(
            f"An export to ONNX needs {name} ({error}). Install treemill's 'onnx' extra."
        ) from error
