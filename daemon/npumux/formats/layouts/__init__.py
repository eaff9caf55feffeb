"""Converts between real values in ONNX order and the bytes of a Kneron NPU."""

from npumux.formats.layouts.codec import NpuTensor, TensorCodec

__all__ = ["NpuTensor", "TensorCodec"]
