"""One inference call, from its bytes to its reply. Runs on the event loop."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from google.protobuf.message import DecodeError
from grpc import StatusCode

from npumux.api.inputs import chosen_outputs, read_inputs
from npumux.api.metrics import Metrics
from npumux.api.status import Status, status_of
from npumux.api.terms import Caller, read_terms
from npumux.config import Config
from npumux.core.errors import Cancelled, InvalidRequest, NpumuxError, TooLate
from npumux.core.job import Request
from npumux.core.model import Model, Role
from npumux.repository import Repository
from npumux.scheduler.pool import Pool
from npumux_client import wire
from npumux_client.messages.inference_pb2 import ModelInferRequest, ModelInferResponse
from npumux_client.tensors import datatype_of, to_buffer

# Strings and typed contents are read one element at a time, so large ones go to a thread.
INLINE_DECODE_BYTES = 1 << 16
# gRPC cancels a call by the client's clock, a moment before the deadline passes on ours.
DEADLINE_SLACK_S = 0.02


@dataclass(frozen=True)
class Backstage:
    """The parts of the daemon that the services use."""

    config: Config
    pool: Pool
    repository: Repository
    metrics: Metrics


class Call:
    """`start` leads to exactly one `on_done`. Then either `reply` or `abandon` counts it, once."""

    def __init__(self, backstage: Backstage, on_done: Callable[["Call"], object]) -> None:
        self._backstage = backstage
        self._on_done = on_done
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._model: Model | None = None
        self._request: Request | None = None
        self._error: Exception | None = None
        self._outputs: Sequence[int] = ()
        self._closed = False
        self.id = ""

    async def start(self, data: bytes, caller: Caller) -> None:
        config, pool = self._backstage.config, self._backstage.pool
        try:
            message, contents = _parse(data)
            self.id = message.id
            model = self._backstage.repository.find(message.model_name, message.model_version)
            self._model = model
            terms = read_terms(message.parameters, caller, config, pool)
            self._outputs = chosen_outputs(message, model)
            arguments = message, contents, model, config.limits.batch
            if len(data) > INLINE_DECODE_BYTES and _is_slow_to_read(model, contents):
                inputs = await asyncio.to_thread(read_inputs, *arguments)
            else:
                inputs = read_inputs(*arguments)
            request = Request(model, inputs, terms, self._on_outcome)
            pool.submit(request)
        except Exception as error:
            # Without its traceback, which would keep the message alive until a collection.
            self._error = error.with_traceback(None) if isinstance(error, NpumuxError) else error
            self._on_done(self)
            return
        self._request = request
        self._timer = self._loop.call_later(terms.deadline - time.monotonic(), self._expire)

    def reply(self) -> tuple[ModelInferResponse, list[memoryview]] | Status:
        """The response with its raw contents, or the status of the failure."""
        error = self._error or (self._request.error if self._request else None)
        if error is None:
            try:
                answer = self._answer()
            except Exception as failure:
                error = failure
            else:
                self._close(StatusCode.OK)
                return answer
        status = status_of(error)
        self._close(status.code)
        return status

    def abandon(self) -> None:
        """The client has gone, so what is still queued must not run."""
        request = self._request
        is_late = request and time.monotonic() > request.terms.deadline - DEADLINE_SLACK_S
        error = _too_late() if is_late else Cancelled("the client stopped waiting")
        if request:
            self._backstage.pool.abandon(request, error)
        self._close(status_of(error).code)

    def _on_outcome(self, request: Request) -> None:
        if not self._closed:
            self._loop.call_soon_threadsafe(self._on_done, self)

    def _expire(self) -> None:
        if self._request:
            self._backstage.pool.abandon(self._request, _too_late())

    def _answer(self) -> tuple[ModelInferResponse, list[memoryview]]:
        request = self._request
        assert request is not None
        model, arrays = request.model, request.outputs()
        response = ModelInferResponse(
            model_name=model.name, model_version=model.version, id=self.id
        )
        for position in self._outputs:
            spec = model.outputs[position]
            shape = arrays[position].shape
            response.outputs.add(name=spec.name, datatype=datatype_of(spec.dtype), shape=shape)
        engine_ids = [job.engine_id for job in request.jobs]
        response.parameters["engine_ids"].string_param = ",".join(map(str, engine_ids))
        simulated = any(map(self._backstage.pool.is_simulated, engine_ids))
        response.parameters["simulated"].bool_param = simulated
        if any(job.variant and job.variant.role is not Role.PRIMARY for job in request.jobs):
            response.parameters["fallback"].bool_param = True
        return response, [to_buffer(arrays[position]) for position in self._outputs]

    def _close(self, code: StatusCode) -> None:
        if self._closed:
            return
        self._closed = True
        self._backstage.metrics.count(self._model, code, self._request)
        if self._timer:
            self._timer.cancel()
        if self._request:
            self._request.release()
        self._request = self._timer = None


def _parse(data: bytes) -> tuple[ModelInferRequest, list[memoryview]]:
    try:
        return wire.split(data, ModelInferRequest)
    except DecodeError as error:
        raise InvalidRequest(f"the message is not a ModelInferRequest: {error}") from None


def _is_slow_to_read(model: Model, contents: Sequence[memoryview]) -> bool:
    return not contents or any(spec.dtype == object for spec in model.inputs)


def _too_late() -> TooLate:
    return TooLate("the deadline passed before there was an answer; allow more time")
