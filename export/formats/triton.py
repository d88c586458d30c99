"""A model repository for Triton's FIL backend."""

from dataclasses import replace

from treemill.export.formats.format import ExportedFile, Format
from treemill.export.formats.links import link_caveats
from treemill.export.formats.treelite import CHECKPOINT
from treemill.train.model.model import Model

_MOST_BATCH_ROWS = 65536
_MOST_BATCH_BYTES = 1 << 28


def config(model: Model) -> str:
    """Return config.pbtxt. It names no model, so a copy of the folder may take any name."""
    features = len(model.columns)
    batch = min(_MOST_BATCH_ROWS, max(1, _MOST_BATCH_BYTES // (4 * features)))
    return f"""\
# Requests hold rows encoded as schema.json describes.
backend: "fil"
max_batch_size: {batch}
input {{ name: "input__0" data_type: TYPE_FP32 dims: {features} }}
output {{ name: "output__0" data_type: TYPE_FP32 dims: {model.outputs} }}
instance_group {{ kind: KIND_AUTO }}
dynamic_batching {{}}
parameters {{ key: "model_type" value {{ string_value: "treelite_checkpoint" }} }}
# The checkpoint gives probabilities by itself; as a classifier, FIL would replace its link.
# Releases before 25.09 know the setting as output_class.
parameters {{ key: "is_classifier" value {{ string_value: "false" }} }}
parameters {{ key: "output_class" value {{ string_value: "false" }} }}
"""


FORMAT = Format(
    name="triton",
    files=(
        ExportedFile("triton/model/config.pbtxt", lambda draft: [config(draft.model).encode()], ()),
        replace(CHECKPOINT, name="triton/model/1/checkpoint.tl"),
    ),
    caveats=link_caveats,
    is_default=True,
)
