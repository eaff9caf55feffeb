"""Tells which inputs are images, and in what axis order, from how the graph uses them."""

from collections import defaultdict
from typing import Any

# ONNX defines these on NCHW tensors only.
CHANNELS_FIRST = {"Conv", "ConvInteger", "ConvTranspose", "QLinearConv", "MaxPool", "AveragePool"}
KEEP_AXES = {
    *("Add", "Sub", "Mul", "Div", "Cast", "Clip", "Identity", "Pad"),
    *("BatchNormalization", "QuantizeLinear", "DequantizeLinear"),
}
MAX_STEPS = 16


def axis_orders(graph: Any) -> dict[str, str]:
    """Such as "NHWC", for each input of rank 4 whose path to a convolution can be followed."""
    readers = defaultdict(list)
    for node in graph.nodes:
        if node.inputs and node.outputs:
            readers[node.inputs[0]].append(node)
    images = (value.name for value in graph.inputs if len(value.type.tensor.shape.axes) == 4)
    return {name: order for name in images if (order := _follow(name, readers))}


def _follow(name: str, readers: dict[str, list[Any]]) -> str | None:
    axes = [0, 1, 2, 3]  # the input's axis that each axis of the current tensor is
    for _ in range(MAX_STEPS):
        node = next((node for node in readers[name] if node.op_type != "Shape"), None)
        if node is None:
            break
        if node.op_type in CHANNELS_FIRST:
            return "".join("NCHW"[axes.index(axis)] for axis in range(4))
        if node.op_type == "Transpose":
            permutation = node.attributes[0].integers if node.attributes else [3, 2, 1, 0]
            if sorted(permutation) != [0, 1, 2, 3]:
                break
            axes = [axes[axis] for axis in permutation]
        elif node.op_type not in KEEP_AXES:
            break
        name = node.outputs[0]
    return None
