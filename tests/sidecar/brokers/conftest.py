from itertools import product

import pytest

from tests.sidecar.brokers.consumers import ConsumerSidecar
from tests.support import brokers

_SYLLABLES = product(*["bdklmnrst", "aeio"] * 3)


@pytest.fixture(scope="package")
def rabbitmq():
    with brokers.running_rabbitmq() as port:
        yield port


@pytest.fixture(scope="module")
def mongodb():
    with brokers.running_mongodb() as port:
        yield port


@pytest.fixture(scope="module")
def kafka():
    with brokers.running_kafka_mock() as port:
        yield port


@pytest.fixture
def sidecar():
    with ConsumerSidecar() as running:
        yield running


@pytest.fixture
def queue():
    """A name that no other test has used, and that does not look like an id."""
    return "orders_" + "".join(next(_SYLLABLES))
