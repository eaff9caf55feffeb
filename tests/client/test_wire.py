import random
import tracemalloc

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from npumux_client import tensors, wire
from npumux_client.messages.inference_pb2 import (
    ModelInferRequest,
    ModelInferResponse,
    ModelStreamInferResponse,
)
from tests.client.upb_oracle import BALLAST, assert_agrees_with_upb

SIZES = [0, 1, 127, 128, 16_383, 16_384, 2**21]  # where a length gets one byte longer


def varint(value, width=0):
    groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    groups += [0] * (width - len(groups))
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def random_field(rng, depth=0):
    """Any wire type under any number, now and then spelled with more bytes than it needs."""

    def number(value):
        return varint(value, rng.choice([0] * 40 + [2, 5, 6, 10, 11]))

    field = rng.choice([1, 2, 2, 3, 4, 5, 6, 6, 6, 7, 7, 7, 9, 300])
    wire_type = rng.choice([0, 1, 2, 2, 2, 2, 2, 3, 5])
    nested = [random_field(rng, depth + 1) for _ in range(rng.randrange(3) if depth < 2 else 0)]
    payload = rng.choice([b"", b"text", rng.randbytes(5), b"".join(nested), b"".join(nested)])
    body = {
        0: number(rng.getrandbits(64)),
        1: rng.randbytes(8),
        2: number(len(payload)) + payload,
        3: b"".join(nested) + number(field << 3 | 4),
        5: rng.randbytes(4),
    }
    return number(field << 3 | wire_type) + body[wire_type]


def damaged(rng, data):
    at = rng.randrange(len(data))
    return rng.choice([data[:at], data[:at] + rng.randbytes(1) + data[at + 1 :]])


@pytest.mark.parametrize("seed", range(4))
def test_split_agrees_with_upb_on_odd_and_damaged_messages(seed):
    rng = random.Random(seed)
    valid = []
    for _ in range(600):
        data = b"".join(random_field(rng) for _ in range(rng.randint(1, 5)))
        if rng.random() < 0.4:
            data = damaged(rng, data)
        wrapped = b"\x12" + varint(len(BALLAST + data)) + BALLAST + data
        for message in (data, BALLAST + data, data + BALLAST, wrapped):
            valid.append(assert_agrees_with_upb(message) > 0)
    assert 0.2 < np.mean(valid) < 0.9  # both outcomes were really tried


@pytest.mark.parametrize("size", SIZES)
def test_join_writes_what_upb_writes(size):
    contents = [random.Random(size).randbytes(size), b"", b"last"]
    request = ModelInferRequest(id="7", raw_input_contents=contents)
    response = ModelInferResponse(id="7", raw_output_contents=contents)
    reply = ModelStreamInferResponse(infer_response=response)
    header = ModelInferResponse(id="7").SerializeToString()

    assert wire.join(ModelInferRequest(id="7"), contents) == request.SerializeToString()
    assert wire.join(ModelInferResponse(id="7"), contents) == response.SerializeToString()
    assert wire.join_reply(header, contents) == response.SerializeToString()
    assert wire.join_stream_reply(header, contents) == reply.SerializeToString()


def test_large_contents_are_views_of_the_message():
    content = tensors.to_buffer(np.ones(100_000, np.float32))
    request = wire.join(ModelInferRequest(), [content])
    reply = wire.join_stream_reply(b"", [content])

    assert wire.split(request, ModelInferRequest)[1][0].obj is request
    assert wire.split_stream_reply(reply)[1][0].obj is reply


@pytest.mark.parametrize(
    "field", [b"\x3a\x00", b"\x3a\x01x", b"\x2a\x00", b"\x78\x01", b"\x7b\x7c"]
)
def test_millions_of_tiny_fields_are_refused_in_little_memory(field):
    data = field * 5_000_000
    tracemalloc.start()
    try:
        with pytest.raises(DecodeError, match="more than 8192 fields"):
            wire.split(data, ModelInferRequest)
        assert tracemalloc.get_traced_memory()[1] < len(data)
    finally:
        tracemalloc.stop()


def test_a_message_at_the_field_limit_is_read():
    _, contents = wire.split(b"\x3a\x01x" * wire.MAX_FIELDS, ModelInferRequest)
    assert contents == [b"x"] * wire.MAX_FIELDS
