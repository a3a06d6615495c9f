"""Names through a real sidecar, Redis and the diagnoser."""

from tests.support.harness import Mesh, eventually, fetch
from tests.support.servers import App, planned

SLUGS = ("hello-world", "spring-in-paris", "baking-sourdough", "why-i-left", "ten-tips")
TOKEN = "kXqeTzbW_mPfLr7VdYxhNc"


def test_names_hold_no_secret_and_a_later_route_undoes_a_merge(tmp_path):
    def operations():
        (web,) = mesh.get("services")["items"]
        return {operation["name"]: operation["calls"] for operation in web["operations"]}

    with Mesh(tmp_path) as mesh, App() as app:
        door, _ = mesh.add_sidecar("web", app.port)
        mesh.wait_until_ready()
        fetch(door, "/backup.zip", headers=planned(status=404))
        for path in (f"/reset/{TOKEN}", *(f"/blog/{slug}" for slug in SLUGS)):
            fetch(door, path)
        names = {"{not-found}": 1, "GET /reset/{id}": 1, "GET /blog/{id}": 5}
        eventually(lambda: operations() == names)
        assert TOKEN.encode() not in mesh.api("/metrics").body

        config = "services: {web: {routes: [GET /blog/hello-world]}}"
        door, _ = mesh.add_sidecar("web", app.port, config=config, name="with-route")
        mesh.wait_until_ready()
        fetch(door, "/blog/hello-world")
        eventually(
            lambda: operations() == names | {"GET /blog/{id}": 4, "GET /blog/hello-world": 2}
        )
