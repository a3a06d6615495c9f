"""A pre-forking server's calls carry no id, and are linked by the process that makes them."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.harness import eventually, fetch, new_trace
from tests.support.stacks import DOCKER_MARKS, Stack

pytestmark = DOCKER_MARKS

COMPOSE = """
services:
  web:
    image: meshsleuth-ci-servers
    command: [python, /server.py]
    volumes: ["./server.py:/server.py:ro"]
    ports: ["127.0.0.1:${PORT}:8000"]
    depends_on: [cache]
  cache:
    image: meshsleuth-ci-servers
    command: [redis-server, --protected-mode, "no"]
"""

# Every request has the same operation, and says in a header which command to send. Each process
# keeps its connection to the cache, so nothing but the process shows whose a call is.
SERVER = """
import os, random, socket, time
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    cache = None

    def do_GET(self):
        cache = Handler.cache = Handler.cache or socket.create_connection(("cache", 6379))
        command = self.headers["Command"].encode()
        for _ in range(3):
            time.sleep(random.uniform(0, 0.02))
            cache.sendall(b"*2\\r\\n$%d\\r\\n%b\\r\\n$1\\r\\nk\\r\\n" % (len(command), command))
            cache.recv(100)
        self.send_response(204)
        self.end_headers()

HTTPServer.request_queue_size = 32
server = HTTPServer(("", 8000), Handler)
os.fork(), os.fork()
server.serve_forever()
"""

COMMANDS = ["GET", "TTL", "TYPE", "STRLEN", "EXISTS", "LLEN", "HLEN", "SCARD"]
"""One for each user. There are twice as many users as processes, so some wait to be accepted."""


def test_each_call_is_in_the_transaction_of_the_request_that_made_it(tmp_path):
    with Stack(tmp_path) as stack:
        stack.write("compose.yaml", COMPOSE)
        stack.write("server.py", SERVER)
        stack.watch("up")

        def ask(command):
            trace, headers = new_trace()
            assert fetch(stack.port, headers={"Command": command, **headers}).status == 204
            return trace

        def calls_of(trace):
            found = eventually(lambda: (one := stack.transaction(trace))["complete"] and one)
            calls = found["calls"]
            return [(c["operation"], c["link"]) for c in calls if c["service"] == "cache"]

        # A sidecar knows no processes until its container has been measured once.
        eventually(lambda: ("GET", "observed") in calls_of(ask("GET")))

        def needs_no_guess():
            commands = COMMANDS * 10
            with ThreadPoolExecutor(len(COMMANDS)) as users:
                traces = list(users.map(ask, commands))
            made = list(zip(commands, map(calls_of, traces), strict=True))
            for command, calls in made:
                assert {one for one, link in calls if link == "observed"} <= {command}
            return all(calls == [(command, "observed")] * 3 for command, calls in made)

        # On a busy host a look-up may be late, and its call is then a guess. A wrong link that
        # claims to be observed fails at once.
        assert any(needs_no_guess() for _ in range(10))
