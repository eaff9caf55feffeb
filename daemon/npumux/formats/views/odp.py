"""OpenDataPlane's odp_ml_model_info_t."""

from collections.abc import Iterable
from typing import Any

from npumux.core.artifact import Artifact
from npumux.core.tensors import TensorSpec
from npumux.formats.views.identity import interface_version, model_at, model_version


def odp_view(name: str, artifact: Artifact, index: int, engine_id: int) -> dict[str, Any]:
    """The model at `index` of the artifact called `name`."""
    model_name, model = model_at(name, artifact, index)
    input_bit, output_bit = _quantised(model.inputs), _quantised(model.outputs)
    return {
        "name": model_name,
        "model_version": model_version(artifact),
        "interface_version": interface_version(model),
        "engine_id": engine_id,
        "index": index,
        "num_inputs": len(model.inputs),
        "num_outputs": len(model.outputs),
        "input_quant_info": input_bit,
        "output_quant_info": output_bit,
        "aux": input_bit | output_bit << 1,
    }


def _quantised(specs: Iterable[TensorSpec]) -> int:
    return int(any(spec.quantisation and spec.quantisation.scales for spec in specs))
