"""Trains the demo's digit classifier, and writes its files into daemon/npumux/demo.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from npumux import demo
from npumux.simulator.pack import pack

BRIGHTEST = 16


def split_digits():
    """Training images, held-out images, and the labels of each. Pixels run from 0 to 1."""
    digits = load_digits()
    images = (digits.images[:, np.newaxis] / BRIGHTEST).astype(np.float32)
    return train_test_split(
        images, digits.target, test_size=0.3, stratify=digits.target, random_state=0
    )


def to_onnx(network):
    weights = dict(zip(("w1", "w2"), network.coefs_, strict=True))
    weights |= zip(("b1", "b2"), network.intercepts_, strict=True)
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["image"], ["pixels"], name="flatten"),
            helper.make_node("Gemm", ["pixels", "w1", "b1"], ["hidden"], name="dense1"),
            helper.make_node("Relu", ["hidden"], ["active"], name="relu1"),
            helper.make_node("Gemm", ["active", "w2", "b2"], ["logits"], name="dense2"),
        ],
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 10])],
        [
            numpy_helper.from_array(array.astype(np.float32), name)
            for name, array in weights.items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def save_picture(digit):
    pixels = np.rint(digit * 255).astype(np.uint8)
    Image.fromarray(pixels.repeat(8, axis=0).repeat(8, axis=1)).save(demo.PICTURE)


def main():
    train, held_out, train_labels, held_out_labels = split_digits()
    network = MLPClassifier(hidden_layer_sizes=(64,), alpha=0.01, max_iter=1000, random_state=0)
    network.fit(train.reshape(len(train), -1), train_labels)
    accuracy = network.score(held_out.reshape(len(held_out), -1), held_out_labels)
    print(f"accuracy on {len(held_out)} held-out digits: {accuracy:.2%}")
    onnx.save(to_onnx(network), demo.ONNX)
    demo.NEF.write_bytes(pack(demo.ONNX, "kl520", train))
    np.save(demo.SAMPLE, held_out[:1])
    save_picture(held_out[0, 0])


if __name__ == "__main__":
    main()
