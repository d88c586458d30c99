"""What `treemill info` shows: the build, the devices and the optional packages."""

import os
import platform
from importlib import metadata
from importlib.util import find_spec

from treemill.device import CUDA, cuda_obstacle, cupy
from treemill.errors import DeviceError
from treemill.threads import default_threads
from treemill.version import __version__

_OPTIONAL = {
    "cupy": ("the GPU", "treemill's 'cuda' extra"),
    "nvforest": ("to_fil and engine='fil'", "treemill's 'fil' extra"),
    "distributed": ("Dask clusters", "treemill's 'dask' extra"),
    "polars": ("Transform", "treemill's 'polars' extra"),
    "optuna": ("Tune's space", "treemill's 'optuna' extra"),
    "deltalake": ("Delta Lake tables", "treemill's 'delta' extra"),
    "pyiceberg": ("Iceberg tables", "treemill's 'iceberg' extra"),
    "mlflow": ("treemill.mlflow", "treemill's 'mlflow' extra"),
    "sklearn": ("the scikit-learn estimators", "scikit-learn"),
    "lightgbm": ("checking model.txt in LightGBM", "lightgbm"),
}


def describe_installation() -> list[tuple[str, str]]:
    """Return labelled lines, with the remedy for whatever is missing."""
    rows = [
        ("treemill", f"{__version__} on Python {platform.python_version()}"),
        ("Backends", _backends()),
        ("CPU", f"{platform.machine()}, {os.cpu_count()} cores, {default_threads()} threads"),
        *_gpus(),
    ]
    distributions = metadata.packages_distributions()
    for module, (use, remedy) in _OPTIONAL.items():
        if find_spec(module) is None:
            rows.append((module, f"missing; for {use}, install {remedy}"))
        else:
            names = distributions.get(module)
            rows.append((module, metadata.version(names[0]) if names else "installed"))
    return rows


def _gpus() -> list[tuple[str, str]]:
    obstacle = cuda_obstacle()
    try:
        count = CUDA.native.device_count() if find_spec("treemill._cuda") else 0
    except DeviceError:
        count = 0
    if not count or find_spec("cupy") is None:
        return [("GPU", f"none: {obstacle}")]
    rows = []
    for index in range(count):
        card = cupy().cuda.runtime.getDeviceProperties(index)
        memory, chip = card["totalGlobalMem"] / 2**30, f"sm_{card['major']}{card['minor']}"
        fault = f"; not usable: {own}" if (own := cuda_obstacle(index)) else ""
        rows.append((f"GPU {index}", f"{card['name'].decode()}, {memory:.0f} GiB, {chip}{fault}"))
    return rows


def _backends() -> str:
    if find_spec("treemill._cuda") is None:
        return "cpu"
    return f"cpu, cuda ({CUDA.native.architectures() or 'emulated'})"
