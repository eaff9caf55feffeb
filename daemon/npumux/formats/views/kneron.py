"""The descriptor that Kneron PLUS 3.1.1 prints for a NEF. Its keys are in the vendor's order."""

import math
from collections.abc import Iterable
from typing import Any

from npumux.core.artifact import Artifact, ModelInfo
from npumux.core.errors import InvalidRequest
from npumux.core.tensors import FixedPoint, NpuLayout, Shape, TensorSpec

DESCRIPTOR_MAGIC = 0x5AA55AA5
CHIP = "ModelTargetChip.KP_MODEL_TARGET_CHIP_"
LAYOUT = "ModelTensorDataLayout.KP_MODEL_TENSOR_DATA_LAYOUT_"
SHAPE_VERSION = "ModelTensorShapeInformationVersion.KP_MODEL_TENSOR_SHAPE_INFO_VERSION_"
QUANTISATION_VERSION = "QuantizationParametersVersion.KP_MODEL_QUANTIZATION_PARAMS_VERSION_1"
DTYPE = "DataType.KP_DTYPE_"


def kneron_view(artifact: Artifact) -> dict[str, Any]:
    if artifact.format != "nef":
        raise InvalidRequest(
            f"the kneron view describes NEF files, and this is an .{artifact.format} model; "
            "ask for json, odp or lre"
        )
    facts = artifact.facts  # a dongle's report has none, and the vendor then prints blanks too
    return {
        "magic": _hexadecimal(DESCRIPTOR_MAGIC),
        "metadata": {
            "kn_number": _hexadecimal(facts.get("kn_number", 0)),
            "toolchain_version": facts.get("toolchain_version", ""),
            "compiler_version": facts.get("compiler_version", ""),
            "nef_schema_version": _version(facts.get("schema_version")),
            "platform": facts.get("platform", ""),
        },
        "target_chip": CHIP + artifact.target.upper(),
        "crc": _hexadecimal(artifact.checksum or 0),
        "models": _numbered(_model(artifact.target, model) for model in artifact.models),
    }


def _model(target: str, model: ModelInfo) -> dict[str, Any]:
    facts = model.facts
    version = facts.get("version_in_kneron_plus", facts.get("declared_version", 0))
    return {
        "target_chip": CHIP + facts.get("chip", target).upper(),
        "version": _hexadecimal(version),
        "id": model.model_id,
        "input_nodes": _numbered(_node(*each) for each in enumerate(model.inputs)),
        "output_nodes": _numbered(_node(*each) for each in enumerate(model.outputs)),
        "setup_schema_version": _version(facts.get("setup_schema_version")),
        "setup_file_schema_version": _version(facts.get("setup_file_schema_version")),
        "max_raw_out_size": model.max_result_bytes,
    }


def _node(index: int, spec: TensorSpec) -> dict[str, Any]:
    layout, fixed = spec.npu_layout, spec.quantisation
    if not (layout and spec.shape and isinstance(fixed, FixedPoint)):
        raise TypeError(f"{spec.name} is not a NEF's tensor")
    dtype = DTYPE + fixed.scale_dtype.replace("float64", "double64").upper()
    pairs = (
        {"scale": {"dtype": dtype, "value": scale}, "radix": radix}
        for scale, radix in zip(fixed.scales, fixed.radixes, strict=True)
    )
    return {
        "index": index,
        "name": "" if spec.unnamed else spec.name,
        "data_layout": LAYOUT + layout.name,
        "tensor_shape_info": _shape_info(layout, spec.shape),
        "quantization_parameters": {
            "version": QUANTISATION_VERSION,
            "data": {
                # Before KL730 the vendor counts NPU axes, of which channels are always the second.
                "quantized_axis": 1 if layout.strides is None else fixed.axis,
                "quantized_fixed_point_descriptor_list": _numbered(pairs),
            },
        },
    }


def _shape_info(layout: NpuLayout, shape: Shape) -> dict[str, Any]:
    if layout.strides is None:
        return {
            "version": SHAPE_VERSION + "1",
            "data": {
                "shape_npu": list(layout.shape),
                "shape_onnx": list(shape),
                "axis_permutation_onnx_to_npu": list(layout.permutation or ()),
            },
        }
    return {
        "version": SHAPE_VERSION + "2",
        "data": {
            "shape": list(shape),
            "stride_onnx": [math.prod(shape[axis + 1 :]) for axis in range(len(shape))],
            "stride_npu": list(layout.strides),
        },
    }


def _numbered(items: Iterable[Any]) -> dict[str, Any]:
    return {str(index): item for index, item in enumerate(items)}


def _hexadecimal(number: int) -> str:
    return f"0x{number:X}"


def _version(dotted: str | None) -> dict[str, str]:
    return {"version": dotted or "0.0.0"}
