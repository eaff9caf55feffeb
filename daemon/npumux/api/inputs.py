"""Checks a request's tensors against the model, and views them as arrays."""

import math
from collections.abc import Sequence

import numpy as np

from npumux.core.errors import InvalidRequest, OverLimit
from npumux.core.model import Batching, Model
from npumux.core.tensors import DYNAMIC, Array, TensorSpec
from npumux_client.messages.inference_pb2 import ModelInferRequest
from npumux_client.tensors import MAX_RANK, datatype_of, from_buffer

Tensor = ModelInferRequest.InferInputTensor

# The field of typed contents that each datatype uses, and the type that the field holds.
_TYPED_FIELDS = {
    "BOOL": ("bool_contents", "?"),
    "INT8": ("int_contents", "i4"),
    "INT16": ("int_contents", "i4"),
    "INT32": ("int_contents", "i4"),
    "INT64": ("int64_contents", "i8"),
    "UINT8": ("uint_contents", "u4"),
    "UINT16": ("uint_contents", "u4"),
    "UINT32": ("uint_contents", "u4"),
    "UINT64": ("uint64_contents", "u8"),
    "FP32": ("fp32_contents", "f4"),
    "FP64": ("fp64_contents", "f8"),
    "BYTES": ("bytes_contents", "O"),
}
# To ignore one of these would give the client something other than what it asked for.
_UNSUPPORTED = {"shared_memory_region": "shared memory", "classification": "classification"}


def read_inputs(
    message: ModelInferRequest, contents: Sequence[memoryview], model: Model, max_batch: int
) -> list[Array]:
    """In the model's order. Raw numeric contents are viewed, not copied."""
    given = _positions(message, model)
    for tensor in message.inputs:
        _refuse_extensions(tensor)
    if contents and len(contents) != len(message.inputs):
        raise InvalidRequest(
            f"expected {len(message.inputs)} raw_input_contents, one for each input, "
            f"got {len(contents)}"
        )
    arrays = [
        _read(spec, message.inputs[position], contents[position] if contents else None)
        for spec, position in zip(model.inputs, given, strict=True)
    ]
    if model.batching is not Batching.WHOLE:
        _check_batch(model, arrays, max_batch)
    return arrays


def chosen_outputs(message: ModelInferRequest, model: Model) -> Sequence[int]:
    """The positions of the outputs that the client wants, in its order."""
    if not message.outputs:
        return range(len(model.outputs))
    names = [spec.name for spec in model.outputs]
    for output in message.outputs:
        _refuse_extensions(output)
        if output.name not in names:
            raise InvalidRequest(
                f"model {model.name!r} has no output {output.name[:100]!r}; "
                f"expected {', '.join(names)}"
            )
    return list(dict.fromkeys(names.index(output.name) for output in message.outputs))


def _positions(message: ModelInferRequest, model: Model) -> list[int]:
    names = [tensor.name for tensor in message.inputs]
    expected = [spec.name for spec in model.inputs]
    if names == [""] and len(expected) == 1:
        return [0]
    if sorted(names) != sorted(expected):
        got = [name[:100] for name in names[:20]]
        raise InvalidRequest(f"model {model.name!r} expected the inputs {expected}, got {got}")
    return [names.index(name) for name in expected]


def _refuse_extensions(tensor: Tensor | ModelInferRequest.InferRequestedOutputTensor) -> None:
    for key in tensor.parameters:
        if key in _UNSUPPORTED:
            raise InvalidRequest(f"{_UNSUPPORTED[key]} is not supported; leave out {key}")


def _read(spec: TensorSpec, tensor: Tensor, raw: memoryview | None) -> Array:
    datatype = datatype_of(spec.dtype)
    if tensor.datatype != datatype:
        raise InvalidRequest(
            f"input {spec.name!r}: expected datatype {datatype}, got {tensor.datatype[:32]!r}"
        )
    shape = tensor.shape[: MAX_RANK + 1]
    if not _fits(shape, spec):
        expected = f"at most {MAX_RANK} axes" if spec.shape is None else list(spec.shape)
        raise InvalidRequest(f"input {spec.name!r}: expected shape {expected}, got {shape}")
    try:
        if raw is None:
            return _from_typed(tensor, spec, shape)
        if tensor.HasField("contents") and tensor.contents.ListFields():
            raise ValueError("expected typed contents or raw_input_contents, got both")
        return from_buffer(raw, datatype, shape)
    except ValueError as error:
        raise InvalidRequest(f"input {spec.name!r}: {error}") from None


def _fits(shape: Sequence[int], spec: TensorSpec) -> bool:
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        return False
    return spec.shape is None or (
        len(shape) == len(spec.shape)
        and all(want in (got, DYNAMIC) for got, want in zip(shape, spec.shape, strict=True))
    )


def _from_typed(tensor: Tensor, spec: TensorSpec, shape: list[int]) -> Array:
    if tensor.datatype not in _TYPED_FIELDS:
        raise ValueError(f"{tensor.datatype} has no typed contents; use raw_input_contents")
    field, held_as = _TYPED_FIELDS[tensor.datatype]
    values = getattr(tensor.contents, field)
    if len(values) != math.prod(shape):
        raise ValueError(
            f"expected {math.prod(shape)} values in {field} for shape {shape}, got {len(values)}"
        )
    wide = np.fromiter(values, held_as, len(values))
    narrow = wide.astype(spec.dtype, copy=False)
    if narrow is not wide and not np.array_equal(narrow, wide):
        raise ValueError(f"{wide[narrow != wide][0]} is out of range for {tensor.datatype}")
    return narrow.reshape(shape)


def _check_batch(model: Model, arrays: Sequence[Array], max_batch: int) -> None:
    by_rows = model.batching is Batching.ROWS
    lengths = {
        spec.name: len(array)
        for spec, array in zip(model.inputs, arrays, strict=True)
        if by_rows or any(spec.axis_names[:1])
    }
    if len(set(lengths.values())) > 1:
        raise InvalidRequest(f"expected the same batch size for every input, got {lengths}")
    if by_rows and not len(arrays[0]):
        raise InvalidRequest("expected a batch of at least 1, got an empty one")
    if by_rows and len(arrays[0]) > max_batch:
        raise OverLimit(
            f"a batch of {len(arrays[0])} is over the limit of {max_batch}; "
            "send it in parts or raise limits.batch"
        )
