import faulthandler
import threading

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def no_hang():
    """A hang ends the run with every thread's stack."""
    faulthandler.dump_traceback_later(120, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


class Gate:
    """A model that doubles x, but not before it is opened."""

    def __init__(self):
        self.entered, self.opened, self.batches = threading.Event(), threading.Event(), []

    def __call__(self, feeds):
        self.entered.set()
        self.opened.wait(60)
        self.batches.append(feeds["x"].tolist())
        return {"y": 2 * feeds["x"]}

    def occupy(self, executor):
        """Keep the one worker busy, so that later requests stay in the queue."""
        future = executor.submit({"x": np.array([0])})
        assert self.entered.wait(30)
        return future


@pytest.fixture
def gate():
    yield (gate := Gate())
    gate.opened.set()
