import random
import string
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshsleuth.common.redaction import redact
from meshsleuth.contracts.exception_reports import Report, storable_reason
from meshsleuth.contracts.metrics.names import OwnMetrics
from meshsleuth.contracts.naming import OperationNamer, without_ids
from meshsleuth.sidecar.peers.external_hosts import ExternalHosts

URL_SAFE = f"{string.ascii_letters}{string.digits}-_"
TOKEN = "kXq9TzbW3mPfLr7VdY2hNc"


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("no route to postgres://app:a/b@db:5432/shop", "no route to postgres://db:5432/shop"),
        ("postgres://app:12/b?c#d@db", "postgres://db"),
        ("postgres://app:open sesame@db", "postgres://db"),
        ("redis://:P@ss@cache,redis://:x@spare", "redis://cache,redis://spare"),
        ("https://ann:x@shop/a.png?key=1 failed", "https://shop/a.png failed"),
        (r'{"url":"amqp:\/\/app:x@mq"}', r'{"url":"amqp:\/\/mq"}'),
        ("jdbc:sqlserver://db;user=sa;password=x", "jdbc:sqlserver://db;user=sa;password=***"),
        ("Server=db;Pwd=open sesame;Database=shop", "Server=db;Pwd=***;Database=shop"),
        ("Server=db;PWD={a;b};UID=sa", "Server=db;PWD=***;UID=sa"),
        ("dial app:x@tcp(db:3306)/shop: refused", "dial app:***@tcp(db:3306)/shop: refused"),
        ("dsn=app:p@ss@db.example.com", "dsn=app:***@db.example.com"),
        ("ORA-12154: scott/tiger@db:1521/xe", "ORA-12154: scott/***@db:1521/xe"),
        ("jdbc:oracle:thin:scott/tiger@//db/xe", "jdbc:oracle:thin:scott/***@//db/xe"),
        ("host=db password=x user=app", "host=db password=*** user=app"),
        ("host=db password='a b\\'c' user=app", "host=db password='***' user=app"),
        ("DB_PASSWORD=a;b,c&d PORT=1", "DB_PASSWORD=*** PORT=1"),
        ('{"user": "ann", "password": "a \\" b"}', '{"user": "ann", "password": "***"}'),
        (r"body {\"apiKey\":\"abc\",\"n\":1}", r"body {\"apiKey\":\"***\",\"n\":1}"),
        ("{'client_secret': b'x', 'pin': 1234}", "{'client_secret': b'***', 'pin': ***}"),
        ('{:password => "x"}', '{:password => "***"}'),
        ("password: swordfish", "password: ***"),
        ("<password>x</password>", "<password>***</password>"),
        ("wrong password hunter2 for ann", "wrong password *** for ann"),
        ("CREATE USER a PASSWORD 'x'", "CREATE USER a PASSWORD '***'"),
        ("CREATE USER a IDENTIFIED BY 'x'", "CREATE USER a IDENTIFIED BY ***"),
        ("['psql', '--password', 'x'] failed", "['psql', '--password', '***'] failed"),
        ("Key (token)=(abc) already exists", "Key (token)=*** already exists"),
        ("401 for Bearer abc.def-1 at /me", "401 for Bearer *** at /me"),
        ("Authorization: Bearer swordfish was refused", "Authorization: *** was refused"),
        ("sent Basic YW5uOng= twice", "sent Basic *** twice"),
        ("Cookie: theme=dark; id=abc was refused", "Cookie: *** was refused"),
        ("bad eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2ln here", "bad *** here"),
        ("key AKIAIOSFODNN7EXAMPLE is unknown", "key *** is unknown"),
        (f"Invalid API Key provided: sk_live_{TOKEN}", "Invalid API Key provided: ***"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\ndef", "-----BEGIN RSA PRIVATE KEY-----***"),
        ("no user ann.o'neil+x@mail.example.org.", "no user ***."),
        ("Key (email)=(zoë@example.com) exists", "Key (email)=(***) exists"),
        ("GET /u/ann%40example.com failed", "GET /u/*** failed"),
        ("next=redis%3A%2F%2Fa%3Ax%40cache", "next=redis://cache"),
        (f"502 for https://shop/reset/{TOKEN}/form", "502 for https://shop/reset/***/form"),
        ("signed with wJalrXUtnFEMI/K7MDENG/bPxRfiCYzq8Tk3Lm9Z", "signed with ***"),
        ('{"dsn":"pg://a:x@db","to":"a@b.org"}', '{"dsn":"pg://db","to":"***"}'),
        ("Bearer swordfish was refused", "Bearer *** was refused"),
        ("redis.auth('x') failed", "redis.auth('***') failed"),
        ("card 4242 4242 4242 4242 was declined", "card *** was declined"),
    ],
)
def test_a_secret_goes_and_the_rest_stays(text, redacted):
    assert storable_reason(text) == redacted
    assert redact(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'password'",
        'secret "db-login" not found',
        "psycopg.errors.InvalidPassword: password authentication failed",
        'FATAL: password authentication failed for user "app"',
        "Access denied for user 'app'@'10.0.0.7' (using password: YES)",
        'null value in column "password_hash" violates constraint "users_pkey"',
        "failed to refresh token: context deadline exceeded",
        "Invalid token: malformed",
        "SyntaxError: Unexpected token '<' in JSON at position 0",
        "Bearer token is missing, and Basic authentication is off",
        "does not hold: response.body.token == request.body.token",
        "UPDATE t SET a=?,b=? WHERE t1_0.usr_id=? COLLATE utf8mb4_0900_ai_ci",
        "org.postgresql.util.PSQLException: Connection to db-7d4b9c8f6-x2x9z.svc:5432 refused",
        "java.lang.NullPointerException at com.shop.Cart@1b6d3586 (CartServiceImpl.java:42)",
        "<urllib3.connection.HTTPConnection object at 0x7f3a2c9d1e50>: [Errno 111]",
        "ENOENT: open '/usr/lib/x86_64-linux-gnu/libssl.so.3'",
        "/go/pkg/mod/github.com/lib/pq@v1.10.9/conn.go:42 and node_modules/@scope/pkg@1.2.3",
        "dial tcp [::1]:6379: connect: ECONNREFUSED at 2030-01-31T12:00:00.123Z, 1893499200123456",
        "https://registry:8443/@scope/pkg answered 503, 100% of the time",
    ],
)
def test_an_ordinary_message_survives(text):
    assert storable_reason(text) == text


