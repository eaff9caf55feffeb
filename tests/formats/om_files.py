"""Writes small .om files by hand, sharing nothing with the reader."""

import struct

FLOAT32, FLOAT16, UINT8, BFLOAT16 = 1, 2, 4, 27
ORIGINAL_NAMES = "_datadump_original_op_names"


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *values):
    """A protobuf field, once for each value."""
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


def attr(value):
    numbers = {str: 2, int: 3, bool: 5}
    if isinstance(value, list):
        return field(1, b"".join(field(numbers[type(item)], item) for item in value))
    return field(numbers[type(value)], value)


def attrs(number, values):
    entries = (field(1, key) + field(2, attr(value)) for key, value in (values or {}).items())
    return field(number, *entries)


def tensor(shape, dtype=FLOAT32, layout="NCHW", values=None):
    return field(2, dtype) + field(3, field(1, *shape)) + field(4, layout) + attrs(5, values)


def op(name, kind, inputs=(), values=None):
    return field(1, name) + field(2, kind) + field(33, *inputs) + attrs(10, values)


def net_output(tensors, values=None):
    sources = field(24, *["last"] * len(tensors)) + field(25, *range(len(tensors)))
    return op("out", "NetOutput", tensors, values) + sources


def model(*graphs, values=None):
    return field(1, "net") + field(7, *(field(6, *ops) for ops in graphs)) + attrs(11, values)


def om_file(*models, wide=True, weight_bytes=0):
    """The weights come last and are left for the caller to append."""
    body = b""
    for graph in models:
        count, entry = ("<I4x", "<I4x2Q") if wide else ("<I", "<3I")
        body += struct.pack(count, 2) + struct.pack(entry, 1, len(graph), weight_bytes)
        body += struct.pack(entry, 0, 0, len(graph)) + graph
    header = bytearray(256)
    struct.pack_into("<4s2I", header, 0, b"IMOD", 256, 0x20000000)
    struct.pack_into("<I", header, 156, len(models))
    struct.pack_into("<Q" if wide else "<I", header, 184 if wide else 76, len(body) + weight_bytes)
    return bytes(header) + body


def plain_model(values=None):
    ops = [
        op("image", "Data", [tensor([1, 3, 8, 8])]),
        op("conv", "Conv2D", values={ORIGINAL_NAMES: ["conv1", "bn1", "relu1"]}),
        net_output([tensor([1, 10], layout="NHWC")]),
    ]
    return model(ops, values=values)


def geared_model():
    gears = {"_batch_num": 2, "_pred_value_0": [1], "_pred_value_1": [4], "mbatch_dynamic_type": 1}
    shapes = {"_dynamic_output_dims": ["0,0,1,10", "1,0,4,10", "-1,1,7"]}
    root = [
        op("image", "Data", [tensor([4, 3, 8, 8])], {"_mbatch_origin_input_dims": [-1, 3, 8, 8]}),
        op("ascend_mbatch_shape_data", "Data", [tensor([1])]),
        op("case", "Case", values=gears),
        net_output([tensor([4, 10]), tensor([7])], shapes),
    ]
    branch = [op("image_0", "Data", [tensor([1, 3, 8, 8])])]
    return model(root, branch)


def interned_model():
    """Its one interned name is at position 127, the first that needs two digits."""
    tables = {
        "om_compress_version": 1,
        "attr_name_enum": [""] * 127 + [ORIGINAL_NAMES],
        "attrs_use_string_value": [False] * 127 + [True],
        "attr_value_enum": ["relu", "卷积"],
    }
    ops = [op("fused", "Conv2D", values={"\0\1\2": [1, 0]}), net_output([tensor([1])])]
    return model(ops, values=tables)
