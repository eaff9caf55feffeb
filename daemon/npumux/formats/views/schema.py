"""Our own schema: what `inspect --format json` prints."""

from typing import Any

from npumux.core.artifact import Artifact, ModelInfo
from npumux.core.errors import BadArtifact
from npumux.core.tensors import Affine, FixedPoint, TensorSpec
from npumux.formats.layouts import stored_form
from npumux.formats.views.identity import interface_version, model_names, model_uuid, model_version


def summary(name: str, artifact: Artifact) -> dict[str, Any]:
    named_models = zip(model_names(name, artifact), artifact.models, strict=True)
    return present(
        {
            "name": name,
            "format": artifact.format,
            "target": artifact.target,
            "digest": artifact.digest,
            "artifact_crc": artifact.checksum,
            "locked_to": artifact.locked_to,
            "simulated": artifact.simulated,
            **artifact.facts,
            "models": [_model(each, artifact, model) for each, model in named_models],
        }
    )


def present(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that have a value."""
    return {key: value for key, value in fields.items() if value not in (None, "", [])}


def quantisation_fields(spec: TensorSpec) -> dict[str, Any]:
    quantisation = spec.quantisation
    if quantisation is None:
        return {}
    fields: dict[str, Any] = {"scales": list(quantisation.scales)}
    match quantisation:
        case FixedPoint(radixes=radixes):
            fields["radixes"] = list(radixes)
        case Affine(zero_points=zero_points, stored_dtype=stored_dtype):
            fields |= {"zero_points": list(zero_points), "stored_dtype": stored_dtype}
    if len(quantisation.scales) > 1:
        fields["quantized_axis"] = quantisation.axis
    return present(fields)


def _model(name: str, artifact: Artifact, model: ModelInfo) -> dict[str, Any]:
    gears = model.gears
    fields = {
        "name": name,
        "format": artifact.format,
        "target": artifact.target,
        "model_id": model.model_id,
        "artifact_crc": artifact.checksum,
        "uuid": model_uuid(artifact, model),
        "model_version": model_version(artifact),
        "interface_version": interface_version(model),
        **model.facts,
        "max_result_bytes": model.max_result_bytes,
        "gears": gears and {"kind": gears.kind, "choices": list(map(list, gears.choices))},
        "omitted_outputs": list(model.omitted_outputs),
    }
    return present(fields) | {
        "inputs": [tensor_summary(spec) | _stored(artifact, spec) for spec in model.inputs],
        "outputs": [tensor_summary(spec) | _stored(artifact, spec) for spec in model.outputs],
    }


def _stored(artifact: Artifact, spec: TensorSpec) -> dict[str, Any]:
    try:
        stored = stored_form(artifact.target, spec)
    except BadArtifact:
        return {}
    return {"stored_dtype": stored.dtype.name, "packed_bytes": stored.size_bytes}


def tensor_summary(spec: TensorSpec) -> dict[str, Any]:
    layout = spec.npu_layout
    details = {
        "axis_names": list(spec.axis_names),
        "layout": layout.name if layout else spec.axis_order,
        "npu_shape": layout and list(layout.shape),
        "npu_strides": layout and list(layout.strides or ()),
        **quantisation_fields(spec),
        **spec.facts,
    }
    shape = None if spec.shape is None else list(spec.shape)
    return {"name": spec.name, "dtype": spec.dtype.name, "shape": shape, **present(details)}
