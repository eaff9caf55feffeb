"""Model files, and the layouts of tensors in NPU memory."""

from dataclasses import replace
from pathlib import Path

from npumux.core.artifact import Artifact
from npumux.core.errors import BadArtifact
from npumux.formats.files import open_model, sha256
from npumux.formats.nef import read_nef_file
from npumux.formats.om import read_om
from npumux.formats.onnx import onnx_digest, read_onnx

__all__ = ["SUFFIXES", "file_digest", "read_artifact"]

SUFFIXES = (".nef", ".onnx", ".om")


def read_artifact(path: Path, *, keep_content: bool = False) -> Artifact:
    """Describe a model file, or raise BadArtifact. `keep_content` keeps a NEF's bytes."""
    with open_model(path) as file:
        match path.suffix.lower():
            case ".nef":
                artifact = read_nef_file(file, keep_content=keep_content)
            case ".onnx":
                artifact = read_onnx(file, path.parent)
            case ".om":
                artifact = read_om(file)
            case _:
                raise BadArtifact(f"unknown kind of file; give one of {', '.join(SUFFIXES)}")
    return replace(artifact, path=path)


def file_digest(path: Path) -> str:
    """The `digest` that `read_artifact` would give now."""
    with open_model(path) as file:
        return onnx_digest(file, path.parent) if path.suffix.lower() == ".onnx" else sha256(file)
