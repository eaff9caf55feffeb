"""ONNX Runtime: each instance is one engine, with its own session of every ONNX model."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from npumux.core.artifact import Artifact
from npumux.core.engine import Device, Work
from npumux.core.errors import BadArtifact, BadSetup, InvalidRequest, JobFailed
from npumux.core.tensors import Array
from npumux.formats import file_digest

KIND = "onnxruntime"
CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4  # errors reach the client or our own log, so the runtime need not print them


@dataclass(frozen=True)
class Instance:
    provider: str = CPU
    provider_options: Mapping[str, str] = field(default_factory=dict)
    threads: int | None = None  # by default the instances share the cores evenly


def place_of(instance_number: int) -> str:
    return f"instance {instance_number}"


class OnnxRuntimeBackend:
    def __init__(self, instances: Sequence[Instance]) -> None:
        self._instances = {place_of(number): each for number, each in enumerate(instances, start=1)}
        for provider in {instance.provider for instance in instances} - {CPU}:
            import onnxruntime

            if provider not in (installed := onnxruntime.get_available_providers()):
                raise BadSetup(
                    f"this ONNX Runtime has no provider {provider!r}; "
                    f"install a build that has it, or choose from {', '.join(installed)}"
                )

    def ensure_instance(self) -> None:
        """If there is no instance, the next scan finds one on the CPU."""
        self._instances = self._instances or {place_of(1): Instance()}

    def scan(self) -> Sequence[Device]:
        return [Device(KIND, place, each.provider) for place, each in self._instances.items()]

    def engine(self, device: Device) -> "OnnxRuntimeEngine":
        instance = self._instances[device.place]
        share = max(1, len(os.sched_getaffinity(0)) // len(self._instances))
        return OnnxRuntimeEngine(instance, instance.threads or share)

    def close(self) -> None:
        """Its engines wait only for jobs, which the pool cancels."""


class _Session(NamedTuple):
    run: Callable[[list[str], dict[str, Array], Any], list[Array]]
    inputs: list[str]
    outputs: list[str]


class OnnxRuntimeEngine:
    slots = 1
    exclusive = False

    def __init__(self, instance: Instance, threads: int) -> None:
        self._instance = instance
        self._threads = threads
        self._sessions: dict[str, _Session] = {}
        self._lock = Lock()  # guards the two below
        self._runs: dict[Work, Any] = {}
        self._spare_options: Any = None  # new ones would double the time of a small model

    def accepts(self, artifact: Artifact) -> bool:
        return artifact.format == "onnx"

    def open(self, *, reboot: bool) -> Sequence[Artifact]:
        return ()

    def load(self, artifact: Artifact) -> None:
        import onnxruntime

        assert artifact.path is not None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = _FATAL_ONLY
        # Spinning between jobs would take the cores from the other engines and from gRPC.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        provider = self._instance.provider
        try:
            session = onnxruntime.InferenceSession(
                artifact.path,
                options,
                providers=[(provider, dict(self._instance.provider_options))],
                enable_fallback=False,
            )
        except Exception as error:  # its errors share no base class
            raise BadArtifact(f"{_one_line(error)}; export the model again") from error
        if provider not in session.get_providers():
            raise BadArtifact(f"{provider} did not start; check its libraries and options")
        if file_digest(artifact.path) != artifact.digest:
            raise BadArtifact("the file has changed since it was read; run `npumux load` for it")
        (model,) = artifact.models
        inputs, outputs = ([spec.name for spec in side] for side in (model.inputs, model.outputs))
        self._sessions[artifact.digest] = _Session(session.run, inputs, outputs)

    def unload(self, artifact: Artifact) -> None:
        self._sessions.pop(artifact.digest, None)

    def run(self, work: Work) -> None:
        session = self._sessions[work.artifact.digest]
        feeds = dict(zip(session.inputs, map(_as_feed, session.inputs, work.inputs), strict=True))
        with self._lock:
            options = self._runs[work] = self._spare_options or _run_options()
            self._spare_options = None
        try:
            outputs = session.run(session.outputs, feeds, options)
        except Exception as error:
            raise _job_error(error) from None
        finally:
            with self._lock:
                self._spare_options = self._runs.pop(work, None)  # unless `cancel` has spoilt them
        work.finish(outputs)

    def cancel(self, work: Work) -> None:
        with self._lock:
            if options := self._runs.pop(work, None):
                options.terminate = True

    def report(self) -> None:
        """A runtime knows no more than its files say."""

    def check(self) -> None:
        """It lives in this process, so it cannot go away."""

    def close(self) -> None:
        self._sessions.clear()


def _run_options() -> Any:
    import onnxruntime

    options = onnxruntime.RunOptions()
    options.log_severity_level = _FATAL_ONLY
    return options


def _job_error(error: Exception) -> InvalidRequest | JobFailed:
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    if isinstance(error, errors.InvalidArgument | errors.Fail | errors.RuntimeException):
        return InvalidRequest(f"the model refused these inputs: {_one_line(error)}")
    return JobFailed(f"the model failed on these inputs: {_one_line(error)}")


def _as_feed(name: str, array: Array) -> Array:
    if not array.dtype.hasobject:
        # A tensor can start at any byte of a message, and the kernels assume natural alignment.
        return array if array.flags.aligned else array.copy()
    try:
        # Given bytes, the runtime would take the text of their repr.
        return np.array([item.decode() for item in array.flat], object).reshape(array.shape)
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"input {name!r} must hold UTF-8 text: {error}") from None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
