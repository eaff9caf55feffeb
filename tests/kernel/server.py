"""A daemon on the guest kernel's USB, and the questions that the checks ask of it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle

import numpy as np

from npumux_client import Client
from tests.kernel.cable import DONGLES
from tests.kernel.files import MODEL
from tests.support.daemon import Daemon, wait_for

REQUESTS_IN_FLIGHT = 4  # fills both slots of both dongles

_wait_for = partial(wait_for, poll_s=0.15)  # each look is a call to the daemon


class Server(Daemon):
    def __init__(self, files, *options, launcher=()):
        super().__init__(files.models, "--firmware", files.firmware, *options, launcher=launcher)
        self._examples = files.examples()

    def __enter__(self):
        super().__enter__()
        self.client = Client(self.address)
        return self

    def __exit__(self, *failure):
        self.client.close()
        super().__exit__(*failure)

    def engine(self, dongle):
        return next((e for e in self.client.engines() if e.port_path == dongle.place), None)

    def faults(self):
        return sum(engine.faults for engine in self.client.engines())

    def wait_for_state(self, dongle, state):
        return _wait_for(lambda: (e := self.engine(dongle)) and e.state == state and e)

    def wait_for_job(self, dongle):
        jobs = self.engine(dongle).jobs
        _wait_for(lambda: self.engine(dongle).jobs > jobs)

    def wait_until_serving(self, *dongles):
        for dongle in dongles or DONGLES:
            _wait_for(lambda dongle=dongle: (e := self.engine(dongle)) and MODEL in e.models)
            self.wait_for_state(dongle, "ready")

    def check_answers(self, dongle):
        engine_id = self.engine(dongle).engine_id
        for frame, answer in self._examples:
            result = self.client.infer(MODEL, frame, usb_port_id=dongle.usb_port_id)
            assert list(result.engine_ids) == [engine_id]
            assert np.array_equal(result["y"], answer)

    @contextmanager
    def under_load(self):
        """Both dongles have work throughout the block. Its end raises any request's failure."""
        done = threading.Event()

        def ask(examples):
            for frame, answer in cycle(examples):
                assert np.array_equal(self.client.infer(MODEL, frame)["y"], answer)
                if done.is_set():
                    return

        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as threads:
            # Each starts at another frame, so that a result that goes to the wrong one shows.
            turns = [self._examples[n:] + self._examples[:n] for n in range(REQUESTS_IN_FLIGHT)]
            askers = [threads.submit(ask, examples) for examples in turns]
            try:
                for dongle in DONGLES:
                    self.wait_for_job(dongle)
                yield
            finally:
                done.set()
        for asker in askers:
            asker.result()
