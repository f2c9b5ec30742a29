import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

_TEST_DATA = os.environ.get("PRCNN_TEST_DATA") and Path(os.environ["PRCNN_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def test_data():
    """The folder of real photos and weights, with `data/` and `weights/` in it."""
    if not _TEST_DATA:
        pytest.skip("PRCNN_TEST_DATA is not set, so there are no real photos or weights")
    return _TEST_DATA


@pytest.fixture(scope="session")
def birds20(test_data):
    return test_data / "data" / "birds20"


@pytest.fixture(scope="session")
def conv_weights(test_data):
    return test_data / "weights" / "alexnet-conv.safetensors"
