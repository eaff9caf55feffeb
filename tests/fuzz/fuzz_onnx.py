"""python -m tests.fuzz.fuzz_onnx -max_total_time=60"""

from onnx import TensorProto

from tests.formats.onnx_files import quantised, small_cnn
from tests.fuzz.model_files import fuzz, read_every_view


def with_external_scale():
    """The file names itself as its external data, since it is alone in its folder."""
    proto = quantised()
    scale = proto.graph.initializer[0]
    scale.data_location = TensorProto.EXTERNAL
    for key, value in {"location": "model.onnx", "offset": "8", "length": "4"}.items():
        scale.external_data.add(key=key, value=value)
    return proto


def too_big_to_parse_whole():
    proto = small_cnn()
    proto.graph.node[0].doc_string = "x" * 16400
    return proto


if __name__ == "__main__":
    protos = [small_cnn(), quantised(), with_external_scale(), too_big_to_parse_whole()]
    fuzz(".onnx", [proto.SerializeToString() for proto in protos], read_every_view)
