import pytest

from meshsleuth.common.http_client import NotHttpError, fetch
from tests.support.servers import RawServer, read_until


def answering(response, heads):
    def serve(connection):
        heads.append(read_until(connection, b"\r\n\r\n"))
        connection.sendall(response)

    return RawServer(serve)


@pytest.mark.parametrize(("follow", "status"), [(True, 404), (False, 302)])
def test_a_login_in_the_url_is_sent_but_not_after_a_redirect(follow, status):
    heads = []
    with answering(b"HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n", heads) as second:
        moved = b"HTTP/1.1 302 Moved\r\nLocation: http://127.0.0.1:%d/\r\n\r\n" % second.port
        with answering(moved, heads) as first:
            url = f"http://ann:s%40fe@127.0.0.1:{first.port}/"
            assert fetch(url, timeout_s=20, follow_redirects=follow).status == status

    assert [b"Basic YW5uOnNAZmU=" in head for head in heads] == [True, False][: 1 + follow]


def test_an_answer_that_is_not_http_is_told_from_no_answer():
    with answering(b"-ERR unknown command\r\n", []) as server, pytest.raises(NotHttpError):
        fetch(f"http://127.0.0.1:{server.port}/", timeout_s=20)
