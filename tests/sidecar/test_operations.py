import pytest

from meshsleuth.sidecar.operations import MAX_OPERATIONS, OperationNamer, path_parameters


@pytest.mark.parametrize(
    ("target", "operation"),
    [
        ("/", "GET /"),
        ("/quotes/42?token=secret", "GET /quotes/{id}"),
        ("/a/123e4567-e89b-12d3-a456-426614174000/b", "GET /a/{id}/b"),
        ("/blobs/da39a3ee5e6b4b0d3255bfef95601890afd80709", "GET /blobs/{id}"),
        ("/days/2030-01-31", "GET /days/{id}"),
        ("/users/ann%40example.com", "GET /users/{id}"),
        ("/api/v2/oauth2/feedback/decade", "GET /api/v2/oauth2/feedback/decade"),
        ("/cart;jsessionid=SECRET", "GET /cart"),
        ("http://ann:secret@shop/cart?x=1", "GET /cart"),
        ("/<b>{x}", "GET /%3Cb%3E%7Bx%7D"),
        ("/search/red shoes", "GET /search/{text}"),
        ("/search/recent", "GET /search/recent"),
        ("/files/a.json", "GET /files/{name}.json"),
    ],
)
def test_naming(target, operation):
    namer = OperationNamer(["GET /search/{text}", "GET /search/recent", "GET /files/{name}.json"])
    assert namer.name("GET", target) == operation


def test_operations_past_the_cap_share_one_name():
    namer = OperationNamer()
    admitted = [namer.admit(f"/shop.Cart/Method{n}") for n in range(MAX_OPERATIONS + 1)]
    assert admitted[-2:] == [f"/shop.Cart/Method{MAX_OPERATIONS - 1}", "{other}"]
    assert namer.admit(admitted[0]) == admitted[0]


def test_path_parameters_are_decoded():
    assert path_parameters("GET /u/{name}/{id}", "/u/a%20b/7?x=1") == {"name": "a b", "id": "7"}
