"""Stands in for Triton's ONNX Runtime backend, by calling the same library from Python."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

TYPES = {
    "float": "FP32",
    "double": "FP64",
    "int64": "INT64",
    "uint64": "UINT64",
    "string": "STRING",
}


def in_graph(tensors):
    return {
        own.name: (f"TYPE_{TYPES[own.type[7:-1]]}", [-1 if n == "rows" else n for n in own.shape])
        for own in tensors
    }


def in_config(tensors):
    return {own["name"]: (own["data_type"], own["dims"]) for own in tensors}


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        folder = Path(args["model_repository"], args["model_version"])
        self.session = onnxruntime.InferenceSession(folder / "model.onnx")
        # The real backend refuses a configuration that does not describe its graph.
        assert config["max_batch_size"] == 0
        assert in_config(config["input"]) == in_graph(self.session.get_inputs())
        assert in_config(config["output"]) == in_graph(self.session.get_outputs())

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        feed = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        for name, values in feed.items():
            if values.dtype == object:
                feed[name] = np.array([text.decode() for text in values], object)
        (output,) = self.session.get_outputs()
        (values,) = self.session.run(None, feed)
        return triton.InferenceResponse([triton.Tensor(output.name, values)])
