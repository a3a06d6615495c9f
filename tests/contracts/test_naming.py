import random
from itertools import product

import pytest

from meshsleuth.contracts.naming import OperationNamer, Renaming, path_parameters
from meshsleuth.contracts.naming.spelling import MAX_OPERATIONS
from meshsleuth.diagnoser.storage.renames import Renames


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
        ("/jobs/7:cancel", "GET /jobs/{id}:cancel"),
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


def ask(namer, target, status=200, method="GET"):
    return namer.learn(namer.name(method, target), method, target, status)


def words(count):
    return ["".join(letters) for letters in product("bdlmr", "aeio", "lmnrt", "iou")][:count]


def test_a_segment_with_many_values_collapses_but_a_busy_one_keeps_its_name():
    namer = OperationNamer()
    for _ in range(50):
        ask(namer, "/users/me")
    names = [ask(namer, f"/users/{name}/posts") for name in words(100)]

    assert set(names[45:]) == {"GET /users/{id}/posts"}
    assert set(map(Renaming(namer.renames).of, names)) == {"GET /users/{id}/posts"}
    assert namer.name("GET", "/users/me") == "GET /users/me"
    assert namer.name("PUT", "/users/ann") == "PUT /users/{id}"


def test_an_api_with_many_fixed_names_keeps_them():
    namer, rng = OperationNamer(), random.Random(0)
    names = {ask(namer, f"/api/{rng.choice(words(40))}") for _ in range(2000)}
    assert len(names) == 40


def final_names(paths, status=200):
    """Ask for each path three times, as a light load does, and read the names as stored."""
    namer = OperationNamer()
    names = [ask(namer, path, status) for path in paths for _ in range(3)]
    stored = set(map(Renaming(namer.renames).of, names))
    assert stored == {namer.name("GET", path) for path in paths}
    return stored


CODES = "QWKDPRX482 OLJCESPC7Z 66VCHSJNUP BANANA1234 LS4PSXUNUM TOMARELINO 1YMWWN1N4O MUG01 AB-12-C"
SLUGS = "hello-world spring-in-paris error-handling baking-sourdough kubernetes why-i-left ten-tips"
SENTENCES = " ".join(f"how-to-cook-{word}" for word in words(6))


@pytest.mark.parametrize("status", [200, 500, None])
@pytest.mark.parametrize(
    ("form", "values"),
    [
        ("/product/{}", CODES),
        ("/api/stock/{}/level", CODES),
        ("/{}", CODES),
        ("/blog/{}", SLUGS),
        ("/api/v1/blog-posts/{}/comments", SLUGS),
        ("/kitchen/{}", SENTENCES),
        ("/{}/", SENTENCES),
        ("/rooms/{}", " ".join(f"room{n}" for n in range(6))),
    ],
)
def test_codes_and_slugs_merge_early(form, values, status):
    paths = [form.format(value) for value in values.split()]
    assert final_names(paths, status) == {f"GET {form.format('{id}')}"}


NOUNS = ("user", "order", "password", "voucher", "ledger-entry", "pallet", "waybill", "tariff")
VERBS = ("get", "list", "forgot", "reset", "export", "approve", "verify", "sync")


@pytest.mark.parametrize("parent", ["", "/api", "/auth", "/warehouse", "/users"])
@pytest.mark.parametrize(
    "names",
    [
        pytest.param([f"{verb}-{noun}" for verb, noun in product(VERBS, NOUNS)], id="kebab-case"),
        pytest.param([verb + noun.title() for verb, noun in product(VERBS, NOUNS)], id="rpc"),
        pytest.param([f"{noun}.{verb}" for verb, noun in product(VERBS, NOUNS[:3])], id="dotted"),
        pytest.param([f"v{n}" for n in range(1, 12)], id="versions"),
        pytest.param(["md5", "sha1", "sha256", "sha512", "oauth2", "s3", "k8s"], id="digits"),
    ],
)
def test_fixed_routes_stay_apart(parent, names):
    assert len(final_names([f"{parent}/{name}" for name in names])) == len(names)


def test_endpoints_beside_slugs_keep_their_names():
    namer = OperationNamer()
    for slug in SLUGS.split():
        ask(namer, f"/blog/{slug}")
    assert ask(namer, "/blog/search") == "GET /blog/search"
    assert ask(namer, "/blog/bulk-import", method="POST") == "POST /blog/bulk-import"


@pytest.mark.parametrize("status", [200, 302, 401])
def test_a_scan_of_a_server_that_answers_any_path_spares_its_real_pages(status):
    namer = OperationNamer()
    for _ in range(2):
        ask(namer, "/kasse")
    ask(namer, "/warenkorb")
    for word in words(300):
        ask(namer, f"/{word}", status)
    for first, second, third in product(VERBS, repeat=3):
        ask(namer, f"/{first}/{second}/{third}", status)

    for page in ("/kasse", "/cart", "/checkout", "/warenkorb"):
        name = [ask(namer, page) for _ in range(25)][-1]
        assert Renaming(namer.renames).of(name) == f"GET {page}"


def stored(*namers):
    return Renames({f"web {key}": text for one in namers for key, text in one.renames.items()})


def test_a_route_wins_over_what_was_learned_and_stored():
    before, after = OperationNamer(), OperationNamer(["GET /blog/hello-world", "GET /blog/{slug}"])
    for slug in SLUGS.split():
        ask(before, f"/blog/{slug}")
    before.renames["GET /cart"] = "GET /{id}"

    for order in ((before, after), (after, before)):
        renames = stored(*order)
        assert renames.of("web", "GET /blog/hello-world") == "GET /blog/hello-world"
        assert renames.of("web", "GET /blog/spring-in-paris") == "GET /blog/{slug}"
        assert renames.of("web", "GET /blog/{id}") == "GET /blog/{slug}"
    assert stored(OperationNamer(["GET /cart"]), before).of("web", "GET /cart") == "GET /cart"


def test_a_replica_that_has_learned_less_is_read_under_the_same_names():
    first, second = OperationNamer(), OperationNamer()
    for slug in SLUGS.split():
        ask(first, f"/blog/{slug}")

    assert stored(first).of("web", ask(second, "/blog/autumn-leaves")) == "GET /blog/{id}"
    assert stored(first).of("web", ask(second, "/blog/feed")) == "GET /blog/feed"
    second.expect("GET /blog/{id}")
    assert second.name("GET", "/blog/how-to-bake-bread") == "GET /blog/{id}"
