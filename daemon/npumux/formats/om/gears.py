"""Gears: the few shapes for which an .om model was compiled, each as a branch of a Case."""

import re
from collections import defaultdict
from typing import Any

from npumux.core.artifact import Gears
from npumux.core.tensors import DYNAMIC, Shape
from npumux.formats.files import damaged
from npumux.formats.om.graph import Model

KINDS = {1: "batch", 2: "image_size", 3: "dims"}
MAX_GEARS = 1024


def read_gears(model: Model) -> Gears | None:
    for op in model.root_ops:
        if op.type == "Case" and "_batch_num" in (attrs := model.attrs_of(op)):
            count = attrs.integer("_batch_num") or 0
            choices = [attrs.integers(f"_pred_value_{n}") for n in range(min(count, MAX_GEARS))]
            if len(choices) != count or not choices or not all(choices):
                raise damaged(f"it promises {count} gears but does not list each one")
            kind = KINDS.get(attrs.integer("mbatch_dynamic_type") or 0, "dims")
            return Gears(kind, tuple(choices))
    return None


def geared_output_shapes(model: Model, net_output: Any) -> list[Shape]:
    """An output's descriptor has the largest gear's shape. Here the axes that vary are DYNAMIC."""
    by_output = defaultdict(list)
    for text in model.attrs_of(net_output).texts("_dynamic_output_dims"):
        # The gear, the output's index, then the output's shape in that gear.
        numbers = [int(number) for number in re.findall("-?[0-9]{1,18}", text)]
        if len(numbers) >= 2:
            by_output[numbers[1]].append(numbers[2:])

    shapes = []
    for index, tensor in enumerate(net_output.inputs):
        rank = len(tensor.shape.dims)
        in_gears = [shape for shape in by_output[index] if len(shape) == rank]
        lengths = [{shape[axis] for shape in in_gears} for axis in range(rank)]
        shapes.append(tuple(each.pop() if len(each) == 1 else DYNAMIC for each in lengths))
    return shapes
