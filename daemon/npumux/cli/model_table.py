"""The table that `inspect` and `info` print, from entries shaped like message ModelInfo."""

from collections.abc import Mapping, Sequence
from typing import Any

from npumux.cli.terminal import engines_text, print_table, say, shape_text


def print_models(models: Sequence[Mapping[str, Any]]) -> None:
    for index, model in enumerate(models):
        if index:
            say()
        say(_title(model))
        print_table(
            ["", "NAME", "DTYPE", "SHAPE", "LAYOUT", "SCALE", "RADIX", "ZERO"],
            [_tensor_row("in", tensor) for tensor in model["inputs"]]
            + [_tensor_row("out", tensor) for tensor in model["outputs"]],
        )


def _title(model: Mapping[str, Any]) -> str:
    made_for = "" if model["target"] == model["format"] else f" for {model['target']}"
    facts = [model["format"].upper() + made_for]
    if model.get("model_id") is not None:
        facts.append(f"model id {model['model_id']}")
    if model.get("artifact_crc") is not None:
        facts.append(f"CRC {model['artifact_crc']:#010x}")
    if "engine_ids" in model:
        facts.append(f"on {engines_text(model['engine_ids'])}")
    return f"{model['name']}: {', '.join(facts)}"


def _tensor_row(direction: str, tensor: Mapping[str, Any]) -> list[object]:
    return [
        direction,
        tensor["name"],
        tensor["dtype"],
        shape_text(tensor.get("shape")),
        tensor.get("layout"),
        _span(tensor.get("scales")),
        _span(tensor.get("radixes")),
        _span(tensor.get("zero_points")),
    ]


def _span(values: Sequence[float] | None) -> str:
    """The one value, or the least and the greatest where channels differ."""
    if not values:
        return ""
    least, greatest = min(values), max(values)
    return f"{least:.6g}" if least == greatest else f"{least:.3g}..{greatest:.3g}"
