"""Converts between real values in ONNX order and the bytes of a Kneron NPU."""

from npumux.formats.layouts.codec import NpuTensor, TensorCodec, stored_form

__all__ = ["NpuTensor", "TensorCodec", "stored_form"]
