import numpy as np
import pytest

import lossext


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def on_threads():
    """Run a function on 1, 2 and 7 threads, and return its results."""
    before = lossext.get_num_threads()

    def run(function):
        results = []
        for count in (1, 2, 7):
            lossext.set_num_threads(count)
            results.append(function())
        return results

    yield run
    lossext.set_num_threads(before)
