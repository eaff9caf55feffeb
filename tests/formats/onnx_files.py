"""Small ONNX models, built with the onnx package."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def value(name, shape=(1, 4), element_type=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element_type, shape)


def model(nodes, inputs, outputs, **constants):
    tensors = [
        each if isinstance(each, TensorProto) else numpy_helper.from_array(np.asarray(each), name)
        for name, each in constants.items()
    ]
    graph = helper.make_graph(nodes, "net", inputs, outputs, tensors)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def small_cnn(seed=0):
    random = np.random.default_rng(seed)
    nodes = [
        node("Conv", ["image", "weights"], ["a"], "conv1"),
        node("BatchNormalization", ["a", "ones", "ones", "ones", "ones"], ["b"], "bn1"),
        node("Relu", ["b"], ["c"], "relu1"),
        node("GlobalAveragePool", ["c"], ["scores"]),
    ]
    return model(
        nodes,
        [value("image", ["batch", 3, 6, 8])],
        [value("scores", ["batch", 4, 1, 1])],
        weights=random.random((4, 3, 3, 3), np.float32),
        ones=np.ones(4, np.float32),
    )


def quantised(scale=0.5):
    """int8 in, with one scale; uint8 out, with one for each column."""
    return model(
        [
            node("DequantizeLinear", ["x", "x_scale", "x_zero"], ["real"]),
            node("QuantizeLinear", ["real", "y_scale", "y_zero"], ["y"], axis=-1),
        ],
        [value("x", [1, 2], TensorProto.INT8)],
        [value("y", [1, 2], TensorProto.UINT8)],
        x_scale=helper.make_tensor("x_scale", TensorProto.FLOAT, [], [scale]),
        x_zero=helper.make_tensor("x_zero", TensorProto.INT8, [], [-3]),
        y_scale=np.float32([0.25, 2]),
        y_zero=np.uint8([128, 7]),
    )


def saved(folder, proto, name="model.onnx"):
    path = folder / name
    path.write_bytes(proto.SerializeToString())
    return path
