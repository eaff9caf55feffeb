import numpy as np
import pytest
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

from npumux_client.tensors import DATATYPES, datatype_of, from_buffer, to_buffer

NUMERIC = [name for name in DATATYPES if name != "BYTES"]


@pytest.mark.parametrize("datatype", DATATYPES)
def test_datatypes_are_named_as_tritonclient_names_them(datatype):
    assert datatype_of(DATATYPES[datatype]) == np_to_triton_dtype(DATATYPES[datatype]) == datatype


@pytest.mark.parametrize("datatype", NUMERIC)
def test_any_shape_order_and_byte_order_makes_the_round_trip(datatype):
    rng = np.random.default_rng(0)
    for _ in range(50):
        shape = rng.integers(0, 4, size=rng.integers(0, 5))
        array = rng.integers(0, 100, size=shape).astype(DATATYPES[datatype])
        for variant in (array, array.T, array.astype(array.dtype.newbyteorder(">"))):
            back = from_buffer(to_buffer(variant), datatype_of(variant.dtype), variant.shape)
            assert (back.dtype, back.shape) == (array.dtype, variant.shape)
            assert np.array_equal(back, variant)


def test_neither_direction_copies():
    array = np.ones((4, 5), np.float32)
    array.flags.writeable = False
    assert np.shares_memory(from_buffer(to_buffer(array), "FP32", [4, 5]), array)


@pytest.mark.parametrize("dtype", [object, str])
def test_strings_are_laid_out_as_tritonclient_does(dtype):
    strings = np.array([["", "naïve"], ["a\0b", "z"]], dtype).T
    encoded = np.array([[text.encode() for text in row] for row in strings], object)

    assert to_buffer(strings) == serialize_byte_tensor(encoded).item()
    assert from_buffer(to_buffer(strings), "BYTES", [2, 2]).tolist() == encoded.tolist()


@pytest.mark.parametrize("array", [np.array(b"ends\0", object), np.empty((0, 3), object)])
def test_a_lone_string_and_no_strings_make_the_round_trip(array):
    back = from_buffer(to_buffer(array), "BYTES", array.shape)
    assert (back.shape, back.tolist()) == (array.shape, array.tolist())


@pytest.mark.parametrize(
    ("content", "datatype", "shape", "complaint"),
    [
        (bytes(7), "FP32", [2], r"expected 8 bytes for FP32 \[2\], got 7"),
        (bytes(4), "FP32", [2**62, 2**62], r"expected \d+ bytes .* got 4"),
        (bytes(4), "FP32", [-1, -1], "negative"),
        (bytes(4), "FP32", [1] * 33, "at most 32 axes, got 33"),
        (bytes(2), "BF16", [1], "unknown datatype 'BF16'; expected BOOL"),
        (bytes(8), "BYTES", [2**40], "expected 1099511627776 elements .* at most 2"),
        (b"\x04\0\0\0abcd", "BYTES", [2], "expected 2 elements .* got 1 whole"),
        (b"\xff\xff\xff\xffa", "BYTES", [1], "expected 1 elements .* got 0 whole"),
        (bytes(9), "BYTES", [2], "1 more bytes"),
    ],
)
def test_contents_that_do_not_fit_say_how(content, datatype, shape, complaint):
    with pytest.raises(ValueError, match=complaint):
        from_buffer(content, datatype, shape)


@pytest.mark.parametrize("array", [np.zeros(2, complex), np.array([1, None])])
def test_what_the_protocol_cannot_carry_is_refused(array):
    with pytest.raises(ValueError, match=r"complex128|must be str or bytes"):
        to_buffer(array)
