import pytest

from tests.support.harness import TOKEN


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    """What one test's runner leaves must not hold up the next."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("MESHSLEUTH_TOKEN", TOKEN)
    return tmp_path / "state"
