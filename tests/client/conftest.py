import asyncio
import inspect
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import pytest

from npumux_client import AsyncClient, Client
from tests.support import models
from tests.support.daemon import Daemon, wait_for


class Awaited:
    """An AsyncClient behind Client's interface, so that both pass the same tests."""

    def __init__(self, *args, **keywords):
        async def make():
            return AsyncClient(*args, **keywords)

        self._runner = asyncio.Runner()
        self._client = self._runner.run(make())

    def __getattr__(self, name):
        def call(*args, **keywords):
            outcome = getattr(self._client, name)(*args, **keywords)
            return self._each(outcome) if inspect.isasyncgen(outcome) else self._wait(outcome)

        return call

    def close(self):
        self._wait(self._client.close())
        self._runner.close()

    def _wait(self, awaitable):
        return self._runner.get_loop().run_until_complete(awaitable)

    def _each(self, generator):
        try:
            while (item := self._wait(anext(generator, None))) is not None:
                yield item
        finally:
            self._wait(generator.aclose())


@pytest.fixture(params=[True, False], ids=["lane", "grpc"])
def use_lane(request):
    return request.param


@pytest.fixture(params=[Client, Awaited], ids=["sync", "async"])
def connect(request, use_lane):
    make = partial(request.param, use_lane=use_lane)
    with ExitStack() as stack:
        yield lambda *args, **keywords: stack.enter_context(closing(make(*args, **keywords)))


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    models.scale(folder / "double.onnx", shape=("N", "M"))
    models.scale(folder / "versioned/1/model.onnx", 1)
    models.scale(folder / "versioned/2/model.onnx", 2)
    models.scale(folder / "spare.onnx")
    models.identity(folder / "strings.onnx", np.dtype(object), ("N",))
    models.sum_and_difference(folder / "pair.onnx")
    models.counter(folder / "counter.onnx")
    with Daemon(folder, "--engine", "onnxruntime:2") as daemon, Client(daemon.address) as client:
        wait_for(lambda: all(model.engine_ids == [1, 2] for model in client.models()))
        yield daemon


@pytest.fixture
def client(connect, daemon):
    return connect(daemon.address)
