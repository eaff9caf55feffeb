"""Reads a request's parameters."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from npumux.config import ClientSettings, Config
from npumux.core.errors import InvalidRequest
from npumux.core.job import Terms
from npumux.scheduler.pool import Pool
from npumux_client.messages.inference_pb2 import InferParameter

MAX_NAME_CHARS = 256

Parameters = Mapping[str, InferParameter]

_UNLISTED_CLIENT = ClientSettings()
# Each would change what the tensors mean, so it cannot be ignored as unknown parameters are.
_UNSUPPORTED = ("pixel_format", "input_encoding", "output_encoding")


class Caller(NamedTuple):
    """What the transport knows of a call."""

    peer: str
    deadline: float | None  # on the monotonic clock


def read_terms(parameters: Parameters, caller: Caller, config: Config, pool: Pool) -> Terms:
    values = {key: _value(parameters[key]) for key in parameters}
    for key in _UNSUPPORTED:
        if key in values:
            raise InvalidRequest(f"the parameter {key} is not supported; send plain tensors")
    client_id = _name(values, "client_id") or caller.peer
    client = config.clients.get(client_id, _UNLISTED_CLIENT)
    timeout_s = (_number(values, "timeout") or float("inf")) / 1e6
    deadline = time.monotonic() + min(timeout_s, config.limits.timeout_s)
    return Terms(
        client_id=client_id,
        deadline=min(deadline, caller.deadline or deadline),
        priority=_number(values, "priority") or client.priority,
        weight=client.weight,
        engine_id=pool.resolve(_number(values, "engine_id") or 0, _number(values, "usb_port_id")),
        stream_id=_name(values, "stream_id"),
        latest_only=_flag(values, "latest_only"),
    )


def _value(parameter: InferParameter) -> object:
    choice = parameter.WhichOneof("parameter_choice")
    return getattr(parameter, choice) if choice else None


def _number(values: Mapping[str, object], key: str) -> int | None:
    value = values.get(key)
    if isinstance(value, str) and value.isdecimal() and len(value) <= 20:
        return int(value)  # some clients can only send text
    if value is None or (type(value) is int and value >= 0):
        return value
    raise InvalidRequest(f"parameter {key}: expected a whole number from 0, got {value!r:.100}")


def _name(values: Mapping[str, object], key: str) -> str:
    value = values.get(key, "")
    if type(value) in (str, int) and len(str(value)) <= MAX_NAME_CHARS:
        return str(value)
    raise InvalidRequest(
        f"parameter {key}: expected text of at most {MAX_NAME_CHARS} characters, got {value!r:.100}"
    )


def _flag(values: Mapping[str, object], key: str) -> bool:
    value = values.get(key, False)
    spelling = str(value).lower()
    if spelling not in ("true", "1", "false", "0"):
        raise InvalidRequest(f"parameter {key}: expected true or false, got {value!r:.100}")
    return spelling in ("true", "1")
