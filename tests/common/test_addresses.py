import pytest

from meshsleuth.common.addresses import Address


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [("h:1", "h", 1), (" h:65535 ", "h", 65535), ("h:0080", "h", 80), ("[::1]:80", "::1", 80)],
)
def test_an_address_is_read(text, host, port):
    assert Address.parse(text) == (host, port)


@pytest.mark.parametrize(
    "text",
    [
        *("h:0000010000000", "h:0655350", "h:65536", "h:0", "h:", "h:-1", "h:٨٠", ":80", "[]:80"),
        *("http://h:80", "h :80", "[::1:80", "fe80::1", "h:80:90"),
        pytest.param("h:" + "9" * 5000, id="endless"),
    ],
)
def test_what_is_no_address_is_refused(text):
    with pytest.raises(ValueError, match="is not HOST:PORT"):
        Address.parse(text)
