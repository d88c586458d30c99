"""Every format that `Export` can write."""

from collections.abc import Collection
from types import MappingProxyType

from treemill.export.formats import lightgbm, onnx, report, treelite, triton, triton_raw
from treemill.export.formats.format import Format

_FORMATS = (
    lightgbm.FORMAT,
    treelite.FORMAT,
    triton.FORMAT,
    onnx.FORMAT,
    triton_raw.FORMAT,
    report.FORMAT,
)
FORMATS = MappingProxyType({format.name: format for format in _FORMATS})


def formats_named(names: Collection[str]) -> list[Format]:
    """Return the named formats, in the table's order."""
    return [format for name, format in FORMATS.items() if name in names]
