import logging

import pytest

from tests.sidecar.engines import RunningEngine


@pytest.fixture
def sidecar(caplog):
    with RunningEngine() as running:
        yield running
    assert not [one for one in caplog.get_records("call") if one.levelno >= logging.ERROR]
