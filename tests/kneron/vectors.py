"""The layout vectors that hold a whole result, each with a model that it could have come from."""

import json
from typing import NamedTuple

import numpy as np

from npumux.core.artifact import ModelInfo
from npumux.core.tensors import FixedPoint, NpuLayout, TensorSpec
from npumux.engines.kneron.chips import BY_PRODUCT_ID, Chip
from tests.support.files import DATA

FOLDER = DATA / "layouts"
NAMES = sorted(path.stem for kind in ("out", "multi") for path in FOLDER.glob(f"{kind}_*.npz"))


class Vector(NamedTuple):
    chip: Chip
    model: ModelInfo
    message: np.ndarray
    values: list[np.ndarray]


def load(name):
    with np.load(FOLDER / f"{name}.npz") as arrays:
        meta = json.loads(str(arrays["meta"]))
        chip = next(c for c in BY_PRODUCT_ID.values() if c.name == meta["chip"].lower())
        nodes = meta.get("nodes", [meta])
        keys = [f"values_{n}" for n in range(len(nodes))] if "nodes" in meta else ["values"]
        model = ModelInfo(inputs=(), outputs=tuple(map(_spec, nodes)))
        return Vector(chip, model, arrays["message"], [arrays[key] for key in keys])


def _spec(node):
    shape, strides = tuple(node["shape"]), node.get("stride_npu")
    layout = NpuLayout(node["layout"], shape, strides=strides and tuple(strides))
    # Not the vector's own scale and radix, which must be taken from the message.
    unit = FixedPoint((1.0,), (0,))
    return TensorSpec("output", np.dtype("float32"), shape, quantisation=unit, npu_layout=layout)
