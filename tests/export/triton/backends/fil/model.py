"""Stands in for Triton's FIL backend, which on a CPU calls Treelite's predictor as this does."""

import json
from pathlib import Path

import treelite
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        settings = {key: value["string_value"] for key, value in config["parameters"].items()}
        assert (settings["model_type"], settings["is_classifier"]) == (
            "treelite_checkpoint",
            "false",
        )
        folder = Path(args["model_repository"], args["model_version"])
        self.trees = treelite.Model.deserialize(folder / "checkpoint.tl")
        assert config["input"][0]["dims"] == [self.trees.num_feature]

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        rows = triton.get_input_tensor_by_name(request, "input__0").as_numpy()
        scores = treelite.gtil.predict(self.trees, rows, nthread=1).reshape(len(rows), -1)
        return triton.InferenceResponse([triton.Tensor("output__0", scores)])
