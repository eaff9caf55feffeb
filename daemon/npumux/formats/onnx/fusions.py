"""Which of a model's nodes ONNX Runtime fuses, found by comparing graphs before and after."""

from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from npumux.core.errors import BadArtifact
from npumux.formats.onnx.graph import read_model


def fused_nodes(file: BufferedReader, path: Path) -> Iterator[tuple[str, str, list[str]]]:
    """The name and type of each optimised node, and the original nodes that it stands for."""
    nodes = list(read_model(file).graph.nodes)
    names = [node.name or f"{node.op_type}_{position}" for position, node in enumerate(nodes)]
    writers = {name: position for position, node in enumerate(nodes) for name in node.outputs}
    writers.pop("", None)  # an optional output that is not wanted

    optimised = _optimised_graph(path)
    surviving = {name for node in optimised.nodes for name in node.outputs}
    surviving |= {value.name for value in (*optimised.inputs, *optimised.initialisers)}
    for position, node in enumerate(optimised.nodes):
        # Walk back from the node's outputs, as far as tensors that the optimised graph still has.
        origins: set[int] = set()
        pending = list(node.outputs)
        while pending:
            writer = writers.get(pending.pop())
            if writer is not None and writer not in origins:
                origins.add(writer)
                pending += [name for name in nodes[writer].inputs if name not in surviving]
        original_names = [names[origin] for origin in sorted(origins)]
        made_up = original_names[0] if len(origins) == 1 else f"{node.op_type}_fused_{position}"
        yield node.name or made_up, node.op_type, original_names


def _optimised_graph(path: Path) -> Any:
    import onnxruntime  # slow to import, and no other question about a file needs it

    with TemporaryDirectory(prefix="npumux-") as folder:
        saved = Path(folder, "optimised.onnx")
        options = onnxruntime.SessionOptions()
        # The level above this one renames tensors, which leaves nothing to compare by.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        # So does the rewrite of int8 tensors to uint8, which the runtime makes on x86.
        options.add_session_config_entry("session.qdqisint8allowed", "1")
        options.optimized_model_filepath = str(saved)
        # With its weights inside, a model over 2 GiB could not be saved.
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "weights"
        )
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # what goes wrong is in the exception
        try:
            onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors have no base class of their own
            raise BadArtifact(f"ONNX Runtime refuses it ({error}); export it again") from None
        with saved.open("rb") as file:
            return read_model(file).graph
