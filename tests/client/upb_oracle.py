"""What the wire slicer must agree with: protobuf's own parser, given the whole message."""

from google.protobuf.message import DecodeError

from npumux_client import wire
from npumux_client.messages.inference_pb2 import (
    ModelInferRequest,
    ModelInferResponse,
    ModelStreamInferResponse,
)

# An unknown field, 15, that makes any message large enough to be sliced.
BALLAST = b"\x7a\x80\x80\x01" + b"\xff" * wire.SMALL_MESSAGE_BYTES


def assert_agrees_with_upb(data):
    """Returns how many of the three message types `data` is valid as."""
    return sum(
        _agrees(data, message_type)
        for message_type in (ModelInferRequest, ModelInferResponse, ModelStreamInferResponse)
    )


def _agrees(data, message_type):
    try:
        expected = message_type.FromString(data)
    except DecodeError:
        expected = None
    try:
        actual = _split_and_put_back(data, message_type)
    except DecodeError:
        actual = None
    assert _canonical(actual) == _canonical(expected), f"as {message_type.__name__}"
    return expected is not None


def _split_and_put_back(data, message_type):
    if message_type is ModelStreamInferResponse:
        message, contents = wire.split_stream_reply(data)
        field = message.infer_response.raw_output_contents
    else:
        message, contents = wire.split(data, message_type)
        is_request = message_type is ModelInferRequest
        field = message.raw_input_contents if is_request else message.raw_output_contents
    assert not field
    for content in contents:
        field.append(bytes(content))
    return message


def _canonical(message):
    # Bytes, because a message that holds a NaN is not equal to itself.
    return None if message is None else message.SerializeToString(deterministic=True)
