"""Fuzz the wire slicer against protobuf's parser, and the tensor reader behind it.

python -m tests.fuzz.fuzz_wire -max_total_time=60
"""

import sys
from contextlib import suppress

import atheris
from google.protobuf.message import DecodeError

with atheris.instrument_imports(include=["npumux_client"]):
    from npumux_client import tensors, wire
    from npumux_client.messages.inference_pb2 import ModelInferRequest
    from tests.client.upb_oracle import BALLAST, assert_agrees_with_upb


def check(data):
    assert_agrees_with_upb(BALLAST + data)
    assert_agrees_with_upb(data + BALLAST)
    with suppress(DecodeError):
        request, contents = wire.split(data, ModelInferRequest)
        for tensor, content in zip(request.inputs, contents, strict=False):
            check_round_trip(content, tensor.datatype, tensor.shape)
    check_round_trip(data[1:], "BYTES", data[:1])


def check_round_trip(content, datatype, shape):
    try:
        array = tensors.from_buffer(content, datatype, shape)
    except ValueError:
        return
    assert tensors.to_buffer(array) == content


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
