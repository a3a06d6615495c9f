import pytest

from tests.support.harness import fetch, free_port, new_trace, run_cli
from tests.support.servers import App, planned

ADDON = """
from mitmproxy import http

def request(flow):
    flow.request.headers["X-Client"] = flow.client_conn.peername[0]
    if flow.request.path == "/blocked":
        flow.response = http.Response.make(503)

async def response(flow):
    flow.response.content = flow.response.content.upper()
"""


def test_an_addons_hooks_fire_and_the_oracle_judges_their_work(mesh):
    (mesh.folder / "addon.py").write_text(ADDON)
    with App() as app:
        door, _ = mesh.add_sidecar("web", app.port, None, "--addon=addon.py")
        mesh.wait_until_ready()
        (passing, first), (blocked, second) = new_trace(), new_trace()

        assert fetch(door, headers=first | planned(body="quiet")).json == "QUIET"
        assert app.seen[-1]["X-Client"] == "127.0.0.1"
        assert app.seen[-1]["Host"] == f"127.0.0.1:{door}"
        assert fetch(door, "/blocked", headers=second).status == 503
        assert mesh.transaction(passing)["verdict"] == "pass"
        assert mesh.transaction(blocked)["verdict"] == "fail"

        mesh.inject(kind="abort", service="web", status=418)
        assert fetch(door).status == 418


@pytest.mark.parametrize(
    ("source", "named"), [("import nothing_here", "nothing_here"), ("def", "Syntax")]
)
def test_an_addon_that_does_not_load_stops_the_sidecar(tmp_path, source, named):
    (tmp_path / "addon.py").write_text(source)
    ports = f"--inbound=127.0.0.1:{free_port()}=127.0.0.1:1"
    redis = "--redis=redis://127.0.0.1:1"
    done = run_cli("sidecar", "--service=a", redis, ports, "--addon", tmp_path / "addon.py")
    assert done.returncode == 2
    assert named in done.stderr
    assert "Traceback" not in done.stderr
