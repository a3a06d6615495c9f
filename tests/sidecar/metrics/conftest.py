import pytest

from tests.sidecar.metrics.sandboxes import Sandbox


@pytest.fixture
def sandbox(tmp_path):
    with Sandbox(tmp_path / "sandbox") as made:
        yield made
