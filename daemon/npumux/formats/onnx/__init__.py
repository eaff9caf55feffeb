"""ONNX files, read with neither the onnx package nor a runtime."""

from npumux.formats.onnx.model import onnx_digest, read_onnx

__all__ = ["onnx_digest", "read_onnx"]
