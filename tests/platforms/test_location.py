import pytest

from meshsleuth.contracts.api.client import DEFAULT_URL
from meshsleuth.platforms.location import Location

OTHER = "http://127.0.0.1:7071"


@pytest.mark.parametrize(
    ("location", "variable", "flags"),
    [
        pytest.param(Location(), "", "", id="nothing"),
        pytest.param(Location(DEFAULT_URL), "", "", id="the-usual-address"),
        pytest.param(Location(OTHER), "", f" --url {OTHER}", id="another-address"),
        pytest.param(Location(OTHER), OTHER, f" --url {OTHER}", id="for-another-shell"),
        pytest.param(Location(DEFAULT_URL), OTHER, f" --url {DEFAULT_URL}", id="overruled"),
        pytest.param(Location("http://[::1]:1"), "", " --url 'http://[::1]:1'", id="quoted"),
        pytest.param(Location(OTHER, "shop"), "", " --project shop", id="a-name-counts-for-more"),
        pytest.param(
            Location(OTHER, None, "shop", "a b"), "", " --namespace shop --context 'a b'", id="k8s"
        ),
    ],
)
def test_its_flags_find_the_same_stack(location, variable, flags, monkeypatch):
    monkeypatch.setenv("MESHSLEUTH_URL", variable)

    assert location.flags == flags
