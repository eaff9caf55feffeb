"""A request's description, checked once and used for every request that repeats it.

Clients send the same names, shapes and parameters with every frame, and to check them takes
longer than to run a small model.
"""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from npumux.api.encodings import read_encodings
from npumux.api.inputs import check_inputs, check_size, chosen_outputs
from npumux.api.parameters import Parameters
from npumux.config import ClientSettings, Config
from npumux.core.errors import OverLimit
from npumux.core.job import Request, Terms
from npumux.core.model import Batching, Model, Role
from npumux.core.tensors import Array, FixedPoint
from npumux.scheduler.pool import Pool
from npumux_client.messages.inference_pb2 import ModelInferRequest, ModelInferResponse
from npumux_client.tensors import datatype_of

MOST_PLANS = 512
MOST_RESPONSES = 32  # for each plan: one for each engine that answers
LARGEST_KEPT_BYTES = 4096

_UNLISTED_CLIENT = ClientSettings()


class Caller(NamedTuple):
    """What the transport knows of a call."""

    peer: str
    deadline: float = math.inf  # on the monotonic clock


class Plan:
    def __init__(
        self, message: ModelInferRequest, model: Model, config: Config, pool: Pool
    ) -> None:
        """Raises unless the description fits the model."""
        parameters = Parameters(message.parameters)
        parameters.refuse("pixel_format", "send plain tensors")
        encodings = read_encodings(parameters, model)
        self.model = model
        self._pool = pool
        self._client_id = parameters.name("client_id")
        self._most_rows = config.limits.batch
        pin = parameters.number("engine_id") or 0, parameters.number("usb_port_id")
        self._pin = None if pin == (0, None) else pin
        timeout_s = (parameters.number("timeout") or math.inf) / 1e6
        self._timeout_s = min(timeout_s, config.limits.timeout_s)
        client = config.clients.get(self._client_id, _UNLISTED_CLIENT)
        self._other_terms = (
            parameters.number("priority") or client.priority,
            client.weight,
            parameters.name("stream_id"),
            parameters.flag("latest_only"),
            encodings.only,
            encodings.input_encoding,
            encodings.output_dtypes,
        )
        self.output_dtypes = encodings.output_dtypes
        self.outputs = chosen_outputs(message, model)
        self.inputs = check_inputs(message, model, encodings.inputs)
        self.has_typed_contents = any(tensor.contents.ListFields() for tensor in message.inputs)
        self.is_slow_to_read = self.has_typed_contents or any(
            each.size_bytes is None for each in self.inputs
        )
        self.gives_strings = any(model.outputs[at].dtype.hasobject for at, _ in self.outputs)
        self.shared_bytes = sum(each.span.size_bytes for each in self.inputs if each.span)
        check_size(self.shared_bytes, config.limits)
        self.uses_regions = any(x.span for x in self.inputs) or any(y.span for y in self.outputs)
        self._responses: dict[Hashable, bytes] = {}

    def request(
        self,
        inputs: Sequence[Array],
        caller: Caller,
        on_outcome: Callable[[Request], None],
        batch: Sequence[Array] = (),
    ) -> Request:
        model = self.model
        if model.batching is Batching.ROWS and len(inputs[0]) > self._most_rows:
            raise OverLimit(
                f"a batch of {len(inputs[0])} is over the limit of {self._most_rows}; "
                "send it in parts or raise limits.batch"
            )
        terms = Terms(
            self._client_id or caller.peer,
            min(time.monotonic() + self._timeout_s, caller.deadline),
            self._pool.resolve(*self._pin) if self._pin else 0,
            *self._other_terms,
        )
        return Request(model, inputs, terms, on_outcome, batch)

    def answer(self, request: Request) -> tuple[bytes, list[Array]]:
        """The serialised response, which has no id and no contents, and its outputs."""
        every_output = request.outputs()
        arrays = [every_output[output.position] for output in self.outputs]
        if len(request.jobs) > 1:
            return self._describe(request, arrays), arrays
        job = request.jobs[0]
        key = job.engine_id, job.variant, request.scales, *[array.shape for array in arrays]
        if (response := self._responses.get(key)) is None:
            if len(self._responses) >= MOST_RESPONSES:
                self._responses.clear()
            response = self._responses[key] = self._describe(request, arrays)
        return response, arrays

    def _describe(self, request: Request, arrays: Sequence[Array]) -> bytes:
        model = self.model
        response = ModelInferResponse(model_name=model.name, model_version=model.version)
        for (position, _), array in zip(self.outputs, arrays, strict=True):
            name, datatype = model.outputs[position].name, datatype_of(array.dtype)
            tensor = response.outputs.add(name=name, datatype=datatype, shape=array.shape)
            if request.scales:
                _add_scales(tensor, request.scales[position], request, position)
        engine_ids = [job.engine_id for job in request.jobs]
        response.parameters["engine_ids"].string_param = ",".join(map(str, engine_ids))
        response.parameters["simulated"].bool_param = any(map(self._pool.is_simulated, engine_ids))
        if any(job.variant and job.variant.role is not Role.PRIMARY for job in request.jobs):
            response.parameters["fallback"].bool_param = True
        return response.SerializeToString()


class Plans:
    """The plans that were made lately, by their description's bytes."""

    def __init__(self, config: Config, pool: Pool) -> None:
        self._config = config
        self._pool = pool
        self._plans: dict[bytes, Plan] = {}
        pool.events.listeners.add(self._plans.clear)  # or they would keep an unloaded NEF alive

    def get(self, message: ModelInferRequest, model: Model, message_bytes: int) -> Plan:
        """`message` has no id and no raw contents, and had at most `message_bytes` without them."""
        if message_bytes > LARGEST_KEPT_BYTES:
            return Plan(message, model, self._config, self._pool)
        key = message.SerializeToString()
        plan = self._plans.get(key)
        if plan is None or plan.model is not model:
            plan = Plan(message, model, self._config, self._pool)
            if len(self._plans) >= MOST_PLANS:
                self._plans.clear()
            if not plan.has_typed_contents:
                self._plans[key] = plan
        return plan


def _add_scales(
    tensor: ModelInferResponse.InferOutputTensor, fixed: FixedPoint, request: Request, position: int
) -> None:
    tensor.parameters["scales"].string_param = ",".join(map(repr, fixed.scales))
    tensor.parameters["radixes"].string_param = ",".join(map(str, fixed.radixes))
    if len(fixed.scales) > 1:
        assert request.terms.only is not None
        # A NEF's tensor that does not start with an axis of 1 gets its batch axis in front.
        own_shape = request.terms.only.info.outputs[position].shape or ()
        tensor.parameters["quantized_axis"].int64_param = fixed.axis + (own_shape[:1] != (1,))
