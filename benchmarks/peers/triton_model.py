"""Answers with a corner of its input, or all of it, on Triton's Python back end."""

import json

import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        shape = json.loads(arguments["model_config"])["output"][0]["dims"]
        self._corner = tuple(map(slice, shape))

    def execute(self, requests):
        return [self._answer(request) for request in requests]

    def _answer(self, request):
        x = triton.get_input_tensor_by_name(request, "x").as_numpy()
        return triton.InferenceResponse([triton.Tensor("y", x[self._corner])])