PASSWORDS = st.text(string.ascii_letters + string.digits + "/@:?#%&!$*+=_-.~^", max_size=20)


@given(
    password=PASSWORDS.map(lambda middle: f"Zq{middle.replace('://', '')}Qz"),
    form=st.sampled_from(
        [
            *("postgres://app:{}@db/shop", "redis://:{}@db:6379", "https://app:{}@db"),
            *("app:{}@tcp(db:3306)/shop", "app/{}@db:1521", "host=db password={} user=app"),
            *("Server=db;Password={};User=app", '{{"host": "db", "secret": "{}"}}'),
        ]
    ),
    padding=st.integers(0, 300),
)
def test_no_part_of_a_password_is_stored_wherever_the_text_is_cut(password, form, padding):
    stored = storable_reason(f"{'.' * padding} cannot use {form.format(password)}")
    assert "Zq" not in stored
    assert "Qz" not in stored
    assert padding > 200 or "db" in stored


@given(st.from_regex(r"[a-z][a-z0-9._+-]{0,20}@[a-z0-9-]{3,9}\.[a-z]{2,6}", fullmatch=True))
def test_no_address_is_stored(address):
    assert redact(f"no user <{address}>") == "no user <***>"
    assert OperationNamer().name("GET", f"/users/{quote(address)}") == "GET /users/{id}"


@pytest.mark.parametrize(
    ("alphabet", "length", "form"),
    [
        (URL_SAFE, 22, "{}"),
        (URL_SAFE, 35, "bot7012345678:{}"),
        (URL_SAFE, 22, "password-reset-{}.html"),
        (string.ascii_letters, 24, "sk_live_{}"),
        (f"{string.ascii_letters}{string.digits}+", 27, "{}="),
        (f"{string.ascii_uppercase}234567", 26, "{}"),
        (string.ascii_lowercase + string.digits, 25, "{}"),
        (string.ascii_lowercase, 28, "{}"),
        ("0123456789abcdef", 16, "invoice_{}.pdf"),
    ],
)
def test_a_token_is_an_id_from_the_first_request(alphabet, length, form):
    rng = random.Random(0)
    for _ in range(300):
        token = "".join(rng.choices(alphabet, k=length))
        segment = quote(form.format(token))
        assert OperationNamer().name("GET", f"/reset/{segment}") == "GET /reset/{id}"
        assert token not in redact(f"404 for url: http://web/reset/{segment}")


ORDINARY = """
oauth2 v1beta1 v1p1beta1 s3 k8s i18n sha256 x509 getUserByID getS3URL wp-login.php .well-known
xmlrpc.php jwks.json b2b-orders storage.k8s.io apple-touch-icon-180x180.png logo@2x.png v20240101
listCustomResourceDefinitionsForAllNamespaces2 warenkorb wyszukiwarka iniciar-sesion
i18nRegions %E8%B4%AD%E7%89%A9
"""


@pytest.mark.parametrize("segment", ORDINARY.split())
def test_an_ordinary_segment_survives(segment):
    assert OperationNamer().name("GET", f"/{segment}") == f"GET /{segment}"


def test_other_names_from_traffic_hold_no_token():
    metrics, hosts = OwnMetrics(), ExternalHosts()
    metrics.add(f"logins.{TOKEN}", 1)
    first, second = (hosts.name("10.0.0.1", f"{TOKEN}{n}.hooks.test".encode()) for n in "12")

    assert list(metrics.levels) == ["logins.***"]
    assert first != second
    assert TOKEN.lower() not in first
    assert hosts.name("10.0.0.2", b"s3.eu-west-1.amazonaws.com") == "s3.eu-west-1.amazonaws.com"
    assert OperationNamer().name(TOKEN, "/") == "{other}"
    assert OperationNamer().name_rpc(f"/shop.Cart/{TOKEN}") == "{other}"
    assert without_ids(f"GET http://a:b@web/reset/{TOKEN}?a=b") == "GET http://web/reset/{id}"
    assert Report("", 0, operation=f"GET /{TOKEN}").amendment().operation == "GET /{id}"
    assert without_ids("mail ann@example.com") == "mail ***"
